"""All that an inspector has been told, as an immutable value, and how a bundle stores it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fewclip.adapters.inspection.memory import Memory
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.bundle import Stored
from fewclip.runtime.bundle.manifest import PATCH_GRAPH
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.examples import Example
from fewclip.runtime.inspector.reader import patch_rules
from fewclip.runtime.inspector.settings import GOOD, Settings, check_settings, inspection_label
from fewclip.runtime.taught import Taught

KIND = "inspector"


@dataclass(frozen=True, eq=False, kw_only=True)
class State(Taught):
    """Named defects touch only `looks`, and so no verdict."""

    settings: Settings
    memory: Memory | None = None  # of the good examples, in their order
    held_out: Array | None = None  # the memory's distances from itself, once they have been measured
    looks: dict[str, Array] = field(default_factory=dict)  # of the named defects, by id

    clean_label = staticmethod(inspection_label)

    @property
    def good(self) -> list[Example]:
        return [example for example in self.examples if example.label == GOOD]

    @property
    def labels(self) -> list[str]:
        """`good`, and then the named defects."""
        return sorted(super().labels, key=lambda label: label != GOOD)

    def keeping(self, kept: Array) -> "State":
        state = super().keeping(kept)
        ids = {example.id for example in state.examples}
        state = replace(state, looks={key: look for key, look in self.looks.items() if key in ids})
        good = np.array([example.id in ids for example in self.good], bool)
        if self.memory is None or good.all():
            return state
        return replace(state, memory=self.memory.keeping(good) if good.any() else None, held_out=None)

    def relabelled(self, ids: Collection[str], label: str) -> "State":
        """Only defects change names: too little is kept of a photo to move it to or from the good ones."""
        if any((example.label == GOOD) != (label == GOOD) for example in self.examples if example.id in ids):
            raise FewclipError(
                f"a photo cannot be moved between {GOOD!r} and a defect",
                "remove it, and add it again under the other label",
            )
        return super().relabelled(ids, label)

    def configured(self, towers: Towers, changes: Mapping[str, Any], rereading: bool = False) -> "State":
        new = check_settings(patch_rules(towers), **{**vars(self.settings), **changes})
        state = replace(
            self, settings=new, levels=self.levels if new.range == self.settings.range else new.range
        )
        for name, value in self.reading().items() if self.examples and not rereading else ():
            if state.reading()[name] != value:
                raise FewclipError(
                    f"the stored examples were read with another {name}", "give the photos again"
                )
        return state

    def reading(self) -> dict[str, object]:
        return {"region": self.settings.boxes, "size": self.settings.size, **super().reading()}

    def contents(self) -> Iterator[tuple[str, bytes]]:
        signatures = iter(self.memory.signatures if self.memory else ())
        for example in self.examples:
            yield (
                example.label,
                (next(signatures) if example.label == GOOD else self.looks[example.id]).tobytes(),
            )

    def joined(self, towers: Towers, other: "State") -> "State":
        memory = (
            self.memory.joined(other.memory) if self.memory and other.memory else self.memory or other.memory
        )
        return replace(
            self,
            examples=(*self.examples, *other.examples),
            thumbnails={**self.thumbnails, **other.thumbnails},
            memory=memory,
            held_out=self.held_out if memory is self.memory else None,
            looks=self.looks | other.looks,
        )

    def stored(self, towers: Towers) -> Stored:
        arrays = self.memory.arrays() if self.memory else {}
        if self.held_out is not None:
            arrays["held_out"] = self.held_out
        if self.looks:
            arrays["looks"] = np.stack([self.looks[e.id] for e in self.examples if e.label != GOOD])
        return Stored(self.header(), arrays, self.thumbnails, KIND, PATCH_GRAPH)

    @classmethod
    def restored(cls, towers: Towers, stored: Stored) -> "State":
        shared, arrays = cls.shared_fields(stored, Settings), stored.arrays
        defects = [example.id for example in shared["examples"] if example.label != GOOD]
        return cls(
            **shared,
            settings=check_settings(patch_rules(towers), **stored.header["settings"]),
            memory=Memory.from_arrays(arrays) if len(defects) < len(shared["examples"]) else None,
            held_out=arrays.get("held_out"),
            looks=dict(zip(defects, arrays.get("looks", ()), strict=True)),
        )
