"""What Check tells a reader to do, from a leave-one-out report's figures."""

from collections import Counter
from typing import NamedTuple

from fewclip.runtime import Classifier, Report

ENOUGH_PHOTOS = 4  # distinct ones, below which the runtime says that a class needs photos


class Need(NamedTuple):
    label: str
    reason: str
    photos: int  # how many to add


def _need(report: Report, label: str, taught: int) -> Need:
    distinct = report.distinct[label]
    rival = next((answer for truth, answer, _ in report.main_confusions if truth == label), None)
    if rival is None:
        reason = {0: "it has no photos", 1: "it has only 1 photo"}.get(taught, f"it has only {taught} photos")
        if distinct < taught:
            reason = f"its {taught} photos are so alike that they count as {distinct}"
        return Need(label, reason, ENOUGH_PHOTOS - distinct)
    count, right = report.classes[label].count, report.confusions[label].get(label, 0)
    # A rule of thumb: accuracy grows about evenly with each doubling, and half as many again starts to show.
    more = max(ENOUGH_PHOTOS, distinct // 2)
    return Need(label, f"it gets {right} of {count} right, and is most often taken for “{rival}”", more)


def advise(classifier: Classifier, waiting: list[str]) -> dict[str, object]:
    """The values of check.html. `waiting` are the classes that the classifier does not hold yet."""
    report, taught = classifier.evaluate(), Counter(example.label for example in classifier.examples)
    tested = [label for label, figures in report.classes.items() if figures.count]
    untested = [label for label in [*classifier.labels, *waiting] if label not in tested]
    suspects = {mistake.id for mistake in report.mislabelled}
    return {
        "report": report,
        "suspects": suspects,
        "doubtful": [*report.mislabelled, *(m for m in report.mistakes if m.id not in suspects)],
        "needs": [_need(report, label, taught[label]) for label in report.needs_photos]
        + [Need(label, "it has no photos", ENOUGH_PHOTOS) for label in waiting],
        "tested": tested,
        "untested": untested,
        "testable": len(classifier.labels) > 1 and any(count > 1 for count in report.distinct.values()),
    }
