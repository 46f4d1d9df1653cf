"""Rank the photos whose labels are in doubt."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fewclip.adapters.model import Model, in_chunks
from fewclip.base.arrays import Array

# The odds of another class against a photo's label. Past the first it is always named. The worst few are
# named from the second, since wrong labels among few photos vouch for each other. Less names more good ones.
_SURE_ODDS, _LEAST_ODDS, _WORST_FEW = 9.0, 0.5, 4
_CORRECTIONS = 2  # labels that are tried as corrected; each costs a fit
_FEW_EXAMPLES = 300  # among more, one wrong label has too little pull to hide another


class Suspect(NamedTuple):
    row: int  # among the doubts
    rival: int  # the class that it looks like
    confidence: float  # that class's probability


def doubts_of(probabilities: Array, targets: Array) -> Array:
    """(q, 3): each photo's likeliest other class, its probability, and its log odds against the label."""
    own = targets[:, None] == np.arange(probabilities.shape[1])
    others = np.where(own, 0, probabilities)
    best = others.max(axis=1)
    return np.column_stack(
        [others.argmax(axis=1), best, np.log((best + 1e-12) / (probabilities[own] + 1e-12))]
    )


def _second_look(model: Model, doubts: Array) -> Array:
    """The doubts of `task.testable`, averaged with those that remain once the worst labels are corrected."""
    task, tested, later = model.task, model.task.testable, doubts
    if len(task.vectors) > _FEW_EXAMPLES:
        return doubts
    targets, worst = task.targets, doubts
    for _ in range(_CORRECTIONS):
        targets, place = targets.copy(), worst[:, 2].argmax()
        targets[tested[place]] = worst[place, 0]
        corrected = replace(task, targets=targets)
        if worst[place, 2] <= 0 or not np.array_equal(corrected.testable, tested):
            break
        model = Model(corrected, earlier=model)
        probabilities = model.probabilities(model.held_out(tested))
        worst, later = (doubts_of(probabilities, each[tested]) for each in (targets, task.targets))
    return np.column_stack([later[:, :2], (doubts[:, 2] + later[:, 2]) / 2])


def doubts_of_examples(model: Model) -> Array:
    """The doubts of `task.testable`. Each keeps the rest of its scene: a new scene is no wrong label."""
    task = model.task
    if task.has_scenes:
        model = Model(replace(task, origins=None), earlier=model)

    def doubts(part: Array) -> Array:
        return doubts_of(model.probabilities(model.head.held_out(part)), task.targets[part])

    return _second_look(model, in_chunks(doubts, task.testable))


def rank_suspects(doubts: Array) -> list[Suspect]:
    """The most doubtful first."""
    order = np.argsort(-doubts[:, 2], kind="stable")
    named = doubts[order, 2] > np.log(np.where(np.arange(len(order)) < _WORST_FEW, _LEAST_ODDS, _SURE_ODDS))
    return [Suspect(int(i), int(doubts[i, 0]), float(doubts[i, 1])) for i in order[named]]
