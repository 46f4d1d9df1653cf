"""All that a detector has been told, the finder that is fitted to it, and how a bundle stores both."""

import math
import secrets
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from PIL import Image

from fewclip.adapters.objects.finder import Finder, Found
from fewclip.adapters.objects.fit import train
from fewclip.adapters.objects.lessons import Lesson
from fewclip.adapters.objects.sights import STEPS, Sight, thinned
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.manifest import PatchRules
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.detector.detection import (
    Boxes,
    DetectedObject,
    Detection,
    RegionCounts,
    counts_of,
    holds,
)
from fewclip.runtime.encoder.patch_grid import DECODED, check_size, patch_grid, patch_rules, working_pixels
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.examples import Example, check_ids
from fewclip.runtime.images.depth import Levels, check_levels
from fewclip.runtime.images.image import ImageLike, open_image, source_name
from fewclip.runtime.settings import BaseSettings
from fewclip.runtime.taught import Taught
from fewclip.runtime.views.regions import Box, check_regions

_ALIKE = 1.5  # times: the frames of two working sizes that differ by less still teach each other
_CONVNET_SIDE = 768  # A convolution costs no more on a large frame, so its tiles only bound the memory.
_Counts = dict[Any, Annotated[int, Meta(ge=0)] | None]


@dataclass(frozen=True)
class Settings(BaseSettings):
    """The keywords of `Detector`."""

    expect: Annotated[_Counts, "give each class a whole number, as in {'nut': 4} or --expect nut=4"]
    regions: Annotated[dict[str, Box], check_regions]
    size: int | None
    range: Annotated[Levels | None, check_levels]

    @classmethod
    def of(cls, towers: Towers, given: Mapping[str, Any]) -> "Settings":
        rules, size = patch_rules(towers), given["size"]
        own = {"expect": {} if given["expect"] is None else given["expect"]}
        own["size"] = None if size is None else check_size(size, rules)
        settings = super().of(towers, {**given, **own})
        return replace(settings, expect={clean_label(label): n for label, n in settings.expect.items()})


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


def fit_finder(frames: Sequence[TaughtFrame], labels: Sequence[str]) -> tuple[Finder, dict[int, int]]:
    """See `train`. Some frame has a box."""
    lessons, places = [], {label: index for index, label in enumerate(labels)}
    for number, frame in enumerate(frames):
        classes = np.array([places[label] for label, _ in frame.boxes], int)
        for index, sight in enumerate(frame.sights):
            boxes = sight.placed([box for _, box in frame.boxes])
            lessons.append(Lesson(sight.grid, boxes, classes, number, index > 0, frame.is_checked))
    finder, unboxed = train(lessons, len(labels))
    return replace(finder, heat_weights=finder.heat_weights * STEPS, axes=finder.axes * STEPS), unboxed


