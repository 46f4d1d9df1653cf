"""What Understand shows: an answer's cause, the parts that resemble an example, and the research plots."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fewclip.runtime import Classifier, Explanation

COLOURS = ("#2563eb", "#ea580c", "#059669", "#c026d3", "#ca8a04", "#0891b2", "#e11d48", "#7c3aed", "#65a30d")
_PLOTTED_CLASSES = 5
_MINOR = 0.25  # a part with less than this share of the lead is not named as a cause
_THICKEST_VEIL = 0.8


def cause(explanation: Explanation) -> str | None:
    """What puts the answer ahead of the runner-up: "names", "photos" or "both". None if nothing does."""
    if len(explanation.contributions) < 2:
        return None
    first, second = explanation.contributions[:2]
    names, photos = first.names - second.names, first.photos - second.photos
    if (lead := names + photos) <= 0:
        return None
    return "photos" if names < _MINOR * lead else "names" if photos < _MINOR * lead else "both"


def shades(explanation: Explanation) -> list[list[float]] | None:
    """How much to veil each patch: not at all for the quarter that resembles the nearest example most."""
    if explanation.resemblance is None:
        return None
    low, high = np.quantile(explanation.resemblance, [0.05, 0.75])
    # The floor keeps a photo that is alike all over from showing its rounding noise as a pattern.
    unlike = (high - explanation.resemblance) / max(high - low, 0.05)
    return (_THICKEST_VEIL * unlike.clip(0, 1)).astype(float).round(2).tolist()  # type: ignore[no-any-return]


def _fitted_to_plot(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Centred on 0 and at most 1 from it, with one scale for both axes."""
    xs, ys = zip(*points, strict=True)
    reach = max(max(xs) - min(xs), max(ys) - min(ys), 1e-6) / 2
    middle = (max(xs) + min(xs)) / 2, (max(ys) + min(ys)) / 2
    return [((x - middle[0]) / reach, (y - middle[1]) / reach) for x, y in points]


def gap_plots(classifier: Classifier, explanation: Explanation, colours: dict[str, str]) -> dict[str, Any]:
    """The likeliest classes before and after MATeR's map, each in a colour that no other there has."""
    legend: dict[str, str] = {}
    for part in explanation.contributions[:_PLOTTED_CLASSES]:
        legend[part.label] = next(c for c in (colours[part.label], *COLOURS) if c not in legend.values())
    points = [p for p in classifier.tangent_map(explanation.vector) if p.label is None or p.label in legend]
    sides = {"Before the map": [p.before for p in points], "After the map": [p.after for p in points]}
    plots = {title: list(zip(points, _fitted_to_plot(at), strict=True)) for title, at in sides.items() if at}
    return {"legend": legend, "plots": plots}
