"""A classifier's answer, and how it follows from rows of features."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any

import numpy as np
from PIL import Image

from fewclip.base.arrays import Array
from fewclip.runtime.answers import Answer
from fewclip.runtime.classifier.state import State
from fewclip.runtime.images.image import ImageLike, open_image
from fewclip.runtime.views.regions import GREEN, GREY, WHOLE_FRAME, Box, Mark, class_colour, draw_boxes

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Prediction(Answer):
    """The answer for one image, or for one of its regions. See `of_regions` for an image that has some."""

    COLUMNS = ("label", "confidence", "unknown", "novelty")

    label: str  # the best class, even when `unknown`
    confidence: float
    scores: dict[str, float]  # each label's probability, best first
    unknown: bool
    novelty: float
    box: Box | None = field(default=None, repr=False, compare=False)  # where it looked, if not everywhere
    regions: dict[str, "Prediction"] = field(default_factory=dict, repr=False)
    #: How many regions each class has. Under `reject`, unknown ones count as "unknown" and as no class.
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def outcome(self) -> str:
        return UNKNOWN if self.unknown else self.label

    @property
    def needs_attention(self) -> bool:
        return self.unknown

    def _own_keys(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.COLUMNS}

    def as_json(self) -> dict[str, Any]:
        regions = {name: Prediction._own_keys(region) for name, region in self.regions.items()}
        more = {"counts": dict(self.counts), "regions": regions} if regions else {}
        return {**self._own_keys(), **more, "version": self.version}

    def as_row(self) -> dict[str, object]:
        """With a cell for each region."""
        return self._own_keys() | {region_column(name): part.outcome for name, part in self.regions.items()}

    def as_text(self) -> list[str]:
        if len(self.regions) < 2:
            return [self.label, f"{self.confidence:.1%}", *[UNKNOWN] * self.unknown]
        names: dict[str, list[str]] = {outcome: [] for outcome in self.counts}
        for name, part in self.regions.items():
            names[part.outcome].append(name)
        return [f"{len(own)} {outcome} ({', '.join(own)})" for outcome, own in names.items() if own]

    def draw(self, image: ImageLike, longest: int = 1024) -> Image.Image:
        (picture := open_image(image, self.range, (longest, longest))).thumbnail((longest, longest))
        colours = {outcome: class_colour(i) for i, outcome in enumerate(self.counts)} | {UNKNOWN: GREY}
        text = UNKNOWN if self.unknown else f"{self.label} {self.confidence:.0%}"
        marks = [
            Mark(part.box or WHOLE_FRAME, f"{name}: {part.outcome}", colours[part.outcome])
            for name, part in self.regions.items()
        ]
        return draw_boxes(
            picture, marks or [Mark(self.box or WHOLE_FRAME, text, GREY if self.unknown else GREEN)]
        )


def region_column(name: str) -> str:
    """The heading of a region's outcome in a table."""
    return f"region {name}"


def of_regions(regions: dict[str, Prediction], outcomes: Sequence[str]) -> Prediction:
    """A frame's answer: that of its least sure region, an unknown one first, with all regions beside it."""
    least_sure = min(regions.values(), key=lambda part: (not part.unknown, part.confidence))
    counts = Counter(part.outcome for part in regions.values())
    return replace(least_sure, regions=regions, counts={outcome: counts[outcome] for outcome in outcomes})


def predictions_of(state: State, rows: Array, boxes: Sequence[Box] = ()) -> list[Prediction]:
    """A prediction for each of (n, d) or (n, D) rows, which may be of one frame's `boxes`."""
    model, labels, predictions = state.model.for_rows(rows), state.labels, []
    threshold, places = state.threshold_of(model), boxes or repeat(state.settings.crop)
    for (row, novelty), box in zip(model.answers(rows), places, strict=False):
        order = np.argsort(-row, kind="stable")
        scores = dict(zip((labels[i] for i in order.tolist()), row[order].tolist(), strict=True))
        label = labels[order[0]]
        found = label, scores[label], scores, novelty > threshold, novelty, box
        predictions.append(Prediction(*found, version=state.version, range=state.levels))
    return predictions


def answer_for(state: State, rows: Array) -> Prediction:
    """For one frame, from a row for each region, or its only row."""
    regions = state.settings.regions
    predictions = predictions_of(state, rows, list(regions.values()))
    if not regions:
        return predictions[0]
    outcomes = [*state.labels, *[UNKNOWN] * bool(state.settings.reject)]
    return of_regions(dict(zip(regions, predictions, strict=True)), outcomes)
