"""From held-out answers to the cut on presence, and to confidences that mean what they say."""

import numpy as np

from fewclip.adapters.objects.finder import CLASSES, PRESENCE
from fewclip.adapters.sphere import softmax
from fewclip.base.arrays import Array

_CUTS = np.linspace(0.2, 0.8, 61)
_USUAL_CUT, _PULL = 0.5, 150  # so one held-out object moves the cut by about a tenth
_SLOPE, _SHARPNESS = 10.0, 7.0  # before anything has been held out


def _cut(presence: Array, right: Array, total: int) -> float:
    """The cut at which the fewest objects are missed, made up or miscounted."""
    kept = (1 + np.tanh((presence - _CUTS[:, None]) / 0.06)) / 2  # softly, which centres it in a gap
    missed, made_up = total - kept @ right, kept @ ~right
    costs = missed + made_up + abs(missed - made_up) + _PULL * (_CUTS - _USUAL_CUT) ** 2
    return float(_CUTS[costs.argmin()])


def _logistic(presence: Array, right: Array) -> Array:
    """The slope and the offset of the logit that a box is right, by Newton's method under a weak prior."""
    inputs, prior = np.column_stack([presence - 0.5, np.ones_like(presence)]), np.array([_SLOPE, 0])
    weights, firmness = prior, np.diag([0.1, 1])
    for _ in range(30):
        chances = 1 / (1 + np.exp(-inputs @ weights))
        slope = inputs.T @ (right - chances) - firmness @ (weights - prior)
        weights = (
            weights
            + np.linalg.solve(inputs.T * (chances * (1 - chances) + 1e-3) @ inputs + firmness, slope) / 2
        )
    return np.array([max(weights[0], 1), weights[1] - max(weights[0], 1) / 2])


def _sharpness(scores: Array, classes: Array) -> float:
    """The likeliest factor on the class scores, by whether the winner is right."""
    logs = np.linspace(-1.5, 2, 36)
    confidences = np.stack([softmax(_SHARPNESS * np.exp(log) * scores).max(axis=1) for log in logs])
    chances = np.where(scores.argmax(axis=1) == classes, confidences, 1 - confidences)
    return float(_SHARPNESS * np.exp(logs[(np.log(chances + 1e-4).sum(axis=1) - 2 * logs**2).argmax()]))


def calibrate(outputs: Array, classes: Array, total: int) -> Array:
    """`Finder.calibration`, from held-out outputs, their true classes or -1, and the number of boxes."""
    presence, right = outputs[:, PRESENCE].astype(float), classes >= 0
    sharpness = _sharpness(outputs[right, CLASSES], classes[right])
    return np.array([_cut(presence, right, total), *_logistic(presence, right), sharpness], np.float32)
