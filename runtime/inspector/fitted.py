"""A state with its indexes and its threshold. Being immutable, it can answer while its successor is built."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fewclip.adapters.inspection.calibration import Calibration, hold_out, photos_needed
from fewclip.adapters.inspection.scales import View, unit
from fewclip.adapters.inspection.scorer import Finding, Scorer
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.encoder.patch_grid import each_frame
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.image import ImageLike
from fewclip.runtime.inspector import heatmaps
from fewclip.runtime.inspector.inspection import FAIL, PASS, Inspection, RegionResult
from fewclip.runtime.inspector.reader import Frame
from fewclip.runtime.inspector.state import State
from fewclip.runtime.taught import BaseFitted
from fewclip.runtime.views.pose import corners_of

#: The least cosine of a defect's look with a taught kind's, below which it is of a new kind.
#: Patches that are not centred have more in common, and need the second.
_LEAST_LIKENESS = 0.58, 0.68


class Fitted(BaseFitted[State]):
    """The good photos are held out now, unless the state has that already. The indexes wait for first use."""

    def __init__(self, towers: Towers, state: State) -> None:
        self.reader = state.reader(towers)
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
    def untaught(self) -> Scorer:
        """It knows the good photos alone."""
        return Scorer(self.calibration, self.reader.side, self.towers.threads)

    @cached_property
    def scorer(self) -> Scorer:
        return self.untaught.knowing(self.state.defects.values())

    @cached_property
    def threshold(self) -> float:
        return self.state.settings.threshold or self.calibration.threshold(self.state.settings.reject)

    @property
    def weakness(self) -> str | None:
        """Why the threshold may not hold the rate, if there are too few photos for it."""
        reject, count = self.state.settings.reject, len(self.calibration.counted)
        if count >= photos_needed(reject) or self.state.settings.threshold:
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
        looks: dict[str, list[Array]] = {}
        for example in self.state.examples:
            if defect := self.state.defects.get(example.id):
                looks.setdefault(example.label, []).append(defect.look)
        return list(looks), unit(np.array([np.sum(own, axis=0) for own in looks.values()]))

    @property
    def least_likeness(self) -> float:
        return _LEAST_LIKENESS[not self.reader.rules.centring]

    def _name(self, region: int, finding: Finding) -> str | None:
        if finding.score <= self.threshold or not self.state.defects:
            return None
        likeness = self.named[1] @ self.scorer.look(region, finding)
        return self.named[0][int(likeness.argmax())] if likeness.max() >= self.least_likeness else None

    def judge(self, frame: Frame, views: Sequence[View]) -> Inspection:
        """A frame that holds no whole part scores at least twice the threshold."""
        settings, threshold, canvas = self.state.settings, self.threshold, frame.canvas
        findings, least = (
            list(map(self.scorer.find, range(len(views)), views)),
            2.0 * threshold * bool(frame.reason),
        )
        results, spots = [], []
        for region, box in enumerate(settings.boxes):
            score = findings[region].score if findings else least
            name = None if frame.reason else self._name(region, findings[region])
            corners = canvas.corners(box) if canvas else corners_of(box)
            results.append(RegionResult(FAIL if score > threshold else PASS, score, name, corners))
            spots += (
                heatmaps.boxes_of(findings[region].heat, box, threshold)
                if findings and score > threshold
                else []
            )
        boxes = [box for _, box in sorted(spots, reverse=True)[: heatmaps.MAX_BOXES]]
        heat = (
            heatmaps.joined([f.heat for f in findings], settings.boxes)
            if findings
            else np.zeros((1, 1), np.float32)
        )
        worst = max(results, key=lambda result: result.score)
        return Inspection(
            verdict=FAIL if frame.reason else worst.verdict,
            score=max(worst.score, least),
            threshold=threshold,
            heatmap=heatmaps.in_frame(heat, canvas) if canvas else heat,
            boxes=tuple(heatmaps.around(canvas.corners(box)) if canvas else box for box in boxes),
            defect=worst.defect,
            regions=dict(zip(settings.regions, results, strict=False)),
            pose=canvas.pose if canvas else None,
            reason=frame.reason,
            version=self.state.version,
            range=self.state.levels,
        )

    def inspect(self, image: ImageLike) -> Inspection | FewclipError:
        """A bad image gives its error; a bad device raises."""
        try:
            frame = self.reader.open(image)
        except FewclipError as error:
            return FewclipError(error.problem, error.remedy)  # anew, as the traceback holds the decoded image
        return self.judge(frame, self.reader.views(frame))

    def stream(self, images: Iterable[ImageLike]) -> Iterator[Inspection | FewclipError]:
        """Lazily and in order."""
        _ = self.scorer  # raises now if there is no good photo
        return each_frame(self.towers, self.inspect, images)
