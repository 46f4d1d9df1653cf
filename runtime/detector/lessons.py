"""Frames with boxes: gathering them, choosing the working size by them, and encoding them."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xxhash

from fewclip.adapters.objects.sights import Sight
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.datasets.data_set import Frame
from fewclip.runtime.datasets.file_tree import has_photo_extension, some
from fewclip.runtime.datasets.folders import labelled_frames
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.detector.detection import Boxes
from fewclip.runtime.detector.state import State, TaughtFrame
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.patch_grid import MAX_SIZE, each_frame, patch_grid
from fewclip.runtime.examples import Example, check_limits, new_example
from fewclip.runtime.images.image import (
    ImageLike,
    Images,
    Region,
    each_image,
    is_image,
    open_image,
    source_name,
)
from fewclip.runtime.progress import Progress, tracked
from fewclip.runtime.views.exposure import light_and_sharpness
from fewclip.runtime.views.regions import check_boxes, upright_box
from fewclip.runtime.views.tiles import working_shape

#: The sides, in patches, that the working size gives the usual box, the smallest class's and the frame.
_USUAL, _SMALLEST, _FRAME = 3.2, 1.6, 12
_SAMPLE = 8  # frames that choose it
_MIRRORED = 8192  # patches. A larger frame has objects enough without its mirror image
_THUMBNAIL = 384  # large enough to judge boxes by
_SPILL = 0.05  # of the frame. A box that reaches further out is a slip, such as corners in place of sizes
_PAIRS = "[('nut', (x, y, width, height)), ...] in fractions of the frame, or [] for an empty one"
_WANTED = "a detector needs a box around each object: give frames labelled as COCO, YOLO or Pascal VOC"


class Lesson(NamedTuple):
    image: ImageLike
    boxes: Boxes


def check_pairs(boxes: Any) -> Boxes:
    """A caller's labelled boxes, which may be a detection's objects."""
    if isinstance(boxes, str) or not isinstance(boxes, Iterable):
        raise FewclipError(
            f"got {boxes!r:.80} in place of a frame's boxes", f"{_WANTED}, or in Python {_PAIRS}"
        )
    pairs = [(item.label, item.box) if hasattr(item, "box") else item for item in boxes]
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise FewclipError(f"{pair!r:.80} is not a label and a box", f"give {_PAIRS}")
    boxes = check_boxes((box for _, box in pairs), _SPILL)
    return tuple(dict.fromkeys(zip([clean_label(label) for label, _ in pairs], boxes, strict=True)))


def _upright(frame: Frame) -> Boxes:
    """A turned box becomes the upright one around it."""
    return check_pairs(
        (box.label, upright_box(Region(frame.path, box.box, box.angle))) for box in frame.boxes
    )


def _of_set(path: object, testing: bool) -> list[Lesson]:
    if not isinstance(path, str | os.PathLike) or has_photo_extension(str(path)):
        raise FewclipError(f"{source_name(path)} came without boxes", f"{_WANTED}, or in Python {_PAIRS}")
    try:
        frames = labelled_frames(path, testing)
    except FewclipError as error:  # Its advice is for a classifier, unless a label file is at fault.
        raise FewclipError(error.problem, _WANTED if "class" in error.remedy else error.remedy) from None
    if not any(frame.boxes for frame in frames):
        raise FewclipError(f"{path} has labels for whole photos, as class folders do, and no boxes", _WANTED)
    if whole := [frame.path for frame in frames if frame.labels and not frame.boxes]:
        warn(f"left out photos that have a label but no box: {some(whole)}")
    return [Lesson(f.path, _upright(f)) for f in frames if f.boxes or not f.labels]


def gather(images: Images, boxes: Any, testing: bool = False) -> list[Lesson]:
    """From labelled sets, from one frame and its boxes, or from a list of frames and a list of such lists."""
    if not (found := list(each_image(images))):
        raise FewclipError("no frames were given", "give at least one")
    if boxes is None:
        return [lesson for path in found for lesson in _of_set(path, testing)]
    if is_image(images) or isinstance(boxes, str) or not isinstance(boxes, Iterable):
        return [Lesson(found[0], check_pairs(boxes))]
    if len(lists := list(boxes)) != len(found):
        raise FewclipError(f"{len(found)} frames came with {len(lists)} lists of boxes", "give one for each")
    return [Lesson(image, check_pairs(own)) for image, own in zip(found, lists, strict=True)]


def _sides(lessons: Sequence[Lesson], state: State) -> dict[str, list[float]]:
    """By class, the sides of some of the boxes, as shares of the working size."""
    boxed, sides = [lesson for lesson in lessons if lesson.boxes], dict[str, list[float]]()
    for image, boxes in boxed[:: len(boxed) // _SAMPLE + 1]:
        shape = working_shape(*open_image(image, state.levels, (1, 1)).size, MAX_SIZE, state.rules.multiple)
        for label, (_, _, width, height) in boxes:
            sides.setdefault(label, []).append(math.sqrt(width * height * math.prod(shape)) / MAX_SIZE)
    return sides


def _size_for(sides: dict[str, list[float]], stride: int) -> int:
    usual = _USUAL / np.median(np.concatenate(list(sides.values())))
    smallest = _SMALLEST / min(np.median(own) for own in sides.values())
    return min(MAX_SIZE, round(max(usual, min(smallest, 2 * usual), _FRAME)) * stride)


def _encoded(state: State, lesson: Lesson) -> tuple[Example, TaughtFrame, bytes]:
    (picture, pixels), towers, rules = state.read(lesson.image), state.towers, state.rules
    sights = [Sight.of(patch_grid(towers, pixels, rules))]
    if math.prod(sights[0].grid.shape[:2]) <= _MIRRORED:
        # Moved by half a patch too, so that each object is also seen as it lies between patches.
        half, (height, width, _) = rules.stride // 2, pixels.shape
        moved = np.pad(pixels[half:, -half - 1 :: -1], ((0, half), (0, half), (0, 0)), "edge")
        sights.append(Sight.of(patch_grid(towers, moved, rules), (1 - half / width, half / height, -1, 1)))
    frame = TaughtFrame(lesson.boxes, tuple(sights), xxhash.xxh3_128_hexdigest(pixels.tobytes()))
    example = new_example(frame.label, source_name(lesson.image), light_and_sharpness(picture))
    return example, frame, preprocess.thumbnail(picture, _THUMBNAIL)


def taught(old: State, lessons: Sequence[Lesson], progress: Progress | None) -> State:
    """With these frames as well."""
    labels = {*old.labels, *(label for lesson in lessons for label, _ in lesson.boxes)}
    check_limits(len(labels), len(old.examples) + len(lessons))
    state = old if old.examples else old.with_levels_of(image for image, _ in lessons)
    if sides := _sides(lessons, state):
        stride = state.rules.stride
        size = state.size or _size_for(sides, stride)
        if small := [label for label, own in sides.items() if np.median(own) * size < 0.8 * stride]:
            warn(
                f"the boxes of {small[0]!r} are too small to be found well at size {size}; "
                f"fit again with a larger --size, or move the camera closer"
            )
        state = replace(state, chosen_size=size)
    frames = each_frame(state.towers, partial(_encoded, state), lessons)
    for encoded in tracked(frames, progress, "encoding images", len(lessons)):
        state = state.adding(*encoded).within_budget()
    state.warn_of_lookalikes(old.labels)
    state = state.fitted()
    if doubted := [e.source for e in state.examples if e.id in state.unboxed and e not in old.examples]:
        warn(f"some objects seem to have no box in {some(doubted)}; `fewclip evaluate` has more")
    return state
