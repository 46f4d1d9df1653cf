"""How well a classifier does, on test images or on the examples themselves by leaving each out."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np

from fewclip.adapters.estimates import interval
from fewclip.adapters.gaussian_process.scenes import scene_counts
from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.model import Model, in_chunks
from fewclip.adapters.suspects import doubts_of, doubts_of_examples, rank_suspects
from fewclip.base.arrays import Array
from fewclip.runtime.answers import Evaluation, Table, render_page, share
from fewclip.runtime.classifier.photos import encode_rows, picture_of
from fewclip.runtime.classifier.state import State
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.examples import Labels, gather_images, labels_for
from fewclip.runtime.images.image import Images, Region, source_name
from fewclip.runtime.progress import Progress
from fewclip.runtime.views.regions import in_regions

MAX_PICTURES = 200
_MATRIX_CLASSES = 40  # more would be unreadable, and the page would grow with their square
_ENOUGH_PHOTOS, _GOOD_RECALL = 4, 0.8  # higher, and more classes are said to need photos
_ENOUGH_SCENES = 3  # even ones; with fewer, holding one out leaves too little, or was not possible

#: The source, example id and thumbnail of the image at an index; the flag says whether to make the thumbnail.
Describe = Callable[[int, bool], tuple[str, str | None, bytes | None]]


@dataclass(frozen=True)
class ClassFigures:
    """How one class fares in a report."""

    count: int
    recall: float | None  # None where no image has this label
    precision: float | None  # None where no image was given it


@dataclass(frozen=True)
class RegionFigures:
    """How one region fares in a report."""

    count: int
    accuracy: float


@dataclass(frozen=True)
class Mistake:
    """An image whose answer is not its label."""

    source: str
    id: str | None  # an example's, in leave-one-out
    label: str
    predicted: str
    confidence: float
    thumbnail: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Bin:
    """The answers in one tenth of the range of confidence."""

    count: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class Report(Evaluation):
    """How well a classifier does, on test images or by leaving each example out."""

    accuracy: float | None
    reason: str | None  # why there is no accuracy, or what it leaves out
    leave_one_out: bool
    count: int = 0
    classes: dict[str, ClassFigures] = field(default_factory=dict)
    confusions: dict[str, dict[str, int]] = field(default_factory=dict)  # true label, then answer; no zeros
    mistakes: tuple[Mistake, ...] = ()  # the most confident first
    mislabelled: tuple[Mistake, ...] = ()  # the photos whose labels are in doubt, worst first
    needs_photos: tuple[str, ...] = ()
    reliability: tuple[Bin, ...] = ()
    calibration_error: float | None = None
    unknown_rate: float | None = None
    #: In leave-one-out, each class's photos, with a burst of near-duplicates counted as one.
    distinct: dict[str, int] = field(default_factory=dict)
    interval: tuple[float, float] | None = None  # where the accuracy lies, with 95% confidence
    groups: int | None = None  # the scenes or stretches that were held out in turn, if examples share any
    needs_scenes: tuple[str, ...] = ()  # the classes whose photos come from too few scenes
    regions: dict[str, RegionFigures] = field(default_factory=dict)  # the least accurate first

    @property
    def scene_advice(self) -> str | None:
        """What to add, where the examples come from too few scenes to know the accuracy on another."""
        if not (labels := ", ".join(self.needs_scenes)):
            return None
        return (
            f"Too few scenes to know how later photos will fare: add photos of {labels} "
            "from other days, in other light or, unless the camera is fixed, in other places"
        )

    @property
    def tested(self) -> str:
        """What the accuracy was measured on."""
        if self.groups:
            return f"examples, left out in {self.groups} groups that share a scene or a time"
        return "examples, each left out in turn" if self.leave_one_out else "images"

    @property
    def main_confusions(self) -> list[tuple[str, str, int]]:
        """Each (true label, wrong answer, times), the most frequent first."""
        pairs = [(a, b, n) for a, row in self.confusions.items() for b, n in row.items() if a != b]
        return sorted(pairs, key=lambda pair: -pair[2])

    def _headline(self) -> list[str]:
        if self.accuracy is None:
            return [f"no accuracy: {self.reason}"]
        bounds = " (95% interval {:.0%} to {:.0%})".format(*self.interval) if self.interval else ""
        return [
            f"accuracy {self.accuracy:.1%} on {self.count} {self.tested}{bounds}",
            f"calibration error {self.calibration_error:.3f} "
            "(the mean gap between stated confidence and the share of right answers; 0 is best)",
            *([f"called unknown {self.unknown_rate:.1%}"] if self.unknown_rate else []),
            *([self.reason] if self.reason else []),
        ]

    def as_text(self) -> list[str | Table]:
        figures = [(label, c.count, share(c.recall), share(c.precision)) for label, c in self.classes.items()]
        regions = [(name, r.count, share(r.accuracy)) for name, r in self.regions.items()]
        doubtful = [
            (m.source, m.id or "-", m.label, m.predicted, share(m.confidence)) for m in self.mislabelled
        ]
        return [
            *self._headline(),
            Table("By class", ("class", "images", "recall", "precision"), figures, None),
            Table("By region", ("region", "images", "accuracy"), regions),
            Table("Confusions", ("class", "taken for", "times"), self.main_confusions),
            Table("Possibly mislabelled", ("photo", "id", "label", "looks like", "confidence"), doubtful),
            *(["", f"More photos would help: {', '.join(self.needs_photos)}"] if self.needs_photos else []),
            *(["", self.scene_advice] if self.scene_advice else []),
        ]

    def _matrix_labels(self) -> list[str]:
        """The classes of the most frequent confusions, as many as fit, in the report's order."""
        confused = [label for truth, answer, _ in self.main_confusions for label in (truth, answer)]
        shown = set(list(dict.fromkeys([*confused, *self.classes]))[:_MATRIX_CLASSES])
        return [label for label in self.classes if label in shown]

    def html(self) -> str:
        return render_page(
            Path(__file__).with_suffix(".html"),
            report=self,
            matrix=self._matrix_labels(),
            mistakes=self.mistakes[:MAX_PICTURES],
            mislabelled=self.mislabelled[:MAX_PICTURES],
        )