@dataclass(frozen=True, eq=False, kw_only=True)
class State(Taught):
    """An example is a frame. A change to its boxes gives it a new id, so the journal tells of that too."""

    KIND, SETTINGS = "detector", Settings

    settings: Settings
    chosen_size: int | None = None  # None until there is a box to choose it by
    frames: tuple[TaughtFrame, ...] = ()  # for each example
    finder: Finder | None = None  # None until it has been fitted to these frames
    unboxed: Mapping[str, int] = field(default_factory=dict)  # by id: the objects that seem to have no box

    @property
    def size(self) -> int | None:
        """The working size in use."""
        return self.settings.size or self.chosen_size

    @property
    def labels(self) -> list[str]:
        return list(self.counts)

    @cached_property
    def counts(self) -> Counter[str]:
        """The boxes of each class."""
        return Counter(label for frame in self.frames for label, _ in frame.boxes)

    @property
    def pairs(self) -> Iterator[tuple[Example, TaughtFrame]]:
        return zip(self.examples, self.frames, strict=True)

    def pair(self, key: str) -> tuple[Example, TaughtFrame]:
        """Raises if there is no such id."""
        check_ids(self.examples, [key])
        return next(pair for pair in self.pairs if pair[0].id == key)

    def keeping(self, kept: Array) -> "State":
        frames = tuple(self.frames[i] for i in kept)
        size = self.chosen_size if frames else None
        return replace(super().keeping(kept), frames=frames, chosen_size=size, finder=None, unboxed={})

    def adding(self, example: Example, frame: TaughtFrame, thumbnail: bytes | Path | None) -> "State":
        """With one more frame, last. It takes the place of an earlier one of the same pixels."""
        earlier = {e.id: own for e, own in self.pairs if own.digest == frame.digest}
        if any(own.is_checked or len(own.boxes) > len(frame.boxes) for own in earlier.values()):
            frame = replace(frame, is_checked=True)
        state = self.without(earlier)
        examples, pictures = (
            [replace(example, label=frame.label)],
            {example.id: thumbnail} if thumbnail else {},
        )
        return state.with_examples(
            examples, pictures, frames=(*state.frames, frame), chosen_size=self.size, finder=None
        )

    def corrected(self, key: str, boxes: Boxes) -> "State":
        """With other boxes in a frame. The same ones confirm that it has no other objects."""
        example, frame = self.pair(key)
        frame = replace(frame, boxes=boxes, is_checked=boxes == frame.boxes)
        return self.adding(replace(example, id=secrets.token_hex(8)), frame, self.thumbnail(key))

    def within_budget(self) -> "State":
        sights = thinned([(frame.sights, [box for _, box in frame.boxes]) for frame in self.frames])
        frames = (replace(frame, sights=own) for frame, own in zip(self.frames, sights, strict=True))
        return replace(self, frames=tuple(frames))

    def _expecting(self, expect: dict[str, int | None]) -> "State":
        return replace(self, settings=replace(self.settings, expect=expect))

    def ids_of(self, label: str) -> set[str]:
        self.index(label)
        return {example.id for example, frame in self.pairs if label in dict(frame.boxes)}

    def without_label(self, label: str) -> "State":
        """Its objects become background, and a frame that has no others goes."""
        state, ids = self, self.ids_of(label)
        for key in (example.id for example in self.examples if example.id in ids):
            others = tuple(pair for pair in self.pair(key)[1].boxes if pair[0] != label)
            state = state.corrected(key, others) if others else state.without({key})
        return state._expecting({name: n for name, n in self.settings.expect.items() if name != label})

    def _moved(self, ids: Collection[str], old: str | None, new: str) -> "State":
        def moved(boxes: Boxes) -> Boxes:
            return tuple((new if old in (label, None) else label, box) for label, box in boxes)

        frames = tuple(replace(f, boxes=moved(f.boxes)) if e.id in ids else f for e, f in self.pairs)
        examples = tuple(replace(e, label=f.label) for e, f in zip(self.examples, frames, strict=True))
        return replace(self, examples=examples, frames=frames, finder=None)

    def relabelled(self, ids: Collection[str], label: str) -> "State":
        """All the boxes of these frames, which have to be of one class."""
        for example, frame in self.pairs:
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

    def configured(self, changes: Mapping[str, Any], rereading: bool = False) -> "State":
        state = super().configured(changes, rereading)
        if self.examples and not rereading:
            for label in state.settings.expect.keys() - self.settings.expect.keys():
                self.index(label)
        return state

    def outdated_by(self, other: "State") -> list[str]:
        return ["size"] * (other.size != self.size) + super().outdated_by(other)

    def contents(self) -> Iterator[tuple[str, tuple[Box, ...]]]:
        return ((frame.digest, tuple(box for _, box in frame.boxes)) for frame in self.frames)

    def joined(self, other: "State") -> "State":
        if self.size and other.size and not 1 / _ALIKE < self.size / other.size < _ALIKE:
            raise FewclipError(
                f"their frames were read at different sizes ({self.size} and {other.size})",
                "fit one again from its frames, with the other's --size",
            )
        state = replace(self, chosen_size=self.size or other.size)
        for example, frame in other.pairs:
            state = state.adding(example, frame, other.thumbnails.get(example.id))
        return state.within_budget()

    def own_parts(self) -> tuple[dict[str, Any], dict[str, Array]]:
        frames = [{**vars(f), "sights": [sight.window for sight in f.sights]} for f in self.frames]
        grids = {f"grid{i}.{j}": s.grid for i, f in enumerate(self.frames) for j, s in enumerate(f.sights)}
        header = {"size": self.size, "frames": frames, "unboxed": dict(self.unboxed)}
        return header, grids | (vars(self.finder) if self.finder else {})

    def with_own_parts(self, header: dict[str, Any], arrays: dict[str, Array]) -> "State":
        frames = tuple(
            TaughtFrame(
                tuple((label, tuple(box)) for label, box in frame["boxes"]),
                tuple(Sight(arrays[f"grid{i}.{j}"], tuple(box)) for j, box in enumerate(frame["sights"])),
                frame["digest"],
                frame["is_checked"],
            )
            for i, frame in enumerate(header["frames"])
        )
        finder = Finder(*(arrays[part.name] for part in fields(Finder))) if "support" in arrays else None
        return replace(
            self, chosen_size=header["size"], frames=frames, finder=finder, unboxed=header["unboxed"]
        )

    # Answering

    def fitted(self, earlier: "State | None" = None) -> "State":
        if self.finder or not self.labels:
            return self
        finder, unboxed = fit_finder(self.frames, self.labels)
        return replace(self, finder=finder, unboxed={self.examples[i].id: n for i, n in unboxed.items()})

    def require_finder(self) -> Finder:
        """Raises if nothing has been taught."""
        if self.finder is None:
            raise FewclipError("the detector has no boxes", "fit it on frames with boxes, or add one")
        return self.finder

    @cached_property
    def rules(self) -> PatchRules:
        """Of the grid, as a detector sees the tower."""
        rules = patch_rules(self.towers)
        is_convnet = rules != self.towers.manifest.patches
        return replace(rules, side=max(rules.side, _CONVNET_SIDE)) if is_convnet else rules

    def read(self, image: ImageLike) -> tuple[Image.Image, Array]:
        """A frame, decoded, and its pixels at the working shape."""
        size = self.size or patch_rules(self.towers).side
        picture = open_image(image, self.levels, (math.ceil(DECODED * size),) * 2)
        return picture, working_pixels(picture, size, self.rules, source_name(image))

    def is_watched(self, box: Sequence[float]) -> bool:
        """Whether a box counts: it lies in a region, if there are any."""
        regions = self.settings.regions
        return not regions or any(holds(region, box) for region in regions.values())

    def detection_of(self, found: Found) -> Detection:
        """From boxes in fractions of the frame."""
        corners = np.clip([found.boxes[:, :2], found.boxes[:, :2] + found.boxes[:, 2:]], 0, 1)
        boxes, labels = np.concatenate([corners[0], corners[1] - corners[0]], axis=1).tolist(), self.labels
        objects = tuple(
            DetectedObject(labels[index], tuple(box), confidence)
            for box, index, confidence in zip(boxes, found.classes, found.confidences.tolist(), strict=True)
            if min(box[2:]) > 0 and self.is_watched(box)
        )
        regions = {
            name: RegionCounts(box, counts_of((o for o in objects if holds(box, o.box)), labels))
            for name, box in self.settings.regions.items()
        }
        counts, expect = counts_of(objects, labels), self.settings.expect
        return Detection(objects, counts, regions, expect, version=self.version, range=self.levels)

    def detect(self, image: ImageLike) -> Detection | FewclipError:
        """A bad image gives its error; a bad device raises."""
        finder = self.require_finder()
        try:
            _, pixels = self.read(image)
        except FewclipError as error:
            return FewclipError(error.problem, error.remedy)  # anew, as the traceback holds the decoded image
        grid = patch_grid(self.towers, pixels, self.rules)
        found = finder.find(grid)
        return self.detection_of(found._replace(boxes=found.boxes / np.tile(grid.shape[1::-1], 2)))
