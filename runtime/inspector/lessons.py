"""Teach good photos, one at a time so that memory stays bounded, and then the named defects."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fewclip.adapters.inspection.memory import NUDGED_PHOTOS, Memory
from fewclip.adapters.inspection.scales import View
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.datasets.labels import lookalike_labels
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.examples import Example, Labels, gather_images, new_example
from fewclip.runtime.images.image import ImageLike, Images
from fewclip.runtime.images.levels import measure_levels
from fewclip.runtime.inspector.fitted import Fitted
from fewclip.runtime.inspector.reader import Reader
from fewclip.runtime.inspector.settings import GOOD, inspection_label
from fewclip.runtime.inspector.state import State
from fewclip.runtime.progress import Progress, ticker
from fewclip.runtime.views.exposure import light_and_sharpness

_DULLED = 2.5  # times the distance at which a part failed before


@dataclass(frozen=True, eq=False)
class _Photo:
    example: Example
    thumbnail: bytes
    views: list[View]
    nudged: list[View] | None


def gather(images: Images | None, labels: Labels | None) -> tuple[Sequence[ImageLike], list[str]]:
    """Images with a label each, from a folder of labelled folders or from both lists."""
    found, given = gather_images(images, labels, testing=True)
    return found, [inspection_label(label) for label in given]


def gather_for_fit(images: Images) -> tuple[Sequence[ImageLike], list[str]]:
    """Everything is good, but for the folders beside one named `good`, which hold named defects."""
    if isinstance(images, str | os.PathLike) and images != "" and os.path.isdir(images):  # noqa: PTH112
        inside = [path.parent for path in Path(images).glob("*/[gG][oO][oO][dD]") if path.is_dir()]
        if any(Path(images).glob("[gG][oO][oO][dD]/*")):
            return gather(images, None)
        if inside:
            raise FewclipError(
                f"{images} holds {inside[0].name}/good, so not all of its photos may be good",
                f"give the folder of good photos itself, such as {max(inside) / 'good'}",
            )
    return gather(images, GOOD)


def _read(reader: Reader, photos: Sequence[tuple[ImageLike, str]], first_nudge: int) -> Iterator[_Photo]:
    """All of the photos, or the first error. The first few are nudged, up to NUDGED_PHOTOS."""

    def read(place: int) -> _Photo:
        (image, label), number = photos[place], first_nudge + place
        if isinstance(frame := reader.open(image), FewclipError):
            raise frame
        nudged = (
            reader.views(reader.nudged(p, number) for p in frame.pixels) if number < NUDGED_PHOTOS else None
        )
        example = new_example(label, frame.source, light_and_sharpness(frame.picture))
        return _Photo(example, preprocess.thumbnail(frame.picture), reader.views(frame.pixels), nudged)

    return reader.each(read, range(len(photos)))


def _with_good(
    towers: Towers, state: State, images: Sequence[ImageLike], added: bool, tick: Callable[[int], None]
) -> State:
    if state.memory is None:
        state, added = replace(state, levels=state.settings.range or measure_levels(images)), False
    memory, examples, thumbnails = state.memory, list(state.examples), dict(state.thumbnails)
    reader, nudged = Reader(towers, state.settings, state.levels), int(memory.nudged.sum()) if memory else 0
    for photo in _read(reader, [(image, GOOD) for image in images], nudged):
        memory = (memory or Memory.empty(photo.views)).adding(photo.views, photo.nudged, added)
        examples.append(photo.example)
        thumbnails[photo.example.id] = photo.thumbnail
        tick(1)
    return replace(state, examples=tuple(examples), thumbnails=thumbnails, memory=memory, held_out=None)


def _with_defects(
    fitted: Fitted, photos: Sequence[tuple[ImageLike, str]], tick: Callable[[int], None]
) -> State:
    state, passing = fitted.state, []
    if state.memory is None:
        raise FewclipError(
            "a defect is told by how it differs from good parts, and there are none", "add good photos first"
        )
    examples, thumbnails, looks = list(state.examples), dict(state.thumbnails), dict(state.looks)
    for photo in _read(fitted.reader, photos, NUDGED_PHOTOS):
        region, finding = max(enumerate(fitted.findings(photo.views)), key=lambda found: found[1].score)
        examples.append(photo.example)
        thumbnails[photo.example.id], looks[photo.example.id] = (
            photo.thumbnail,
            fitted.scorer.look(region, finding),
        )
        passing += [photo.example.source] * (finding.score <= fitted.threshold)
        tick(1)
    if passing:
        more = f", as do {len(passing) - 1} more" * (len(passing) > 1)
        warn(
            f"the defect in {passing[0]} passes{more}, and a name changes no verdict; "
            "to catch it, raise reject or size, or draw a region around the place"
        )
    return replace(state, examples=tuple(examples), thumbnails=thumbnails, looks=looks)


def warn_of_lookalikes(new: Iterable[str], state: State) -> None:
    for label, other in lookalike_labels(new, [GOOD, *state.labels]):
        warn(f"{label!r} is a new defect, and looks like {other!r}; if that was a slip, remove it")


def _warn_of_suspects(fitted: Fitted) -> None:
    """One defective photo among the good ones lifts the threshold to its own score."""
    scores, good = fitted.calibration.scores, fitted.state.good
    odd = sorted(fitted.calibration.outliers.nonzero()[0].tolist(), key=lambda photo: -scores[photo])
    if odd and scores[odd[0]] > 2:
        warn(
            f"{good[odd[0]].source} scores {scores[odd[0]]:.1f} against the rest, where 1 is usual; "
            "if it is defective, remove it (`fewclip evaluate` shows why)"
        )


def _warn_if_dulled(before: Fitted, after: Fitted) -> None:
    """Beside few good photos, nothing marks a defective one as an outlier, and it sets the scale."""
    old, new = (fitted.threshold / fitted.calibration.gains[:, 0] for fitted in (before, after))
    if (factor := float((new / old).max())) > _DULLED:
        warn(
            f"a defect now has to be {factor:.0f} times as plain to fail; "
            "if a photo that you have just added is defective, remove it"
        )


def taught(
    towers: Towers,
    state: State,
    images: Sequence[ImageLike],
    labels: Sequence[str],
    added: bool,
    progress: Progress | None,
) -> State:
    """With these photos as well, in the order given. `added` is False for a fit."""
    state.check_room(labels)
    warn_of_lookalikes(labels, state)
    tick, before = ticker(progress, "encoding images", len(images)), len(state.examples)
    old = Fitted(towers, state)
    order = sorted(range(len(images)), key=lambda i: labels[i] != GOOD)
    if good := [images[i] for i in order if labels[i] == GOOD]:
        state = _with_good(towers, state, good, added, tick)
    fitted = Fitted(towers, state)
    if defects := [(images[i], labels[i]) for i in order[len(good) :]]:
        fitted = Fitted(towers, _with_defects(fitted, defects, tick))
    if not added:
        _warn_of_suspects(fitted)
    elif good and old.state.memory:
        _warn_if_dulled(old, fitted)
    examples = fitted.state.examples
    new = [example for _, example in sorted(zip(order, examples[before:], strict=True))]
    return replace(fitted.state, examples=(*examples[:before], *new))