def reliability(confidence: Array, right: Array) -> tuple[tuple[Bin, ...], float]:
    """The filled ones of 10 equal bins, and the expected calibration error."""
    tenths = np.minimum((confidence * 10).astype(int), 9)
    members = [tenths == tenth for tenth in np.unique(tenths)]
    bins = tuple(Bin(int(m.sum()), float(confidence[m].mean()), float(right[m].mean())) for m in members)
    return bins, sum(b.count * abs(b.confidence - b.accuracy) for b in bins) / len(right)


def _by_region(regions: Sequence[str | None], right: Array) -> dict[str, RegionFigures]:
    counts, hits = Counter(regions), Counter(compress(regions, right))
    figures = {name: RegionFigures(count, hits[name] / count) for name, count in counts.items() if name}
    return dict(sorted(figures.items(), key=lambda item: item[1].accuracy))


def _report(
    state: State,
    model: Model,
    rows: Array | None,
    targets: Array,
    describe: Describe,
    regions: Sequence[str | None],
) -> Report:
    """Of test `rows` or, without them, of the examples that can be held out."""

    def summarise(part: Array) -> Array:
        scores = model.held_out(model.task.testable[part]) if rows is None else model.scores(rows[part])
        probabilities = model.probabilities(scores)
        best = probabilities.argmax(axis=1), probabilities.max(axis=1)
        return np.column_stack([*best, doubts_of(probabilities, targets[part])])

    def mistake(rank: int, index: int, answer: int, probability: float) -> Mistake:
        source, key, picture = describe(index, rank < MAX_PICTURES)
        return Mistake(source, key, labels[targets[index]], labels[answer], float(probability), picture)

    summary = in_chunks(summarise, np.arange(len(targets)))
    answers, confidence, doubts = summary[:, 0], summary[:, 1], summary[:, 2:]
    suspects = rank_suspects(doubts_of_examples(model) if rows is None else doubts)
    answers, labels = answers.astype(int), state.labels
    right = answers == targets
    confusions: dict[str, dict[str, int]] = {}
    pairs = Counter(zip(targets.tolist(), answers.tolist(), strict=True))
    for (target, answer), count in sorted(pairs.items()):
        confusions.setdefault(labels[target], {})[labels[answer]] = count
    truths, given, hits = (
        np.bincount(x, minlength=len(labels)).tolist() for x in (targets, answers, targets[right])
    )
    wrong = sorted(np.flatnonzero(~right).tolist(), key=lambda i: -confidence[i])
    bins, error = reliability(confidence, right)
    task, apart = model.task, np.arange(len(right))
    together = (task.bursts[task.testable], task.groups[task.testable]) if rows is None else (apart, apart)
    return Report(
        accuracy=float(right.mean()),
        interval=interval(right, np.ones(len(right)), *together),
        reason=None,
        leave_one_out=rows is None,
        count=len(right),
        classes={
            label: ClassFigures(n, hit / n if n else None, hit / said if said else None)
            for label, n, said, hit in zip(labels, truths, given, hits, strict=True)
        },
        confusions=confusions,
        mistakes=tuple(mistake(rank, i, answers[i], confidence[i]) for rank, i in enumerate(wrong)),
        mislabelled=tuple(mistake(rank, *suspect) for rank, suspect in enumerate(suspects)),
        reliability=bins,
        calibration_error=error,
        regions=_by_region(regions, right),
    )


