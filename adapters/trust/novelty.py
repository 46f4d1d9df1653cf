"""How little an image looks like any class. It is the same for every adapter."""

import numpy as np

from fewclip.adapters.gaussian_process.kernel import log_distances
from fewclip.adapters.gaussian_process.regression import Evidence, Regression
from fewclip.adapters.gaussian_process.task import (
    FEATURELESS,
    NAMES_SAMPLE,
    Task,
    name_accuracy,
    text_weights,
)
from fewclip.adapters.trust.threshold import USUAL_RATE, Members
from fewclip.base.arrays import Array

# The top vote's weight against the distance. Votes tell what lies between classes, and the distance what
# lies outside them all. Pooled features make the distance the surer sign.
VOTE, VOTE_WITH_POOLED = 3.6, 1.8
NAMES = 0.16  # for each logit of the best name, if the names are right on the examples
SHARED = 0.6  # of the mean name's logit, which rises for anything of the classes' kind
# A prompt for something else must lead a name by this many logits to disown an image. Less catches more
# strangers, and turns away more of a subject that has no everyday name.
LEAD = 7.1
# That lead gains these shares of how far the best prompt, and the best name, stand above their fellows. A
# stranger fits one prompt clearly, a hazy member fits all a little, and among many names one fits by chance.
CLEAR_PROMPT, CLEAR_NAME = 0.3, 0.1
_FEATURELESS_LEAD = 5.0  # more again for "blank", "noise" and "blurry", which suit any texture
_LEAST_LEAD, _PAST_EXAMPLES = 3.0, 2.0  # with examples: at least the first, and the second past all of theirs
MARGIN, DISOWNED = 0.2, 0.6  # novelty for each logit of that lead: by name alone, and beside photos


class Novelty:
    """A typical member's is 0."""

    def __init__(self, task: Task, regression: Regression | None) -> None:
        self.task, self.regression, self.text = task, regression, text_weights(task)
        self.vote = VOTE_WITH_POOLED if task.pooled else VOTE
        self.others = task.logit_scale * task.background
        self.handicaps = np.zeros(len(self.others), np.float32)
        self.handicaps[-FEATURELESS:] = _FEATURELESS_LEAD
        #: The mean prompt for a thing.
        self.typical = self.others[:-FEATURELESS].sum(axis=0) / max(len(self.others) - FEATURELESS, 1)
        #: The classes that are known by name alone.
        self.by_name = task.named & (task.counts == 0) & (len(self.others) > 0)
        self.usual = self.usual_name = self.name_weight = 0.0
        #: The lead of another prompt past which names add to the photos' novelty, if all classes have one.
        self.lead: float | None = None
        novelties = self._fit(regression) if regression else np.zeros(0)
        self.members = Members(novelties, task.groups[regression.probes if regression else []], task.distinct)
        #: The threshold at the usual rate. The names' own threshold is put there too.
        self.edge = self.members.threshold(USUAL_RATE)

    def _fit(self, regression: Regression) -> Array:
        """Sets what is usual for the examples, and gives their novelties."""
        task, probes = self.task, regression.probes
        some = task.vectors[task.even_sample(np.arange(len(task.vectors)), NAMES_SAMPLE)]
        logits = some @ self.text.T
        self.name_weight = NAMES * max(0.0, name_accuracy(task) - 1 / task.classes)
        self.usual_name = float(np.median(_name_support(logits)))
        if task.named.all() and len(self.others):
            self.lead = max(_LEAST_LEAD, float(self._leads(some, logits).max()) + _PAST_EXAMPLES)
        if not len(probes):  # about what the more novel members give beside one photo of each class
            self.usual = 0.25 - self.vote * (0.42 + 0.58 / np.count_nonzero(task.counts))
            return np.zeros(0)
        by_photos = self.by_photos(regression.held_out(probes))
        self.usual = float(np.median(by_photos))
        support = _name_support(task.vectors[probes] @ self.text.T) - self.usual_name
        novelties: Array = by_photos - self.usual - self.name_weight * support
        return novelties

    def _leads(self, vectors: Array, logits: Array) -> Array:
        """(q,): by how much the best prompt for something else leads the best of these names."""
        leads: Array = (vectors @ self.others.T - self.handicaps).max(axis=1) - logits.max(axis=1)
        return leads

    def _leads_by_name(self, vectors: Array, logits: Array) -> Array:
        """(q,): the same where no photo helps, with what a clear prompt and a clear name add."""
        leads, best = self._leads(vectors, logits), logits.max(axis=1)
        clear = CLEAR_PROMPT * (leads + best - vectors @ self.typical) + CLEAR_NAME * (
            best - logits.mean(axis=1)
        )
        total: Array = leads + clear
        return total

    def by_photos(self, evidence: Evidence) -> Array:
        novelty: Array = (
            log_distances(evidence.variance) - self.vote * evidence.votes.max(axis=1) - self.usual
        )
        return novelty

    def given(self, rows: Array, evidence: Evidence | None) -> Array:
        """The lesser of the novelty by photos and by name: either may know an image."""
        vectors = rows[:, : self.task.dim]
        logits, candidates = vectors @ self.text.T, []
        if evidence is not None:
            seen = self.by_photos(evidence) - self.name_weight * (_name_support(logits) - self.usual_name)
            if self.lead is not None:
                seen += DISOWNED * np.maximum(self._leads(vectors, logits) - self.lead, 0)
            candidates.append(seen)
        if self.by_name.any():
            candidates.append(
                self.edge + MARGIN * (self._leads_by_name(vectors, logits[:, self.by_name]) - LEAD)
            )
        novelty: Array = np.min(candidates or [np.zeros(len(rows))], axis=0)
        return novelty

    def score(self, rows: Array) -> Array:
        """(q, D) to (q,)."""
        return self.given(rows, self.regression.evidence(rows) if self.regression else None)


def _name_support(logits: Array) -> Array:
    support: Array = logits.max(axis=1) - SHARED * logits.mean(axis=1)
    return support
