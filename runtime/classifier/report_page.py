"""A report as one HTML page that needs no other file, no script and no network."""

from pathlib import Path

from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.folder_store import write_file
from fewclip.runtime.classifier.evaluation import MAX_PICTURES
from fewclip.runtime.html_templates import templates_in
from fewclip.runtime.results import Report

_MATRIX_CLASSES = 40  # more would be unreadable, and the page would grow with their square


def _matrix_labels(report: Report) -> list[str]:
    """The classes of the most frequent confusions, as many as fit, in the report's order."""
    confused = [label for truth, answer, _ in report.main_confusions for label in (truth, answer)]
    shown = set(list(dict.fromkeys([*confused, *report.classes]))[:_MATRIX_CLASSES])
    return [label for label in report.classes if label in shown]


def write_report(report: Report, path: Path) -> None:
    """Replace `path`, whole or not at all."""
    if not path.name:
        raise FewclipError(f"{path} is a folder", "give the report a file name, such as report.html")
    templates = templates_in(Path(__file__).parent)
    doubted, wrong = ({(m.source, m.id) for m in each} for each in (report.mislabelled, report.mistakes))
    page = templates.get_template("report_page.html").render(
        report=report,
        matrix=_matrix_labels(report),
        mistakes=report.mistakes[:MAX_PICTURES],
        doubted=doubted,
        also_doubted=[m for m in report.mislabelled if (m.source, m.id) not in wrong],
    )
    write_file(path, page.encode("utf-8", "backslashreplace"))
