"""Teach good photos, one at a time so that memory stays bounded, and then the named defects."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fewclip.adapters.inspection.doubts import with_doubts
from fewclip.adapters.inspection.memory import NUDGED_PHOTOS, Memory
from fewclip.adapters.inspection.scales import View
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.answers import jpeg
from fewclip.runtime.datasets.file_tree import some
from fewclip.runtime.datasets.labels import lookalike_labels
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.patch_grid import each_frame
from fewclip.runtime.examples import Example, new_example
from fewclip.runtime.images.image import ImageLike
from fewclip.runtime.inspector.reader import LONGEST_FRAME, Reader, nudged, signature
from fewclip.runtime.inspector.settings import GOOD
from fewclip.runtime.inspector.state import State, frame_key
from fewclip.runtime.progress import Progress, ticker
from fewclip.runtime.views.exposure import light_and_sharpness

_SURVEYED = 16  # good photos, from which the framing is learned
#: With fewer photos than this, the frames themselves are kept. The next may show that the part moves, and
#: then all are read again.
EARLY = 8
_DULLED = 2.5  # times the distance at which a part failed before


class _Lesson(NamedTuple):
    image: ImageLike
    label: str
    example: Example | None = None  # if it is being read again


class _Photo(NamedTuple):
    example: Example
    reason: str | None  # why it shows no whole part
    pictures: dict[str, bytes]  # for the state's thumbnails
    signature: Array | None = None
    views: Sequence[View] = ()
    nudged: Sequence[View] | None = None


def _read(reader: Reader, lessons: Sequence[_Lesson], first_nudge: int, early: bool) -> Iterator[_Photo]:
    """All of the photos, or the first error. The first few are nudged, up to NUDGED_PHOTOS."""

    def read(place: int) -> _Photo:
        (image, label, known), number = lessons[place], first_nudge + place
        frame = reader.open(image)
        example = known or new_example(label, frame.source, light_and_sharpness(frame.picture))
        if frame.reason:
            return _Photo(example, frame.reason, {})
        pictures = {} if known else {example.id: preprocess.thumbnail(frame.picture)}
        if early and not known and max(frame.picture.size) <= LONGEST_FRAME * min(frame.picture.size):
            pictures[frame_key(example.id)] = jpeg(frame.picture, 95, subsampling=0)
        copy = None
        if number < NUDGED_PHOTOS:
            copy = reader.frame(nudged(frame.picture, number), frame.source)
        return _Photo(
            example,
            None,
            pictures,
            signature(frame),
            reader.views(frame),
            reader.views(copy) if copy else None,
        )

    return each_frame(reader.towers, read, range(len(lessons)))


def _refusal(photo: _Photo, remedy: str = "check the camera and the light, and take another") -> FewclipError:
    what = "shows no part" if photo.reason == "empty" else "shows a part that is partly outside the frame"
    return FewclipError(f"{photo.example.source} {what}", remedy)


def _with_good(
    state: State, lessons: Sequence[_Lesson], fitting: bool, early: bool, tick: Callable[[int], None]
) -> State:
    memory, examples, thumbnails, aside = state.memory, [], dict[str, bytes](), list[_Photo]()
    for photo in _read(state.reader, lessons, int(memory.nudged.sum()) if memory else 0, early):
        if photo.signature is not None:
            memory = memory or Memory.empty(photo.views, photo.signature)
            memory = memory.adding(photo.views, photo.nudged, photo.signature)
            examples.append(photo.example)
            thumbnails |= photo.pictures
        elif fitting or any(lesson.example is photo.example for lesson in lessons):
            aside.append(photo)
        else:
            raise _refusal(photo)
        tick(1)
    if memory is None:
        raise _refusal(aside[0])
    if aside:
        warn(f"set aside {some([p.example.source for p in aside])}, in which there is no whole part")
    sources = (*state.set_aside, *(photo.example.source for photo in aside))
    return state.with_examples(examples, thumbnails, memory=memory, held_out=None, set_aside=sources).fitted()


def _without_odd_ones(state: State) -> State:
    """A defective photo among the good ones would teach its defect as good."""
    calibration = state.calibration
    if not (odd := [(state.good[i], calibration.scores[i]) for i in calibration.outliers.nonzero()[0]]):
        return state
    named = ", ".join(f"{example.source} scores {score:.1f}" for example, score in odd[:10])
    warn(
        f"set aside {len(odd)} of the good photos, as {named} against the rest, where 1 is usual; "
        "if one is a good part, teach it with `add`"
    )
    sources = (*state.set_aside, *(example.source for example, _ in odd))
    return replace(state.without({example.id for example, _ in odd}), set_aside=sources).fitted()


def _with_defects(
    state: State, lessons: Sequence[_Lesson], region: int | None, early: bool, tick: Callable[[int], None]
) -> State:
    if state.memory is None:
        raise FewclipError(
            "a defect is told by how it differs from good parts, and there are none", "add good photos first"
        )
    examples, thumbnails, defects, passing = [], dict[str, bytes](), dict(state.defects), []
    for photo in _read(state.reader, lessons, NUDGED_PHOTOS, early):
        if photo.reason:
            raise _refusal(photo, "leave it out: such a frame fails without being taught")
        findings = list(map(state.untaught.find, range(len(photo.views)), photo.views))
        worst = max(range(len(findings)), key=lambda r: findings[r].score) if region is None else region
        defects[photo.example.id] = defect = state.untaught.defect(worst, findings[worst])
        examples.append(photo.example)
        thumbnails |= photo.pictures
        if state.untaught.knowing([defect]).find(worst, photo.views[worst]).score <= state.threshold:
            passing.append(photo.example.source)
        tick(1)
    if passing:
        warn(
            f"{some(passing)} will still pass, being too like a good photo; remove that photo if it is "
            "defective, or raise size, or draw a region around the place"
        )
    return state.with_examples(examples, thumbnails, defects=defects)


def _warn_of_odd_additions(before: State, after: State) -> None:
    """Beside few good photos, nothing marks a defective one as odd, and it sets the scale."""
    first, outliers = len(before.good), after.calibration.outliers
    old, new = (state.threshold / state.calibration.gains[:, 0] for state in (before, after))
    if odd := [example.source for i, example in enumerate(after.good) if i >= first and outliers[i]]:
        warn(f"{some(odd)} is unlike the other good photos, and its like now passes; remove it if defective")
    elif (factor := float((new / old).max())) > _DULLED:
        warn(
            f"a defect now has to be {factor:.0f} times as plain to fail; "
            "if a photo that you have just added is defective, remove it"
        )


def _reframed(state: State, good: Sequence[ImageLike]) -> tuple[State, list[_Lesson]]:
    """With the framing that the first good photos show, and the earlier ones if it outdates their rows."""
    frames = [_Lesson(state.thumbnail(frame_key(e.id)) or b"", e.label, e) for e in state.examples]
    if state.memory is None:
        state = state.with_levels_of(good)
    elif not all(lesson.image for lesson in frames):
        return state, []
    earlier = [lesson.image for lesson in frames if lesson.label == GOOD]
    old, new = state.framing, state.reader.survey([*earlier, *good][:_SURVEYED])
    if state.memory and (old.template or new.template or (old.shapes and old.shapes != new.shapes)):
        return replace(state.emptied(), framing=new, thumbnails=state.thumbnails), frames
    return replace(state, framing=new), []


def taught(
    old: State,
    images: Sequence[ImageLike],
    labels: Sequence[str],
    progress: Progress | None,
    *,
    fitting: bool = False,
    region: int | None = None,
) -> State:
    """With these photos as well. `region` is where the defects lie.

    A fit sets odd photos aside, and doubts lone marks. What is added later is taken at its word.
    """
    old.check_room(labels)
    for label, other in lookalike_labels(labels, [GOOD, *old.labels]):
        warn(f"{label!r} is a new defect, and looks like {other!r}; if that was a slip, remove it")
    fresh = [image for image, label in zip(images, labels, strict=True) if label == GOOD]
    state, again = _reframed(old, fresh) if fresh else (old, [])
    lessons, early = [*again, *map(_Lesson, images, labels)], len(old.examples) + len(images) < EARLY
    tick = ticker(progress, "encoding images", len(lessons))
    if good := [lesson for lesson in lessons if lesson.label == GOOD]:
        state = _with_good(state, good, fitting, early, tick)
        if fitting:
            state = _without_odd_ones(state)
            state = replace(state, memory=with_doubts(state.calibration, state.reader.side))
        elif old.memory and not again:
            _warn_of_odd_additions(old, state)
    if defects := [lesson for lesson in lessons if lesson.label != GOOD]:
        state = _with_defects(state, defects, region, early, tick)
    kept = {key(example.id) for example in state.examples for key in (str, frame_key)[: 1 + early]}
    state = replace(state, thumbnails={key: held for key, held in state.thumbnails.items() if key in kept})
    if len(state.examples) < len(old.examples) + len(images):
        return state
    # The good ones were taught first. Callers match the new ids with their photos by order.
    queues = {True: iter(state.good), False: (e for e in state.examples if e.label != GOOD)}
    order = [*(example.label for example in old.examples), *labels]
    return replace(state, examples=tuple(next(queues[label == GOOD]) for label in order))
