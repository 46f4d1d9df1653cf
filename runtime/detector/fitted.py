"""A state with its finder. Being immutable, it can answer while its successor is built."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from fewclip.adapters.objects.finder import Finder, Found
from fewclip.adapters.objects.fit import train
from fewclip.adapters.objects.lessons import Lesson
from fewclip.adapters.objects.sights import STEPS
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.manifest import PatchRules
from fewclip.runtime.detector.detection import DetectedObject, Detection, RegionCounts, counts_of, holds
from fewclip.runtime.detector.state import State, TaughtFrame
from fewclip.runtime.encoder.patch_grid import DECODED, patch_grid, patch_rules, working_pixels
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.image import ImageLike, open_image, source_name
from fewclip.runtime.taught import BaseFitted

_CONVNET_SIDE = 768  # A convolution costs no more on a large frame, so its tiles only bound the memory.


def grid_rules(towers: Towers) -> PatchRules:
    """As a detector sees the tower."""
    rules = patch_rules(towers)
    return rules if rules == towers.manifest.patches else replace(rules, side=max(rules.side, _CONVNET_SIDE))


def read(towers: Towers, state: State, image: ImageLike) -> tuple[Image.Image, Array]:
    """A frame, decoded, and its pixels at the working shape."""
    size = state.size or patch_rules(towers).side
    picture = open_image(image, state.levels, (math.ceil(DECODED * size),) * 2)
    return picture, working_pixels(picture, size, patch_rules(towers), source_name(image))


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


class Fitted(BaseFitted[State]):
    """The finder is fitted now, unless the state has it already."""

    def __init__(self, whole: Towers, state: State) -> None:
        self.labels = state.labels
        if self.labels and state.finder is None:
            finder, unboxed = fit_finder(state.frames, self.labels)
            state = replace(
                state, finder=finder, unboxed={state.examples[i].id: n for i, n in unboxed.items()}
            )
        super().__init__(whole, state)

    @property
    def finder(self) -> Finder:
        """Raises if nothing has been taught."""
        if self.state.finder is None:
            raise FewclipError("the detector has no boxes", "fit it on frames with boxes, or add one")
        return self.state.finder

    def is_watched(self, box: Sequence[float]) -> bool:
        """Whether a box counts: it lies in a region, if there are any."""
        regions = self.state.settings.regions
        return not regions or any(holds(region, box) for region in regions.values())

    def answer(self, found: Found) -> Detection:
        """From boxes in fractions of the frame."""
        corners = np.clip([found.boxes[:, :2], found.boxes[:, :2] + found.boxes[:, 2:]], 0, 1)
        boxes = np.concatenate([corners[0], corners[1] - corners[0]], axis=1).tolist()
        objects = tuple(
            DetectedObject(self.labels[index], tuple(box), confidence)
            for box, index, confidence in zip(boxes, found.classes, found.confidences.tolist(), strict=True)
            if min(box[2:]) > 0 and self.is_watched(box)
        )
        state = self.state
        regions = {
            name: RegionCounts(box, counts_of((o for o in objects if holds(box, o.box)), self.labels))
            for name, box in state.settings.regions.items()
        }
        counts, expect = counts_of(objects, self.labels), state.settings.expect
        return Detection(objects, counts, regions, expect, version=state.version, range=state.levels)

    def detect(self, image: ImageLike) -> Detection | FewclipError:
        """A bad image gives its error; a bad device raises."""
        finder = self.finder
        try:
            _, pixels = read(self.towers, self.state, image)
        except FewclipError as error:
            return FewclipError(error.problem, error.remedy)  # anew, as the traceback holds the decoded image
        grid = patch_grid(self.towers, pixels, grid_rules(self.towers))
        found = finder.find(grid)
        return self.answer(found._replace(boxes=found.boxes / np.tile(grid.shape[1::-1], 2)))
