"""All that an inspector has been told, as an immutable value, and how a bundle stores it."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from fewclip.adapters.inspection.memory import Memory
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.bundle import Stored, Thumbnails
from fewclip.runtime.bundle.manifest import PATCH_GRAPH, PatchRules
from fewclip.runtime.images.depth import Levels, check_levels
from fewclip.runtime.inspector.settings import GOOD, Settings, check_settings
from fewclip.runtime.results import Example

KIND = "inspector"


@dataclass(frozen=True, eq=False)
class State:
    """A change returns a new state. Named defects touch only `looks`, and so no verdict."""

    settings: Settings
    levels: Levels | None  # black and white in a deep image; None guesses for each
    examples: tuple[Example, ...] = ()
    memory: Memory | None = None  # of the good examples, in their order
    held_out: Array | None = None  # the memory's distances from itself, once they have been measured
    looks: dict[str, Array] = field(default_factory=dict)  # of the named defects, by id
    thumbnails: Thumbnails = field(default_factory=dict)

    @property
    def good(self) -> list[Example]:
        return [example for example in self.examples if example.label == GOOD]

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys([GOOD] * bool(self.memory) + [example.label for example in self.examples]))

    def known(self, ids: Collection[str]) -> set[str]:
        """The ids. Raises if one is unknown."""
        if missing := set(ids) - {example.id for example in self.examples}:
            raise FewclipError(
                f"there is no example with id {min(missing, key=str)!r}",
                "`fewclip info --examples` (`examples` in Python) lists the ids",
            )
        return set(ids)

    def ids_of(self, label: str) -> set[str]:
        """Raises if there is no such label."""
        if label not in self.labels:
            shown = ", ".join(map(repr, self.labels[:10])) + ", ..." * (len(self.labels) > 10)
            raise FewclipError(f"there is no label {label!r}", f"the labels are {shown or 'none so far'}")
        return {example.id for example in self.examples if example.label == label}

    def without(self, ids: set[str]) -> "State":
        state = replace(
            self,
            examples=tuple(example for example in self.examples if example.id not in ids),
            looks={key: look for key, look in self.looks.items() if key not in ids},
            thumbnails={key: picture for key, picture in self.thumbnails.items() if key not in ids},
        )
        kept = np.array([example.id not in ids for example in self.good], bool)
        if self.memory is None or kept.all():
            return state
        return replace(state, memory=self.memory.keeping(kept) if kept.any() else None, held_out=None)

    def relabelled(self, ids: set[str], label: str) -> "State":
        """Only defects change names: too little is kept of a photo to move it to or from the good ones."""
        if any((example.label == GOOD) != (label == GOOD) for example in self.examples if example.id in ids):
            raise FewclipError(
                f"a photo cannot be moved between {GOOD!r} and a defect",
                "remove it, and add it again under the other label",
            )
        return replace(
            self, examples=tuple(replace(e, label=label) if e.id in ids else e for e in self.examples)
        )

    def stored(self) -> Stored:
        """See docs/inspection.md."""
        header = {
            "settings": asdict(self.settings),
            "levels": self.levels,
            "ids": [example.id for example in self.examples],
            "labels": [example.label for example in self.examples],
            "sources": [example.source for example in self.examples],
        }
        arrays = self.memory.arrays() if self.memory else {}
        if self.held_out is not None:
            arrays["held_out"] = self.held_out
        if self.looks:
            arrays["looks"] = np.stack([self.looks[e.id] for e in self.examples if e.label != GOOD])
        return Stored(header, arrays, self.thumbnails, kind=KIND, graph=PATCH_GRAPH)


def from_stored(stored: Stored, rules: PatchRules) -> State:
    """The reverse of `State.stored`."""
    header, arrays = stored.header, stored.arrays
    examples = tuple(map(Example, header["ids"], header["labels"], header["sources"]))
    defects = [example.id for example in examples if example.label != GOOD]
    return State(
        settings=check_settings(
            rules, **{f: header["settings"][f] for f in ("reject", "regions", "size", "range")}
        ),
        levels=check_levels(header["levels"]),
        examples=examples,
        memory=Memory.from_arrays(arrays) if len(defects) < len(examples) else None,
        held_out=arrays.get("held_out"),
        looks=dict(zip(defects, arrays.get("looks", ()), strict=True)),
        thumbnails=stored.thumbnails,
    )
