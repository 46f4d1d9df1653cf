"""What `fewclip compare` does: weigh encoders, and their depths, on one set of photos."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fewclip.adapters.estimates import ENOUGH_PHOTOS, Estimate, first_as_good
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.classifier.classifier import Classifier
from fewclip.runtime.classifier.lessons import estimates_by_depth
from fewclip.runtime.classifier.photos import rows_of
from fewclip.runtime.classifier.prediction import predictions_of
from fewclip.runtime.classifier.state import State
from fewclip.runtime.datasets.folders import labelled_images
from fewclip.runtime.encoder.encoder import Encoder
from fewclip.runtime.images.image import ImageLike, open_image
from fewclip.runtime.progress import Progress

_FEWEST_RUNS, _TIMING_SECONDS = 7, 0.4  # a steadier median, against the wait for each choice


@dataclass(frozen=True)
class Choice:
    """One encoder at one depth."""

    encoder: Path
    depth: int | None  # None if the encoder does not say
    is_cut: bool
    estimate: Estimate
    milliseconds: float  # from a decoded photo to its answer
    megabytes: float  # of a slim bundle


def milliseconds_for(state: State, image: ImageLike) -> float:
    """The median time of an answer, after one that opens the session."""
    times: list[float] = []
    while len(times) <= _FEWEST_RUNS or sum(times[1:]) < _TIMING_SECONDS:
        start = time.perf_counter()
        predictions_of(state, rows_of(state, image))
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def slim_megabytes(state: State) -> float:
    """The size on the disk of the slim bundle."""
    stored = state.stored()
    return (state.towers.manifest.size_of(state.graph) + sum(a.nbytes for a in stored.arrays.values())) / 1e6


def _choices_of(
    path: Path,
    images: Sequence[ImageLike],
    labels: Sequence[str],
    device: str,
    threads: int | None,
    progress: Progress,
) -> list[Choice]:
    """The encoder's own depth, and each shallower one that beats all those before it."""
    classifier = Classifier(Encoder(path, device, threads))
    classifier.fit(
        images, labels, progress=lambda stage, done, total: progress(f"{path}: {stage}", done, total)
    )
    taught = classifier.fitted
    estimates = estimates_by_depth(taught)
    if (uncut := estimates[-1][1]) is None:
        raise FewclipError(
            "these photos give no estimate of accuracy",
            f"give two classes or more, and about {ENOUGH_PHOTOS} distinct photos of each",
        )
    if advice := classifier.evaluate().scene_advice:
        warn(advice)
    photo = open_image(images[0], taught.levels)
    choices: list[Choice] = []
    # A shallow cut may take a whole class of fine texture for one burst, so the whole tower counts them.
    for state, estimate in ((s, replace(e, enough=uncut.enough)) for s, e in estimates if e):
        if state is taught or all(estimate.merit > choice.estimate.merit for choice in choices):
            # Opened anew, so that its session closes afterwards.
            fitted = replace(state, encoder=Encoder(path, device, threads))
            cost = milliseconds_for(fitted, photo), slim_megabytes(fitted)
            choices.append(Choice(path, fitted.towers.depth, state is not taught, estimate, *cost))
    return choices


def compare(
    photos: Path, encoders: Sequence[Path], device: str, threads: int | None, progress: Progress
) -> tuple[list[Choice], Choice]:
    """Every useful choice, quickest first, and the quickest that is as good as the best."""
    images, labels = labelled_images(photos)
    for path in encoders:  # a slip in the last name should not wait for the first encoder's work
        Encoder(path, "cpu")
    choices = [
        choice
        for path in dict.fromkeys(encoders)
        for choice in _choices_of(path, images, labels, device, threads, progress)
    ]
    choices.sort(key=lambda choice: choice.milliseconds)
    trusted = [choice for choice in choices if choice.estimate.enough or not choice.is_cut]
    if not all(choice.estimate.enough for choice in choices):
        warn(
            f"with under {ENOUGH_PHOTOS} distinct photos in a class the estimates are rough, "
            "so no cut tower is picked; add photos"
        )
    return choices, trusted[first_as_good([choice.estimate for choice in trusted])]