def _needs_photos(report: Report, labels: Sequence[str], few: Collection[str] = ()) -> tuple[str, ...]:
    """The classes with `few` photos or a poor recall, worst first."""
    recalls = {label: own.recall for label, own in report.classes.items() if own.recall is not None}
    weak = [label for label in labels if label in few or recalls.get(label, 1) < _GOOD_RECALL]
    return tuple(sorted(weak, key=lambda label: recalls.get(label, 0)))


def _on_test_set(
    state: State, rows: Array, labels: Sequence[str], describe: Describe, regions: Sequence[str | None] = ()
) -> Report:
    """Score (n, d) or (n, D) rows against their labels. Each may be of one of the `regions`."""
    model = state.model.for_rows(rows)
    places = {label: state.index(label) for label in dict.fromkeys(labels)}
    report = _report(state, model, rows, np.array([places[label] for label in labels]), describe, regions)
    unknown = model.novelty_of(rows) > state.threshold_of(model)
    return replace(
        report, needs_photos=_needs_photos(report, state.labels), unknown_rate=float(unknown.mean())
    )


def _why_no_estimate(state: State) -> str | None:
    task = state.model.task
    if not len(task.vectors):
        return "there are no examples to leave out"
    if reason := state.model.head.why_optimistic:
        return reason
    if task.classes == 1:
        return "with one class, every answer is that class"
    if not len(task.testable):
        return "each class has one photo, or one burst of near-duplicates, and nothing is left without it"
    return None


def _needs_scenes(task: Task, labels: Sequence[str]) -> tuple[str, ...]:
    """The classes whose distinct photos share too few scenes, worst first."""
    if task.origins is None:
        return ()
    scenes = scene_counts(task.origins, task.scenes, task.members)
    few = (scenes < _ENOUGH_SCENES) & (1.5 * scenes < task.distinct)
    return tuple(labels[c] for c in np.argsort(scenes, kind="stable") if few[c])


def leave_one_out(state: State) -> Report:
    """Score each example as if it, and the other photos of its scene, had never been taught."""
    task, labels = state.model.task, state.labels
    distinct = dict(zip(labels, task.distinct.tolist(), strict=True))

    def describe(index: int, picture: bool) -> tuple[str, str | None, bytes | None]:
        example = state.examples[task.testable[index]]
        return example.place, example.id, state.thumbnail(example.id) if picture else None

    if reason := _why_no_estimate(state):
        report = Report(None, f"{reason}; evaluate on a folder of other photos", leave_one_out=True)
    else:
        regions = [state.examples[i].region for i in task.testable]
        report = _report(state, state.model, None, task.targets[task.testable], describe, regions)
        if untested := [label for label, count in distinct.items() if count < 2]:
            reason = f"not tested, with fewer than two distinct photos: {', '.join(untested)}"
        groups = len(np.unique(task.groups[task.testable])) if task.has_scenes else None
        report = replace(report, reason=reason, groups=groups)
    needs = _needs_photos(report, labels, {label for label, n in distinct.items() if n < _ENOUGH_PHOTOS})
    return replace(report, needs_photos=needs, distinct=distinct, needs_scenes=_needs_scenes(task, labels))


def on_images(
    state: State, images: Images | None, labels: Labels | None, progress: Progress | None
) -> Report:
    """Of a labelled set, or of images and their labels."""
    found, truths = gather_images(images, labels, testing=True)
    for label in dict.fromkeys(truths):
        state.index(label)
    found = in_regions(state.settings.regions, found)
    names = {box: name for name, box in state.settings.regions.items()}
    regions = [names.get(image.box) if isinstance(image, Region) else None for image in found]

    def describe(i: int, picture: bool) -> tuple[str, None, bytes | None]:
        shown = preprocess.thumbnail(picture_of(state, found[i])) if picture else None
        if isinstance(image := found[i], Region) and regions[i]:
            return f"{source_name(image.image)}#{regions[i]}", None, shown
        return source_name(image), None, shown

    return _on_test_set(state, encode_rows(state, found, progress), truths, describe, regions)


def on_rows(state: State, rows: Array, labels: Labels) -> Report:
    """Of checked rows, and their labels."""
    truths = labels_for(labels, len(rows))
    return _on_test_set(state, rows, truths, lambda i, _: (f"<vector {i}>", None, None))
