"""A state with its indexes and its threshold. Being immutable, it can answer while its successor is built."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from fewclip.adapters.inspection.calibration import Calibration, hold_out, photos_needed
from fewclip.adapters.inspection.scales import View
from fewclip.adapters.inspection.scoring import Finding, Scorer, mean_looks
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.image import ImageLike
from fewclip.runtime.inspector import heatmaps
from fewclip.runtime.inspector.inspection import FAIL, PASS, Inspection, RegionResult
from fewclip.runtime.inspector.reader import Reader
from fewclip.runtime.inspector.state import State
from fewclip.runtime.model import BaseFitted


class Fitted(BaseFitted[State]):
    """The good photos are held out now, unless the state has that already. The indexes wait for first use."""

    def __init__(self, towers: Towers, state: State) -> None:
        self.reader = Reader(towers, state.settings, state.levels)
        if state.memory and state.held_out is None:
            state = replace(state, held_out=hold_out(state.memory, self.reader.side))
        super().__init__(towers, state)

    def followed_by(self, whole: Towers, state: State) -> "Fitted":
        later, old = Fitted(whole, state), self.state
        if (
            state.memory
            and (state.memory is not old.memory or state.settings != old.settings)
            and later.weakness
        ):
            warn(later.weakness, setting="reject")
        return later

    @cached_property
    def calibration(self) -> Calibration:
        """Raises if there is no good photo."""
        if self.state.memory is None or self.state.held_out is None:
            raise FewclipError("the inspector has no good photos", "fit it on some, or add one as 'good'")
        return Calibration(self.state.memory, self.state.held_out)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.calibration, self.reader.side, self.towers.threads)

    @cached_property
    def threshold(self) -> float:
        return self.calibration.threshold(self.state.settings.reject)

    @property
    def weakness(self) -> str | None:
        """Why the threshold may not hold the rate, if there are too few photos for it."""
        reject, count = self.state.settings.reject, len(self.calibration.counted)
        if count >= photos_needed(reject):
            return None
        given = f"{count} among its {len(self.state.good)}" if count < len(self.state.good) else count
        worth = "an estimate" if count > 1 else "a rough guess"
        return (
            f"too few good photos for reject={reject:g}: it needs {photos_needed(reject)} distinct ones "
            f"and has {given}, so the threshold is {worth}; add photos"
        )

    @cached_property
    def named(self) -> tuple[list[str], Array]:
        """The name of each kind of defect that was taught, and its look."""
        defects = [example for example in self.state.examples if example.id in self.state.looks]
        return mean_looks(np.array([self.state.looks[e.id] for e in defects]), [e.label for e in defects])

    def findings(self, views: Iterable[View]) -> list[Finding]:
        return [self.scorer.find(region, view) for region, view in enumerate(views)]

    def _region_result(self, region: int, finding: Finding) -> RegionResult:
        if finding.score <= self.threshold:
            return RegionResult(PASS, finding.score, None)
        if not self.state.looks:
            return RegionResult(FAIL, finding.score, None)
        names, looks = self.named
        return RegionResult(
            FAIL, finding.score, names[int((looks @ self.scorer.look(region, finding)).argmax())]
        )

    def judge(self, views: Iterable[View]) -> Inspection:
        """The answer for a view of each region."""
        findings, settings = self.findings(views), self.state.settings
        results = [self._region_result(region, finding) for region, finding in enumerate(findings)]
        spots = [
            spot
            for finding, result, box in zip(findings, results, settings.boxes, strict=True)
            if result.verdict == FAIL
            for spot in heatmaps.boxes_of(finding.heat, box, self.threshold)
        ]
        worst = max(results, key=lambda result: result.score)
        return Inspection(
            verdict=worst.verdict,
            score=worst.score,
            threshold=self.threshold,
            heatmap=heatmaps.joined([finding.heat for finding in findings], settings.boxes),
            boxes=tuple(box for _, box in sorted(spots, reverse=True)[: heatmaps.MAX_BOXES]),
            defect=worst.defect,
            regions=dict(zip(settings.regions, results, strict=False)),
            version=self.state.version,
            range=self.state.levels,
        )

    def inspect(self, image: ImageLike) -> Inspection | FewclipError:
        """A bad image gives its error; a bad device raises."""
        frame = self.reader.open(image)
        return frame if isinstance(frame, FewclipError) else self.judge(self.reader.views(frame.pixels))

    def stream(self, images: Iterable[ImageLike]) -> Iterator[Inspection | FewclipError]:
        """Lazily and in order."""
        _ = self.scorer  # raises now if there is no good photo
        return self.reader.each(self.inspect, images)
