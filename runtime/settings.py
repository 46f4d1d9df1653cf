"""A model's settings: the keywords of its constructor, each declared once with its check."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any

import msgspec
import numpy as np
from typing_extensions import Self

from fewclip.base.errors import FewclipError
from fewclip.runtime.encoder.towers import Towers

Switch = Annotated[bool, "give True or False"]


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else dict(value)


def checked(name: str, value: Any, kind: Any) -> Any:
    """A caller's value as `kind`, an annotated type.

    The last annotation is a function that checks the value, or else the remedy for one that msgspec refuses.
    """
    if not hasattr(kind, "__metadata__"):  # the kind's `of` checks it
        return value
    if callable(rule := kind.__metadata__[-1]):
        return rule(value)
    try:  # 0 and 1 serve as a switch, but no text serves as a number
        return msgspec.convert(
            msgspec.to_builtins(value, enc_hook=_plain), kind, strict=type(value) is not int
        )
    except (msgspec.ValidationError, TypeError, ValueError):
        raise FewclipError(f"{name} is {value!r:.80}", rule) from None


@dataclass(frozen=True)
class BaseSettings:
    """A kind's fields are annotated for `checked`. Each has a `range` and `regions`.

    They are as they were given. What the first examples settle, such as the range in use, is in the state.
    """

    @classmethod
    def of(cls, towers: Towers, given: Mapping[str, Any]) -> Self:
        """Raises for the first value that is wrong. A kind adds the checks that span fields or towers."""
        kinds = {setting.name: setting.type for setting in fields(cls)}
        if unknown := given.keys() - kinds:
            raise FewclipError(f"there is no setting {min(unknown)!r}", f"choose {', '.join(kinds)}")
        return cls(**{name: checked(name, value, kinds[name]) for name, value in given.items()})

    def changed(self, towers: Towers, changes: Mapping[str, Any]) -> Self:
        return self.of(towers, {**vars(self), **changes})
