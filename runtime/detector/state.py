"""All that a detector has been told, as an immutable value, and how a bundle stores it."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from fewclip.adapters.objects.finder import Finder
from fewclip.adapters.objects.sights import Sight, thinned
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.bundle import Stored
from fewclip.runtime.bundle.manifest import PATCH_GRAPH
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.detector.detection import Boxes
from fewclip.runtime.encoder.patch_grid import check_size, patch_rules
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.examples import Example, check_ids
from fewclip.runtime.images.depth import Levels, check_levels
from fewclip.runtime.taught import Taught
from fewclip.runtime.views.regions import Box, Regions, check_regions

KIND = "detector"
_ALIKE = 1.5  # times: the frames of two working sizes that differ by less still teach each other


@dataclass(frozen=True)
class Settings:
    """The keywords of `Detector`, checked. `State` has the size and the range that are in use."""

    expect: dict[str, int | None]
    regions: dict[str, Box]
    size: int | None
    range: Levels | None


def _check_expect(expect: Mapping[str, int | None] | None) -> dict[str, int | None]:
    if expect is None:
        return {}
    if not isinstance(expect, Mapping) or not all(
        count is None or (isinstance(count, Integral) and not isinstance(count, bool) and int(count) >= 0)
        for count in expect.values()
    ):
        raise FewclipError(
            f"expect is {expect!r:.80}", "give each class a whole number, as in {'nut': 4} or --expect nut=4"
        )
    return {clean_label(label): None if count is None else int(count) for label, count in expect.items()}


def check_settings(
    towers: Towers,
    expect: Mapping[str, int | None] | None,
    regions: Regions | None,
    size: int | None,
    range: Sequence[float] | None,
) -> Settings:
    """Raises for the first value that is wrong, and for a tower without patches."""
    rules = patch_rules(towers)
    size = None if size is None else check_size(size, rules)
    return Settings(_check_expect(expect), check_regions(regions), size, check_levels(range))


@dataclass(frozen=True, eq=False)
class TaughtFrame:
    """What is kept of a frame."""

    boxes: Boxes
    sights: tuple[Sight, ...]  # the frame, and then any copies
    digest: str  # of its pixels
    is_checked: bool = False  # a box was taken away, or all were confirmed, so what has none is no object

    @property
    def label(self) -> str:
        """As its example has it: its classes."""
        return ", ".join(sorted({label for label, _ in self.boxes}))


@dataclass(frozen=True, eq=False, kw_only=True)
class State(Taught):
    """An example is a frame. A change to its boxes gives it a new id, so the journal tells of that too."""

    settings: Settings
    size: int | None = None  # None until there is a box to choose it by
    frames: tuple[TaughtFrame, ...] = ()  # for each example
    finder: Finder | None = None  # None until it has been fitted to these frames
    unboxed: Mapping[str, int] = field(default_factory=dict)  # by id: the objects that seem to have no box

    @property
    def labels(self) -> list[str]:
        return list(self.counts)

    @property
    def counts(self) -> Counter[str]:
        """The boxes of each class."""
        return Counter(label for frame in self.frames for label, _ in frame.boxes)

    def pair(self, key: str) -> tuple[Example, TaughtFrame]:
        """Raises if there is no such id."""
        check_ids(self.examples, [key])
        return next(pair for pair in zip(self.examples, self.frames, strict=True) if pair[0].id == key)

    def keeping(self, kept: Array) -> "State":
        frames = tuple(self.frames[i] for i in kept)
        size = self.size if frames else self.settings.size
        return replace(super().keeping(kept), frames=frames, size=size, finder=None, unboxed={})

    def adding(self, example: Example, frame: TaughtFrame, thumbnail: bytes | Path | None) -> "State":
        """With one more frame, last. It takes the place of an earlier one of the same pixels."""
        pairs = zip(self.examples, self.frames, strict=True)
        earlier = {e.id: own for e, own in pairs if own.digest == frame.digest}
        if any(own.is_checked or len(own.boxes) > len(frame.boxes) for own in earlier.values()):
            frame = replace(frame, is_checked=True)
        state = self.without(earlier)
        return replace(
            state,
            examples=(*state.examples, replace(example, label=frame.label)),
            frames=(*state.frames, frame),
            thumbnails={**state.thumbnails, **({example.id: thumbnail} if thumbnail else {})},
            size=self.size,
            finder=None,
        )

    def corrected(self, key: str, boxes: Boxes) -> "State":
        """With other boxes in a frame. The same ones confirm that it has no other objects."""
        example, frame = self.pair(key)
        frame = replace(frame, boxes=boxes, is_checked=boxes == frame.boxes)
        return self.adding(replace(example, id=secrets.token_hex(8)), frame, self.thumbnail(key))

    def within_budget(self) -> "State":
        sights = thinned([(frame.sights, [box for _, box in frame.boxes]) for frame in self.frames])
        return replace(
            self, frames=tuple(replace(f, sights=s) for f, s in zip(self.frames, sights, strict=True))
        )

    def _expecting(self, expect: dict[str, int | None]) -> "State":
        return replace(self, settings=replace(self.settings, expect=expect))

    def ids_of(self, label: str) -> set[str]:
        self.index(label)
        return {
            e.id for e, frame in zip(self.examples, self.frames, strict=True) if label in dict(frame.boxes)
        }

    def without_label(self, label: str) -> "State":
        """Its objects become background, and a frame that has no others goes."""
        state, ids = self, self.ids_of(label)
        for key in (example.id for example in self.examples if example.id in ids):
            others = tuple(pair for pair in self.pair(key)[1].boxes if pair[0] != label)
            state = state.corrected(key, others) if others else state.without({key})
        return state._expecting({name: n for name, n in self.settings.expect.items() if name != label})

    def _moved(self, ids: Collection[str], old: str | None, new: str) -> "State":
        frames = tuple(
            replace(
                frame, boxes=tuple((new if old in (label, None) else label, b) for label, b in frame.boxes)
            )
            if example.id in ids
            else frame
            for example, frame in zip(self.examples, self.frames, strict=True)
        )
        examples = tuple(replace(e, label=f.label) for e, f in zip(self.examples, frames, strict=True))
        return replace(self, examples=examples, frames=frames, finder=None)

    def relabelled(self, ids: Collection[str], label: str) -> "State":
        """All the boxes of these frames, which have to be of one class."""
        for example, frame in zip(self.examples, self.frames, strict=True):
            if example.id in ids and len(dict(frame.boxes)) != 1:
                raise FewclipError(
                    f"{example.source} has {'boxes of several classes' if frame.boxes else 'no boxes'}",
                    "add it again with the right boxes, or give them to `correct` in Python",
                )
        return self._moved(ids, None, label)

    def renamed(self, old: str, new: str) -> "State":
        state, expect = self._moved(self.ids_of(old), old, new), dict(self.settings.expect)
        if old in expect:
            counts = expect.pop(old), expect.get(new, 0)
            expect[new] = None if None in counts else sum(filter(None, counts))
        return replace(state._expecting(expect), finder=None if new in self.labels else self.finder)

    def configured(self, towers: Towers, changes: Mapping[str, Any], rereading: bool = False) -> "State":
        new = check_settings(towers, **{**vars(self.settings), **changes})
        levels = self.levels if new.range == self.settings.range else new.range
        state = replace(self, settings=new, levels=levels, size=new.size or self.size)
        if self.examples and not rereading:
            if (state.size, state.levels) != (self.size, self.levels):
                name = "range" if state.size == self.size else "size"
                raise FewclipError(
                    f"the stored frames were read with another {name}", "give the frames again"
                )
            for label in new.expect.keys() - self.settings.expect.keys():
                self.index(label)
        return state

    def contents(self) -> Iterator[tuple[str, tuple[Box, ...]]]:
        return ((frame.digest, tuple(box for _, box in frame.boxes)) for frame in self.frames)

    def joined(self, towers: Towers, other: "State") -> "State":
        if self.size and other.size and not 1 / _ALIKE < self.size / other.size < _ALIKE:
            raise FewclipError(
                f"their frames were read at different sizes ({self.size} and {other.size})",
                "fit one again from its frames, with the other's --size",
            )
        state = replace(self, size=self.size or other.size)
        for example, frame in zip(other.examples, other.frames, strict=True):
            state = state.adding(example, frame, other.thumbnails.get(example.id))
        return state.within_budget()

    def stored(self, towers: Towers) -> Stored:
        frames = [
            {**vars(frame), "sights": [sight.window for sight in frame.sights]} for frame in self.frames
        ]
        header = self.header() | {"size": self.size, "frames": frames, "unboxed": dict(self.unboxed)}
        arrays = {
            f"grid{i}.{j}": s.grid for i, frame in enumerate(self.frames) for j, s in enumerate(frame.sights)
        }
        return Stored(
            header, arrays | (vars(self.finder) if self.finder else {}), self.thumbnails, KIND, PATCH_GRAPH
        )

    @classmethod
    def restored(cls, towers: Towers, stored: Stored) -> "State":
        header, arrays = stored.header, stored.arrays
        frames = tuple(
            TaughtFrame(
                tuple((label, tuple(box)) for label, box in frame["boxes"]),
                tuple(Sight(arrays[f"grid{i}.{j}"], tuple(box)) for j, box in enumerate(frame["sights"])),
                frame["digest"],
                frame["is_checked"],
            )
            for i, frame in enumerate(header["frames"])
        )
        return cls(
            **cls.shared_fields(stored, Settings),
            settings=check_settings(towers, **header["settings"]),
            size=header["size"],
            frames=frames,
            finder=Finder(*(arrays[part.name] for part in fields(Finder))) if "support" in arrays else None,
            unboxed=header["unboxed"],
        )
