"""A report or an explanation, as text or as JSON."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewclip.cli.terminal import note, show, show_table

if TYPE_CHECKING:
    from fewclip.runtime import Classifier, Explanation, Report

_SHOWN = 10


def note_saved(path: Path, classifier: "Classifier") -> None:
    """What a bundle holds, now that it has been written."""
    classes, examples = len(classifier.labels), len(classifier.examples)
    note(
        f"saved {path}: {classes} class{'es' * (classes != 1)}, {examples} example{'s' * (examples != 1)}, "
        f"adapter {classifier.adapter}"
    )


def as_data(result: "Report | Explanation") -> dict[str, Any]:
    """Plain values for JSON, without pictures and vectors."""
    left_out = ("thumbnail", "vector", "resemblance")
    return asdict(result, dict_factory=lambda items: {k: v for k, v in items if k not in left_out})


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def _section(
    title: str, header: tuple[str, ...], rows: list[tuple[object, ...]], most: int | None = _SHOWN
) -> None:
    if rows:
        show()
        show(title + (f" (the first {most} of {len(rows)})" if most and len(rows) > most else ""))
        show_table(header, rows[:most])


def show_report(report: "Report") -> None:
    if report.accuracy is None:
        show(f"no accuracy: {report.reason}")
    else:
        how = "examples, each left out in turn" if report.leave_one_out else "images"
        show(f"accuracy {report.accuracy:.1%} on {report.count} {how}")
        show(
            f"calibration error {report.calibration_error:.3f} "
            "(the mean gap between stated confidence and the share of right answers; 0 is best)"
        )
        if report.unknown_rate:
            show(f"called unknown {report.unknown_rate:.1%}")
        if report.reason:
            show(report.reason)
    figures = [(label, c.count, _share(c.recall), _share(c.precision)) for label, c in report.classes.items()]
    _section("By class", ("class", "images", "recall", "precision"), [*figures], None)
    _section("Confusions", ("class", "taken for", "times"), [*report.main_confusions])
    doubtful = [
        (m.source, m.id or "-", m.label, m.predicted, _share(m.confidence)) for m in report.mislabelled
    ]
    _section("Possibly mislabelled", ("photo", "id", "label", "looks like", "confidence"), [*doubtful])
    if report.needs_photos:
        show()
        show(f"More photos would help: {', '.join(report.needs_photos)}")


def show_explanation(explanation: "Explanation") -> None:
    answer = explanation.prediction
    verdict = "unknown; nearest is " * answer.unknown
    show(
        f"{verdict}{answer.label} ({answer.confidence:.1%}), "
        f"novelty {answer.novelty:.2f}, by {explanation.adapter}"
    )
    _section(
        "What the names and the photos add to each logit",
        ("class", "probability", "names", "photos"),
        [
            (c.label, _share(c.probability), f"{c.names:+.2f}", f"{c.photos:+.2f}")
            for c in explanation.contributions
        ],
    )
    _section(
        "Nearest examples",
        ("class", "similarity", "id", "photo"),
        [
            (n.example.label, f"{n.similarity:.3f}", n.example.id, n.example.source)
            for n in explanation.neighbours
        ],
    )
    _section(
        "DeFo's queries",
        ("adds", "nearest words", "class", "best example"),
        [
            (
                f"{q.contribution:+.2f}",
                " ".join(q.words) or "-",
                q.label or "-",
                q.best_examples[0].example.source,
            )
            for q in explanation.queries
        ],
    )
