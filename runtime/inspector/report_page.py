"""An inspection report as one HTML page that needs no other file, no script and no network."""

from pathlib import Path

from fewclip.runtime.html_templates import templates_in
from fewclip.runtime.inspector.evaluation import MAX_PICTURES
from fewclip.runtime.inspector.results import InspectionReport

_WIDTH, _HEIGHT = 400, 260  # of a chart


def _steps(report: InspectionReport, top: float, column: int) -> str:
    """The SVG path of one of the curve's rates against the threshold, from `top` down to 0."""
    path = f"M{_WIDTH} {_HEIGHT}"
    for point in report.curve:
        if (rate := point[column]) is None:
            return ""
        move = f"M{_WIDTH} " if point[0] >= top else "V"  # what lies beyond the chart is not drawn
        path += f"{move}{_HEIGHT * (1 - rate):.1f}H{_WIDTH * min(point[0] / top, 1):.1f}"
    return path


def render(report: InspectionReport) -> str:
    templates = templates_in(Path(__file__).parent)
    top = 2.5 * report.threshold
    return templates.get_template("report_page.html").render(
        report=report,
        width=_WIDTH,
        height=_HEIGHT,
        top=top,
        false_rejects=_steps(report, top, 1),
        caught=_steps(report, top, 2),
        most=MAX_PICTURES,
    )
