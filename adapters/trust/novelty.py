"""How little an image looks like any class. It is the same for every adapter."""

import numpy as np

from fewclip.adapters.evidence.names import name_accuracy, text_weights
from fewclip.adapters.evidence.regression import Evidence, Regression
from fewclip.adapters.evidence.task import Task, spread_sample
from fewclip.base.arrays import Array

#: A typical member's novelty is 0, and about one in twenty lies past this. The threshold of last resort.
EDGE = 0.75
VOTE, MARGIN = 3.6, 0.25
_NAMES = 0.125


class Novelty:
    def __init__(self, task: Task, regression: Regression | None) -> None:
        self.task, self.regression, self.text = task, regression, text_weights(task)
        #: The classes that are known by name alone, and what else an image might be.
        self.by_name = task.named & (task.counts == 0)
        self.others = np.concatenate([task.logit_scale * task.background, self.text[task.counts > 0]])
        self.usual = self.name_weight = self.usual_logit = 0.0
        if regression is None:
            return
        if len(sample := spread_sample(task.testable, 1024)):
            self.usual = float(np.median(self.by_photos(regression.held_out(sample))))
        else:  # what members were measured to give beside one photo of each class
            self.usual = -1.25 - VOTE * (0.42 + 0.58 / np.count_nonzero(task.counts))
        self.name_weight = _NAMES * max(0.0, name_accuracy(task) - 1 / task.classes)
        some = task.vectors[spread_sample(np.arange(len(task.vectors)), 1024)]
        self.usual_logit = float(np.median((some @ self.text.T).max(axis=1)))

    def by_photos(self, evidence: Evidence) -> Array:
        novelty: Array = evidence.distance - VOTE * evidence.votes.max(axis=1) - self.usual
        return novelty

    def given(self, queries: Array, evidence: Evidence | None) -> Array:
        logits, candidates = queries @ self.text.T, []
        if evidence is not None:
            candidates.append(
                self.by_photos(evidence) - self.name_weight * (logits.max(axis=1) - self.usual_logit)
            )
        if self.by_name.any():
            margin = (queries @ self.others.T).max(axis=1) - logits[:, self.by_name].max(axis=1)
            candidates.append(EDGE + MARGIN * margin)
        novelty: Array = np.min(candidates or [np.full(len(queries), EDGE)], axis=0)
        return novelty

    def score(self, queries: Array) -> Array:
        queries = queries[:, : self.task.dim]
        return self.given(queries, self.regression.evidence(queries) if self.regression else None)

    def held_out(self, indices: Array) -> Array:
        return self.given(
            self.task.vectors[indices], self.regression.held_out(indices) if self.regression else None
        )
