"""A fitted model's arithmetic as ONNX nodes: features in, probabilities and novelty out.

A head adds its own scores. Each method here follows the code in `fewclip.adapters` that it is named after.
"""

from functools import cached_property

import numpy as np

from fewclip.adapters.gaussian_process import kernel
from fewclip.adapters.gaussian_process.regression import Regression, Voter
from fewclip.adapters.model import Model
from fewclip.adapters.trust import novelty
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.export.graph import Graph, Operand


class HeadGraph(Graph):
    """`vectors` and `pooled` name the tower's outputs. A model of vectors alone does not read `pooled`."""

    def __init__(self, model: Model, vectors: str, pooled: str | None, opset: int) -> None:
        super().__init__("head/", opset)
        if pooled is None:
            model = model.for_rows(model.task.vectors[:0])
        self.task, self.vectors, self.pooled, self.fitted = model.task, vectors, pooled, model
        self._widest = "", 0  # the kernel against the most landmarks so far, and their number
        if (scores := model.head.frozen(self)) is None:
            raise FewclipError(
                f"the adapter {model.adapter} cannot be frozen",
                "fit with the adapter auto, mater, linear-probe or defo",
            )
        self.output("probabilities", self.probabilities(scores), ["batch", self.task.classes])
        self.output("novelty", self.op("Reshape", self.novelty(), [-1]), ["batch"])

    def linear(self, weights: Array, bias: Operand = 0.0) -> str:
        return self.op("Add", self.op("MatMul", self.vectors, weights.T), bias)

    def reduce(self, kind: str, x: str, among: Array | None = None) -> str:
        """Over the columns that `among` marks, to one column."""
        if among is not None and not among.all():
            x = self.op("Gather", x, np.flatnonzero(among), axis=1)
        if self.opset >= 18:  # traced towers; from this version the axes are an input
            return self.op(f"Reduce{kind}", x, [1])
        return self.op(f"Reduce{kind}", x, axes=[1])

    def squared_distances(self, x: str, points: Array) -> str:
        lengths = self.op("Add", self.reduce("SumSquare", x), (points**2).sum(axis=1))
        return self.op("Add", self.op("MatMul", x, -2 * points.T), lengths)

    def probabilities(self, scores: str) -> str:
        calibration = self.fitted.calibration
        centred = self.op("Sub", scores, self.reduce("Mean", scores))
        variances = self.reduce("Mean", self.op("Mul", centred, centred))
        spread = self.op(
            "Sqrt", self.op("Add", self.op("Mul", variances, calibration.share), calibration.floor)
        )
        return self.op("Softmax", self.op("Div", self.op("Mul", centred, calibration.sharpness), spread))

    @property
    def regression(self) -> Regression:
        assert self.fitted.regression is not None
        return self.fitted.regression

    @cached_property
    def whitened(self) -> str:
        rows, metric = self.vectors, self.regression.metric
        if self.pooled and self.task.pooled:
            rows = self.op("Concat", rows, self.pooled, axis=1)
        return self.op("Mul", self.op("Sub", rows, metric.centre), metric.stretch)

    def kernel(self, landmarks: kernel.Landmarks) -> str:
        """The first landmarks of a voter with guesses are the regression's own, so one kernel serves both."""
        kernels, count = self._widest
        if len(landmarks) <= count:
            return self.op("Slice", kernels, [0], [len(landmarks)], [1])
        squares = self.squared_distances(self.whitened, np.concatenate(landmarks.blocks))
        self._widest = self.op("Exp", self.op("Mul", squares, -kernel.DECAY)), len(landmarks)
        return self._widest[0]

    def votes(self, voter: Voter) -> str:
        return self.op("Add", self.op("MatMul", self.kernel(voter.landmarks), voter.weights), voter.prior)

    @cached_property
    def strangeness(self) -> str:
        voter, trust = self.regression.voter, self.fitted.novelty
        coordinates = self.op("MatMul", self.kernel(voter.landmarks), voter.landmarks.whitener.T)
        explained = self.op("Min", self.reduce("SumSquare", coordinates), 1.0)
        share = self.op("Max", self.op("Div", explained, 1 + kernel.NOISE), kernel.LEAST_EXPLAINED)
        distance = self.op("Log", self.op("Neg", self.op("Log", share)))
        support = self.op("Mul", self.reduce("Max", self.votes(voter)), trust.vote)
        return self.op("Sub", distance, self.op("Add", support, trust.usual))

    def novelty(self) -> str:
        fit, candidates = self.fitted.novelty, []
        logits = self.linear(fit.text)

        def best_other() -> str:
            return self.reduce("Max", self.linear(fit.others, -fit.handicaps))

        if fit.regression is not None:
            shared = self.op("Mul", self.reduce("Mean", logits), novelty.SHARED)
            support = self.op("Sub", self.reduce("Max", logits), self.op("Add", shared, fit.usual_name))
            seen = self.op("Sub", self.strangeness, self.op("Mul", support, fit.name_weight))
            if fit.lead is not None:
                past = self.op("Sub", best_other(), self.op("Add", self.reduce("Max", logits), fit.lead))
                disowned = self.op("Mul", self.op("Relu", past), novelty.DISOWNED)
                seen = self.op("Add", seen, disowned)
            candidates.append(seen)
        if fit.by_name.any():
            names = (self.reduce(kind, logits, fit.by_name) for kind in ("Max", "Mean"))
            terms = self.op("Concat", best_other(), self.linear(fit.typical[None]), *names, axis=1)
            prompt, name = novelty.CLEAR_PROMPT, novelty.CLEAR_NAME
            lead = self.op("MatMul", terms, np.array([[1 + prompt], [-prompt], [name - 1], [-name]]))
            margin = self.op("Mul", self.op("Sub", lead, novelty.LEAD), novelty.MARGIN)
            candidates.append(self.op("Add", margin, fit.edge))
        return self.op("Min", *candidates or [self.linear(np.zeros_like(fit.text[:1]))])
