"""Measure a classifier: on test images, or on the examples themselves by leaving each out."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from fewclip.adapters.estimates import interval
from fewclip.adapters.gaussian_process.scenes import scene_counts
from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.model import Model, in_chunks
from fewclip.adapters.suspects import doubts_of, doubts_of_examples, rank_suspects
from fewclip.base.arrays import Array
from fewclip.runtime.classifier.fitted import Fitted
from fewclip.runtime.classifier.report import MAX_PICTURES, Bin, ClassFigures, Mistake, RegionFigures, Report
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.examples import Labels, gather_images, labels_for
from fewclip.runtime.images.image import Images, Region, source_name
from fewclip.runtime.progress import Progress
from fewclip.runtime.views.regions import in_regions

_ENOUGH_PHOTOS, _GOOD_RECALL = 4, 0.8  # higher, and more classes are said to need photos
_ENOUGH_SCENES = 3  # even ones; with fewer, holding one out leaves too little, or was not possible

#: The source, example id and thumbnail of the image at an index; the flag says whether to make the thumbnail.
Describe = Callable[[int, bool], tuple[str, str | None, bytes | None]]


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
    fitted: Fitted,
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
    answers, labels = answers.astype(int), fitted.labels
    right = answers == targets
    confusions: dict[str, dict[str, int]] = {}
    for (target, answer), count in sorted(
        Counter(zip(targets.tolist(), answers.tolist(), strict=True)).items()
    ):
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
        leave_one_out=False,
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


def _needs_photos(fitted: Fitted, report: Report, few: Array) -> tuple[str, ...]:
    """The classes with `few` photos or a poor recall, worst first."""
    recalls = {
        label: figures.recall for label, figures in report.classes.items() if figures.recall is not None
    }
    weak = [
        label
        for label, short in zip(fitted.labels, few, strict=True)
        if short or recalls.get(label, 1) < _GOOD_RECALL
    ]
    return tuple(sorted(weak, key=lambda label: recalls.get(label, 0)))


def on_test_set(
    fitted: Fitted,
    vectors: Array,
    labels: Sequence[str],
    describe: Describe,
    regions: Sequence[str | None] = (),
) -> Report:
    """Score (n, d) or (n, D) rows against their labels. Each may be of one of the `regions`."""
    model = fitted.model.for_rows(vectors)
    places = {label: fitted.state.index(label) for label in dict.fromkeys(labels)}
    report = _report(fitted, model, vectors, np.array([places[label] for label in labels]), describe, regions)
    unknown = model.novelty_of(vectors) > fitted.threshold_of(model)
    needs = _needs_photos(fitted, report, np.zeros(len(fitted.labels), bool))
    return replace(report, needs_photos=needs, unknown_rate=float(unknown.mean()))


def _why_no_estimate(fitted: Fitted) -> str | None:
    task = fitted.model.task
    if not len(task.vectors):
        return "there are no examples to leave out"
    if reason := fitted.model.head.why_optimistic:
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


def leave_one_out(fitted: Fitted) -> Report:
    """Score each example as if it, and the other photos of its scene, had never been taught."""
    task, state = fitted.model.task, fitted.state
    few = task.distinct < _ENOUGH_PHOTOS
    distinct = dict(zip(fitted.labels, task.distinct.tolist(), strict=True))
    scenes = _needs_scenes(task, fitted.labels)
    if reason := _why_no_estimate(fitted):
        report = Report(
            None, f"{reason}; evaluate on a folder of other photos", leave_one_out=True, needs_scenes=scenes
        )
        return replace(report, needs_photos=_needs_photos(fitted, report, few), distinct=distinct)

    def describe(index: int, picture: bool) -> tuple[str, str | None, bytes | None]:
        example = state.examples[task.testable[index]]
        return example.place, example.id, state.thumbnail(example.id) if picture else None

    regions = [state.examples[i].region for i in task.testable]
    report = _report(fitted, fitted.model, None, task.targets[task.testable], describe, regions)
    if untested := [label for label, count in distinct.items() if count < 2]:
        reason = f"not tested, with fewer than two distinct photos: {', '.join(untested)}"
    needs = _needs_photos(fitted, report, few)
    report = replace(report, groups=len(np.unique(task.groups[task.testable])) if task.has_scenes else None)
    return replace(
        report, reason=reason, leave_one_out=True, needs_photos=needs, distinct=distinct, needs_scenes=scenes
    )


def evaluate_images(
    fitted: Fitted, images: Images | None, labels: Labels | None, progress: Progress | None
) -> Report:
    """See `Classifier.evaluate`."""
    if images is None and labels is None:
        return leave_one_out(fitted)
    (found, truths), state = gather_images(images, labels, testing=True), fitted.state
    for label in dict.fromkeys(truths):
        state.index(label)
    found = in_regions(state.settings.regions, found)
    names = {box: name for name, box in state.settings.regions.items()}
    regions = [names.get(image.box) if isinstance(image, Region) else None for image in found]

    def describe(i: int, picture: bool) -> tuple[str, None, bytes | None]:
        shown = preprocess.thumbnail(fitted.picture_of(found[i])) if picture else None
        if isinstance(image := found[i], Region) and regions[i]:
            return f"{source_name(image.image)}#{regions[i]}", None, shown
        return source_name(image), None, shown

    return on_test_set(fitted, fitted.encode(found, progress), truths, describe, regions)


def evaluate_rows(fitted: Fitted, rows: Array, labels: Labels) -> Report:
    """See `Classifier.evaluate_embeddings`."""
    truths = labels_for(labels, len(rows))
    return on_test_set(fitted, rows, truths, lambda i, _: (f"<vector {i}>", None, None))
