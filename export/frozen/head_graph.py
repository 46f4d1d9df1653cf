"""A fitted model's arithmetic as ONNX nodes: unit vectors in, probabilities and novelty out.

Each method follows the code in `fewclip.adapters` that it is named after.
"""

from functools import cached_property

import numpy as np

from fewclip.adapters.evidence import regression
from fewclip.adapters.heads import auto, mater
from fewclip.adapters.heads.head import LinearHead
from fewclip.adapters.model import Model
from fewclip.adapters.sphere import log_map
from fewclip.adapters.trust import novelty
from fewclip.base.arrays import Array
from fewclip.export.graphs.graph import Graph, Operand


class HeadGraph(Graph):
    def __init__(self, model: Model, vectors: str, pooled: str | None, opset: int) -> None:
        super().__init__("head/")
        self.task, self.vectors, self.fitted, self.opset = model.task, vectors, model, opset
        self.taught = self.task.counts > 0
        head = model.head
        if isinstance(head, LinearHead):
            scores = self.linear(*head.frozen())
        elif isinstance(head, mater.Mater):
            scores = self.mater(head)
        else:
            assert isinstance(head, auto.Auto)
            scores = self.auto(head)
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

    def stretched(self, fit: regression.Regression) -> str:
        return self.op("Mul", self.op("Sub", self.vectors, self.task.centre), fit.stretch)

    def kernel_votes(self, fit: regression.KernelRegression) -> tuple[str, str]:
        squares = self.squared_distances(self.stretched(fit), fit.points)
        kernel = self.op("Exp", self.op("Mul", squares, -regression.DECAY))
        return self.op("Add", self.op("MatMul", kernel, fit.weights), fit.prior), kernel

    @cached_property
    def evidence(self) -> tuple[str, str]:
        """The photos' votes, and their part of the novelty."""
        fit = self.fitted.novelty.regression
        if isinstance(fit, regression.KernelRegression):
            votes, kernel = self.kernel_votes(fit)
            explained = self.reduce("SumSquare", self.op("MatMul", kernel, fit.whitener.T))
            distance = self.op("Max", self.op("Sub", 1 + regression.NOISE, explained), regression.NOISE)
        else:
            assert fit is not None
            whitened = self.op("MatMul", self.stretched(fit), fit.whitener.T)
            squares = self.squared_distances(whitened, fit.means)
            nearest = self.reduce("Min", squares, self.taught)
            votes = self.op("Sub", 1.0, self.op("Div", self.op("Sub", squares, nearest), fit.gap))
            votes, distance = self.op("Where", self.taught, votes, 0.0), self.op("Max", nearest, 1e-6)
        support = self.op("Mul", self.reduce("Max", votes), novelty.VOTE)
        support = self.op("Add", support, self.fitted.novelty.usual)
        return votes, self.op("Sub", self.op("Log", distance), support)

    def auto(self, head: auto.Auto) -> str:
        votes, strangeness = self.evidence
        if head.voters is not head.regression:
            assert isinstance(head.voters, regression.KernelRegression)
            votes = self.kernel_votes(head.voters)[0]
        votes = self.op("Mul", votes, head.gains(head.counts))
        if not self.taught.all():
            bonus = self.op("Mul", self.op("Sub", strangeness, novelty.EDGE), auto.STRANGER_VOTE)
            stranger = self.op("Add", self.reduce("Max", votes, self.taught), bonus)
            votes = self.op("Where", self.taught, votes, stranger)
        return self.op("Add", self.linear(head.text, head.bias), self.op("Mul", votes, head.weight))

    def novelty(self) -> str:
        fit, candidates = self.fitted.novelty, []
        logits = self.linear(fit.text)
        if fit.regression is not None:
            gain = self.op(
                "Mul", self.op("Sub", self.reduce("Max", logits), fit.usual_logit), fit.name_weight
            )
            candidates.append(self.op("Sub", self.evidence[1], gain))
        if fit.by_name.any():
            others = self.reduce("Max", self.linear(fit.others))
            margin = self.op("Sub", others, self.reduce("Max", logits, fit.by_name))
            candidates.append(self.op("Add", self.op("Mul", margin, novelty.MARGIN), novelty.EDGE))
        return self.op("Min", *candidates or [self.linear(np.zeros_like(fit.text[:1]), novelty.EDGE)])
