"""A classifier as one ONNX model: the frame's crop or regions, then the tower, then the head.

A head adds its own scores. Each method here follows the code in `fewclip.adapters` that it is named after.
"""

import math
from dataclasses import asdict, replace
from functools import cached_property

import numpy as np
import onnx

from fewclip.adapters.gaussian_process import kernel
from fewclip.adapters.gaussian_process.regression import Regression, Voter
from fewclip.adapters.trust import novelty
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.export.frozen.frame_graph import FrameInput, Size
from fewclip.export.frozen.frozen_graph import FrozenGraph
from fewclip.export.graph import Operand, Value
from fewclip.runtime.classifier.state import State
from fewclip.runtime.views.sweep import patch_weights


class ClassifierGraph(FrozenGraph):
    """It is the `Builder` that a head freezes into. A value has a row for each region of each frame."""

    def __init__(self, state: State, size: Size | None) -> None:
        super().__init__(state.towers, state.towers.graph)
        self.state, self.rules, model = state, self.manifest.image, state.model
        if not state.centred:
            self.rules = replace(self.rules, shortest_edge=None, squashed_to=None)
        self.learned = model if model.task.pooled else model.for_rows(model.task.vectors[:0])
        self._widest: tuple[Value, int] | None = None  # the kernel against the most landmarks so far
        outputs = self.run_tower(self.pictures(size))
        self.vectors, self.pooled = outputs("vectors"), outputs("pooled")
        if sweep := state.sweep:  # as `region_vectors`
            weights = np.hstack([patch_weights(tile) for tile in sweep.tiles(state.reading.boxes)])
            dim = state.towers.dim
            deepest = outputs("patches").op("Slice", [-dim], [2**31], [3]).unit()
            self.vectors = (weights @ deepest.reshape(-1, weights.shape[1], dim)).reshape(-1, dim).unit()
        if (scores := self.learned.head.frozen(self)) is None:
            raise FewclipError(
                f"the adapter {model.adapter} cannot be frozen",
                "fit with the adapter auto, mater, linear-probe or defo",
            )
        regions = [len(state.settings.regions)] if state.settings.regions else []
        shape = [*regions, len(state.labels)]
        self.output("probabilities", self.probabilities(scores).reshape(-1, *shape), ["batch", *shape])
        self.output("novelty", self.novelty().reshape(-1, *regions), ["batch", *regions])

    def pictures(self, size: Size | None) -> Value:
        """What the tower reads: for each frame in turn, its crop, its regions or its tiles."""
        reading, rules = self.state.reading, self.rules
        alone = any(node.op_type == "DynamicQuantizeLinear" for node in self.tower)  # one scale a batch
        if alone and len(reading.boxes) > 1:
            raise FewclipError(
                "with this encoder, a frozen region's answer would depend on the other regions",
                "export the model again with `fewclip export`, and move the bundle with `fit --encoder`",
            )
        frame = FrameInput(self, self.manifest.precision, size, 1 if alone else "batch")
        width, height = (reading.sweep or rules).width, (reading.sweep or rules).height
        if reading.sweep:
            pictures = [frame.picture(box, width, height) for box, _, _ in reading.sweep.tiles(reading.boxes)]
        else:
            pictures = [
                frame.picture(
                    box, width, height, rules.interpolation, centre=rules, takes_prepared=not reading.boxes
                )
                for box in reading.boxes or [reading.crop]
            ]
        if len(pictures) == 1:
            return pictures[0]
        return self.op("Concat", *pictures, axis=1).reshape(-1, height, width, 3)

    def linear(self, weights: Array, bias: Operand = 0.0) -> Value:
        return self.vectors @ weights.T + bias

    def reduce(self, kind: str, x: Value, among: Array | None = None) -> Value:
        """Over the columns that `among` marks, to one column."""
        if among is not None and not among.all():
            x = x.op("Gather", np.flatnonzero(among), axis=1)
        return x.reduce(kind, 1)

    def squared_distances(self, x: Value, points: Array) -> Value:
        lengths: Value = x.reduce("SumSquare", 1) + (points**2).sum(axis=1)
        return x @ (-2 * points.T) + lengths

    def probabilities(self, scores: Value) -> Value:
        calibration, centred = self.learned.calibration, scores - scores.reduce("Mean", 1)
        spread = ((centred * centred).reduce("Mean", 1) * calibration.share + calibration.floor).op("Sqrt")
        return (centred * calibration.sharpness / spread).op("Softmax")

    @property
    def regression(self) -> Regression:
        assert self.learned.regression is not None
        return self.learned.regression

    @cached_property
    def whitened(self) -> Value:
        rows = self.vectors.op("Concat", self.pooled, axis=1) if self.learned.task.pooled else self.vectors
        return (rows - self.regression.metric.centre) * self.regression.metric.stretch

    def kernel(self, landmarks: kernel.Landmarks) -> Value:
        """The first landmarks of a voter with guesses are the regression's own, so one kernel serves both."""
        if self._widest and len(landmarks) <= self._widest[1]:
            return self._widest[0].op("Slice", [0], [len(landmarks)], [1])
        squares = self.squared_distances(self.whitened, np.concatenate(landmarks.blocks))
        self._widest = (squares * -kernel.DECAY).op("Exp"), len(landmarks)
        return self._widest[0]

    def votes(self, voter: Voter) -> Value:
        return self.kernel(voter.landmarks) @ voter.weights + voter.prior

    @cached_property
    def strangeness(self) -> Value:
        voter, trust = self.regression.voter, self.learned.novelty
        explained = (self.kernel(voter.landmarks) @ voter.landmarks.whitener.T).reduce("SumSquare", 1)
        share = (explained.op("Min", 1.0) / (1 + kernel.NOISE)).op("Max", kernel.LEAST_EXPLAINED)
        distance = share.op("Log").op("Neg").op("Log")
        return distance - (self.votes(voter).reduce("Max", 1) * trust.vote + trust.usual)

    def novelty(self) -> Value:
        fit, candidates = self.learned.novelty, []
        logits, best_other = self.linear(fit.text), self.linear(fit.others, -fit.handicaps).reduce("Max", 1)
        if fit.regression is not None:
            best = logits.reduce("Max", 1)
            support = best - (logits.reduce("Mean", 1) * novelty.SHARED + fit.usual_name)
            seen = self.strangeness - support * fit.name_weight
            if fit.lead is not None:
                seen += (best_other - (best + fit.lead)).op("Relu") * novelty.DISOWNED
            candidates.append(seen)
        if fit.by_name.any():
            names = (self.reduce(kind, logits, fit.by_name) for kind in ("Max", "Mean"))
            terms = self.op("Concat", best_other, self.linear(fit.typical[None]), *names, axis=1)
            prompt, name = novelty.CLEAR_PROMPT, novelty.CLEAR_NAME
            lead = terms @ np.array([[1 + prompt], [-prompt], [name - 1], [-name]])
            candidates.append((lead - novelty.LEAD) * novelty.MARGIN + fit.edge)
        return self.op("Min", *candidates or [self.linear(np.zeros_like(fit.text[:1]))])


def frozen_classifier(state: State, size: Size | None = None) -> onnx.ModelProto:
    """See docs/freeze.md."""
    graph, settings = ClassifierGraph(state, size), state.settings
    resize = {key: value for key, value in asdict(graph.rules).items() if key not in ("mean", "std")}
    metadata = {
        "kind": "classifier",
        "labels": state.labels,
        "crop": settings.crop,
        "range": state.levels,
        "resize": None if settings.regions else resize,
        "reject": settings.reject,
        "threshold": threshold if math.isfinite(threshold := state.threshold_of(state.model)) else None,
        "adapter": settings.adapter,
    }
    return graph.finished(settings.regions, metadata)
