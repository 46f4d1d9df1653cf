"""A fitted model's arithmetic as ONNX nodes: features in, probabilities and novelty out.

Each method follows the code in `fewclip.adapters` that it is named after.
"""

from functools import cached_property

import numpy as np

from fewclip.adapters.gaussian_process import kernel
from fewclip.adapters.gaussian_process.regression import Regression, Voter
from fewclip.adapters.heads import auto, mater
from fewclip.adapters.heads.head import LinearHead
from fewclip.adapters.model import Model
from fewclip.adapters.sphere import log_map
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
        self.taught = self.task.counts > 0
        head = model.head
        if isinstance(head, LinearHead):
            scores = self.linear(*head.frozen())
        elif isinstance(head, mater.Mater):
            scores = self.mater(head)
        elif isinstance(head, auto.Auto):
            scores = self.auto(head)
        else:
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

    def distances(self, x: str, points: Array) -> str:
        return self.op("Sqrt", self.op("Max", self.squared_distances(x, points), mater.FLOOR**2))

    def neutral(self, x: str, known: Array) -> str:
        if not known.any():
            return self.op("Mul", x, 0.0)
        return self.op("Where", known, x, self.reduce("Mean", x, known))

    def mater(self, head: mater.Mater) -> str:
        """Every distance is taken, however many examples there are."""
        task, reduction = self.task, head.options.reduction
        cosines = self.linear(head.centre[None])
        angles = self.op("Acos", self.op("Clip", cosines, -1 + 1e-6, 1 - 1e-6))
        normal = self.op("Sub", self.vectors, self.op("Mul", cosines, head.centre))
        tangents = self.op("Mul", normal, self.op("Div", angles, self.op("Sin", angles)))
        affinity = self.op("Div", head.options.alpha, self.distances(tangents, head.text))
        names = self.op("Softmax", self.neutral(affinity, task.named))
        if head.support is None:
            return names
        distances = self.distances(tangents, log_map(head.centre, task.vectors[np.concatenate(task.members)]))
        nearness = self.op("Neg" if reduction == "negative-min" else "Reciprocal", distances)
        classes = self.multi("Split", int(self.taught.sum()), nearness, task.counts[self.taught], axis=1)
        kind = "Mean" if reduction == "inverse-mean" else "Max"
        affinity = self.op("Concat", *(self.reduce(kind, c) for c in classes), axis=1)
        affinity = self.op("Gather", affinity, np.cumsum(self.taught) - 1, axis=1)
        return self.op("Add", names, self.op("Softmax", self.neutral(affinity, self.taught)))

    def kernel(self, fit: Regression, landmarks: kernel.Landmarks) -> str:
        rows = self.vectors
        if self.pooled and self.task.pooled:
            rows = self.op("Concat", rows, self.pooled, axis=1)
        whitened = self.op("Mul", self.op("Sub", rows, fit.metric.centre), fit.metric.stretch)
        squares = self.squared_distances(whitened, np.concatenate(landmarks.blocks))
        return self.op("Exp", self.op("Mul", squares, -kernel.DECAY))

    def votes(self, voter: Voter, kernels: str) -> str:
        """The first landmarks of a voter with guesses are the regression's own, so it serves for both."""
        if len(voter.landmarks) < len(self.widest.landmarks):
            kernels = self.first(kernels, len(voter.landmarks))
        return self.op("Add", self.op("MatMul", kernels, voter.weights), voter.prior)

    def first(self, x: str, columns: int) -> str:
        return self.op("Slice", x, [0], [columns], [1])

    @cached_property
    def widest(self) -> Voter:
        head, fit = self.fitted.head, self.fitted.regression
        assert fit is not None
        return head.voter if isinstance(head, auto.Auto) else fit.voter

    @cached_property
    def evidence(self) -> tuple[str, str]:
        """The kernel against the widest voter's landmarks, and the photos' part of the novelty."""
        fit, trust = self.fitted.regression, self.fitted.novelty
        assert fit is not None
        kernels, landmarks = self.kernel(fit, self.widest.landmarks), fit.voter.landmarks
        coordinates = self.op("MatMul", self.first(kernels, len(landmarks)), landmarks.whitener.T)
        explained = self.op("Min", self.reduce("SumSquare", coordinates), 1.0)
        share = self.op("Max", self.op("Div", explained, 1 + kernel.NOISE), kernel.LEAST_EXPLAINED)
        distance = self.op("Log", self.op("Neg", self.op("Log", share)))
        support = self.op("Mul", self.reduce("Max", self.votes(fit.voter, kernels)), trust.vote)
        return kernels, self.op("Sub", distance, self.op("Add", support, trust.usual))

    def auto(self, head: auto.Auto) -> str:
        kernels, strangeness = self.evidence
        votes = self.votes(head.voter, kernels)
        if not self.taught.all():
            bonus = self.op("Mul", self.op("Sub", strangeness, auto.STRANGER_EDGE), auto.STRANGER_VOTE)
            stranger = self.op("Add", self.reduce("Max", votes, self.taught), bonus)
            votes = self.op("Where", self.taught, votes, stranger)
        return self.op("Add", self.linear(head.text, head.bias), self.op("Mul", votes, head.weight))

    def novelty(self) -> str:
        fit, candidates = self.fitted.novelty, []
        logits = self.linear(fit.text)

        def lead_past(lead: float, among: Array | None = None) -> str:
            others = self.reduce("Max", self.linear(fit.others, -fit.handicaps - lead))
            return self.op("Sub", others, self.reduce("Max", logits, among))

        if fit.regression is not None:
            shared = self.op("Mul", self.reduce("Mean", logits), novelty.SHARED)
            support = self.op("Sub", self.reduce("Max", logits), self.op("Add", shared, fit.usual_name))
            seen = self.op("Sub", self.evidence[1], self.op("Mul", support, fit.name_weight))
            if fit.lead is not None:
                disowned = self.op("Mul", self.op("Relu", lead_past(fit.lead)), novelty.DISOWNED)
                seen = self.op("Add", seen, disowned)
            candidates.append(seen)
        if fit.by_name.any():
            margin = self.op("Mul", lead_past(novelty.LEAD, fit.by_name), novelty.MARGIN)
            candidates.append(self.op("Add", margin, fit.edge))
        return self.op("Min", *candidates or [self.linear(np.zeros_like(fit.text[:1]))])
