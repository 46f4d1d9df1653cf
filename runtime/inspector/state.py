"""All that an inspector has been told, as an immutable value, and how a bundle stores it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from fewclip.adapters.inspection.memory import Memory
from fewclip.adapters.inspection.scorer import Defect
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.bundle import Stored
from fewclip.runtime.bundle.manifest import PATCH_GRAPH
from fewclip.runtime.encoder.patch_grid import patch_rules
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.examples import Example
from fewclip.runtime.inspector.reader import Framing, Reader
from fewclip.runtime.inspector.settings import GOOD, Settings, check_settings, inspection_label
from fewclip.runtime.taught import Taught
from fewclip.runtime.views.pose import Template

KIND = "inspector"


def frame_key(example_id: str) -> str:
    """Among the thumbnails, of the whole frame that is kept while there are only a few examples."""
    return f"{example_id}ff"


def _arrays(prefix: str, value: Any) -> dict[str, Array]:
    return {f"{prefix}.{f.name}": np.ascontiguousarray(getattr(value, f.name)) for f in fields(value)}


def _from_arrays(kind: Any, prefix: str, arrays: Mapping[str, Array]) -> Any:
    values = ((f, arrays[f"{prefix}.{f.name}"]) for f in fields(kind))
    return kind(*(value.item() if f.type in (int, float) else value for f, value in values))


@dataclass(frozen=True, eq=False, kw_only=True)
class State(Taught):
    """Named defects touch only `defects`, so the threshold rests on the good photos alone."""

    settings: Settings
    memory: Memory | None = None  # of the good examples, in their order
    held_out: Array | None = None  # the memory's distances from itself, once they have been measured
    defects: dict[str, Defect] = field(default_factory=dict)  # by id
    framing: Framing = field(default_factory=Framing)
    set_aside: tuple[str, ...] = ()  # the sources of the photos that the last fit left out

    clean_label = staticmethod(inspection_label)

    @property
    def good(self) -> list[Example]:
        return [example for example in self.examples if example.label == GOOD]

    @property
    def labels(self) -> list[str]:
        """`good`, and then the named defects."""
        return sorted(super().labels, key=lambda label: label != GOOD)

    def reader(self, towers: Towers) -> Reader:
        return Reader(towers, self.settings, self.levels, self.framing)

    def keeping(self, kept: Array) -> "State":
        state = super().keeping(kept)
        ids = {example.id for example in state.examples}
        frames = {key: self.thumbnails[key] for key in map(frame_key, ids) if key in self.thumbnails}
        defects = {key: defect for key, defect in self.defects.items() if key in ids}
        state = replace(state, defects=defects, thumbnails={**state.thumbnails, **frames})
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
        asked = {"threshold": None} if "reject" in changes else {}  # a new rate is meant to move it
        new = check_settings(patch_rules(towers), **{**vars(self.settings), **asked, **changes})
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
        own = {"region": self.settings.boxes, "size": self.settings.size, "ignore": self.settings.ignore}
        return {**own, "align": self.settings.align, **super().reading()}

    def contents(self) -> Iterator[tuple[str, bytes]]:
        signatures = iter(self.memory.signatures if self.memory else ())
        for example in self.examples:
            yield (
                example.label,
                (next(signatures) if example.label == GOOD else self.defects[example.id].look).tobytes(),
            )

    def joined(self, towers: Towers, other: "State") -> "State":
        mine, theirs = (s.framing.template and s.framing.template.picture.tobytes() for s in (self, other))
        if self.memory and other.examples and (mine, self.framing.shared) != (theirs, other.framing.shared):
            raise FewclipError(
                "each inspector has learned its own way to frame the part",
                "add the other's photos to this one, or start both from copies of one bundle",
            )
        memory = (
            self.memory.joined(other.memory) if self.memory and other.memory else self.memory or other.memory
        )
        return replace(
            self,
            examples=(*self.examples, *other.examples),
            thumbnails={**self.thumbnails, **other.thumbnails},
            memory=memory,
            held_out=self.held_out if memory is self.memory else None,
            defects=self.defects | other.defects,
            framing=self.framing if self.memory else other.framing,
        )

    def stored(self, towers: Towers) -> Stored:
        arrays = self.memory.arrays() if self.memory else {}
        if self.held_out is not None:
            arrays["held_out"] = self.held_out
        for key, defect in self.defects.items():
            arrays |= _arrays(f"defect.{key}", defect)
        arrays |= _arrays("template", self.framing.template) if self.framing.template else {}
        own = {"shared": self.framing.shared, "shapes": self.framing.shapes, "set_aside": self.set_aside}
        return Stored(self.header() | own, arrays, self.thumbnails, KIND, PATCH_GRAPH)

    @classmethod
    def restored(cls, towers: Towers, stored: Stored) -> "State":
        shared, header, arrays = cls.shared_fields(stored, Settings), stored.header, stored.arrays
        defects = [example.id for example in shared["examples"] if example.label != GOOD]
        template = _from_arrays(Template, "template", arrays) if "template.picture" in arrays else None
        return cls(
            **shared,
            settings=check_settings(patch_rules(towers), **header["settings"]),
            memory=Memory.from_arrays(arrays) if len(defects) < len(shared["examples"]) else None,
            held_out=arrays.get("held_out"),
            defects={key: _from_arrays(Defect, f"defect.{key}", arrays) for key in defects},
            framing=Framing(header["shared"], tuple(map(tuple, header["shapes"])), template),
            set_aside=tuple(header["set_aside"]),
        )
