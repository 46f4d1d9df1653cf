"""The methods that the page may call, and the calls that its controls stand for."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from pydantic import ConfigDict, ValidationError, validate_call

from fewclip.runtime import FewclipError

F = TypeVar("F", bound=Callable[..., Any])
_ACTIONS: set[object] = set()


def action(method: F) -> F:
    """Let the page call this method. Its arguments are checked against their annotations."""
    checked = validate_call(method, config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))  # type: ignore[call-overload]
    _ACTIONS.add(checked)
    return checked  # type: ignore[no-any-return]


class Call(NamedTuple):
    """An action by name, with the arguments that are known when its control is drawn."""

    act: str
    arguments: dict[str, Any]


class Question(NamedTuple):
    """What the bar at the foot of the page asks, until the next change."""

    text: str
    answers: dict[str, Call]  # by the button's title, the likeliest first


def call(method: Callable[..., object], **arguments: Any) -> Call:
    """Raises for a method that is no action or lacks an argument, so that a dead control is never drawn."""
    if getattr(method, "__func__", None) not in _ACTIONS:
        raise TypeError(f"{method!r} is no action")
    inspect.signature(method).bind_partial(**arguments)
    return Call(method.__name__, arguments)


def perform(owners: Iterable[object], asked: Call) -> object:
    """Run the action on the first of the `owners` that has it."""
    for owner in owners:
        if any(getattr(type(owner), asked.act, None) is known for known in _ACTIONS):
            try:
                return getattr(owner, asked.act)(**asked.arguments)
            except ValidationError as error:
                first = error.errors()[0]
                raise FewclipError(f"the {first['loc'][0]} is wrong", first["msg"].lower()) from error
    raise FewclipError("that cannot be done here", "reload the page")
