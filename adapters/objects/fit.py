"""Fit a `Finder` to grids with boxes, in closed form. docs/detection.md has the method in words."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from fewclip.adapters.objects.boxes import centres, distinct, matches, overlaps
from fewclip.adapters.objects.finder import CLASSES, PRESENCE, SIZE, TAPS, Finder, boxes_at
from fewclip.adapters.objects.lessons import FOLDS, INSIDE, Course, Lesson, Rows, joined
from fewclip.adapters.objects.ridge import kernel, kernel_weights, linear_weights
from fewclip.adapters.sphere import softmax, squared_distances, squared_lengths
from fewclip.base.arrays import Array

_NARROW = 128  # numbers that describe a patch
_REACH = 0.6  # the mean squared distance between two descriptions, which is the kernel's scale
_FOR_HEAT, _FOR_KERNEL = 1000, 400  # random places of each sort that `Course.sample` gives
_BUMP = 0.15  # the deviation of the heat around a centre, in the box's sides
_SUPPORT = 1000  # places that the kernel regression keeps. They bound the time to teach, and to answer
_CENTRE = 0.35  # of a box's sides. A place this near to the centre should give the object
_NEAR = 0.4  # and one this near, its box and its class
_BALANCE = 0.4  # a class's scores are raised by this power of its rarity
#: A place without a box is doubted if it has this share of the middling object's heat, and lies as near to
#: an object as this share of the objects do.
_HOT, _ALIKE = 0.6, 0.9
_RARE = 0.03  # of the objects. Fewer doubted ones can do little harm, and may have been left out on purpose
_SURE = 0.7  # the presence from which an object without a box is reported
_CUTS = np.linspace(0.2, 0.8, 61)
_USUAL_CUT, _PULL = 0.5, 150  # so one held-out object moves the cut by about a tenth
_SLOPE, _SHARPNESS = 10.0, 7.0  # before anything has been held out


def _axes(patches: Array) -> Array:
    """(narrow, width): the main axes of (n, width) patches, with the strongest damped to the middling."""
    spread = patches.std(axis=0)
    spread += 0.2 * spread.mean() + 1e-6
    standard = (patches - patches.mean(axis=0)) / spread
    powers, axes = np.linalg.eigh(standard.T @ standard)
    powers, axes = np.maximum(powers[-_NARROW:], 0) + 1e-4 * powers[-1] + 1e-6, axes[:, -_NARROW:]
    return np.ascontiguousarray((axes / np.sqrt(powers + np.median(powers)) / spread[:, None]).T)


def _narrowed(patches: Array, axes: Array) -> Array:
    rows: Array = (patches.reshape(-1, axes.shape[1]) @ axes.T).reshape(-1, len(TAPS) * len(axes))
    return rows


def _fit_heat(course: Course) -> tuple[Array, Array, Array]:
    """The axes and the mean that describe a place, and `linear_weights` for its heat."""
    patches = course.patches(rows := course.sample(_FOR_HEAT))
    described = _narrowed(patches, axes := _axes(patches[:, 0]))
    described -= (mean := described.mean(axis=0))
    scale = np.float32(np.sqrt(_REACH / 2 / max(squared_lengths(described).mean(), 1e-6)))
    heat = np.exp(-((rows.away / _BUMP) ** 2) / 2)
    return axes * scale, mean * scale, linear_weights(described * scale, heat, rows.folds)


def _candidates(course: Course, peaks: Rows) -> tuple[Rows, Array, Array]:
    """The places for the kernel regression, each once, and which are peaks and which centres."""
    middles = course.at_centres()
    rows = joined(peaks, middles, course.sample(_FOR_KERNEL))
    keys = (rows.lessons * 2**20 + rows.places[:, 1]) * 2**20 + rows.places[:, 0]
    unique, first = np.unique(keys, return_index=True)
    is_centre = np.isin(unique, keys[len(peaks.away) :][: len(middles.away)])
    return rows.at(first), first < len(peaks.away), is_centre


def _seem_unboxed(course: Course, rows: Rows, described: Array, heat: Array, is_centre: Array) -> Array:
    """The places outside the boxes that are hot, and as like an object as the objects are like each other.

    It asks nothing of the other places without a box, so it holds when many objects were left out. An object
    that the frame's edge cuts is often left out on purpose.
    """
    objects = np.flatnonzero(is_centre)
    objects = objects[:: len(objects) // 500 + 1]
    checked = np.array([lesson.is_checked for lesson in course.lessons])[rows.lessons]
    sides = np.array([lesson.grid.shape[1::-1] for lesson in course.lessons])[rows.lessons]
    is_inner = ((rows.places > 0) & (rows.places < sides - 1)).all(axis=1)
    doubted: Array = (rows.away > INSIDE) & (heat > _HOT * np.median(heat[objects])) & is_inner & ~checked
    asked = np.concatenate([objects, np.flatnonzero(doubted)])
    distances = squared_distances(described[asked], described[objects])
    nearest = np.where(rows.folds[asked, None] == rows.folds[objects], np.inf, distances).min(axis=1)
    usual = np.quantile(nearest[: len(objects)], _ALIKE, method="lower")
    doubted[doubted] = nearest[len(objects) :] < (usual if np.isfinite(usual) else 0)
    return doubted


def _targets(rows: Rows, class_count: int) -> Array:
    """(n, outputs). Only the presence means anything for a place outside the boxes."""
    is_object = rows.away < _CENTRE
    counts = np.bincount(rows.classes[is_object], minlength=class_count) + 1
    scores = (rows.classes[:, None] == np.arange(class_count)) * (counts / counts.mean()) ** -_BALANCE
    shifts = centres(rows.boxes) - rows.places - 0.5
    return np.column_stack([is_object, shifts, np.log(rows.boxes[:, 2:]), scores]).astype(np.float32)


def _hardest(described: Array, targets: Array, order: Array) -> Array:
    """At most `_SUPPORT` of these rows: some of each class, and then those that are answered worst from them.

    So a correction is kept, however many easy frames there are.
    """
    if len(order) <= _SUPPORT:
        return order
    wanted = np.column_stack([targets[:, PRESENCE], targets[:, CLASSES] * targets[:, [PRESENCE]]])
    kinds, turns = np.where(wanted[order, 0], wanted[order, 1:].argmax(axis=1), -1), np.zeros(len(order))
    for kind, count in zip(*np.unique(kinds, return_counts=True), strict=True):
        turns[kinds == kind] = np.arange(count) / count**0.5
    first, rest = np.split(order[np.argsort(turns, kind="stable")], [_SUPPORT // 2])
    (weights,) = kernel_weights(kernel(described[first], described[first]), wanted[first])
    errors = squared_lengths(kernel(described[rest], described[first]) @ weights - wanted[rest])
    return np.concatenate([first, rest[np.argsort(-errors, kind="stable")[: _SUPPORT - len(first)]]])


def _fit_outputs(support: Array, targets: Array, rows: Rows, is_copy: Array) -> tuple[Array, Array]:
    """`kernel_weights` for all outputs, and their usual values. Only the presence learns from outside."""
    inside, matrix, usual = rows.away < _NEAR, kernel(support, support), np.zeros_like(targets[0])
    usual[SIZE] = targets[inside, SIZE].mean(axis=0)

    def fit(own: Array, outputs: slice) -> Array:
        wanted = (targets - usual)[:, outputs]
        weights = np.zeros((FOLDS + 1, *wanted.shape), np.float32)
        weights[:, own] = kernel_weights(matrix[np.ix_(own, own)], wanted[own], rows.folds[own])
        return weights

    def mistakes(weights: Array) -> int:
        scores = (matrix @ weights[:FOLDS])[rows.folds, np.arange(len(matrix))]
        return int((scores.argmax(axis=1) != rows.classes)[inside & ~is_copy].sum())

    weights = np.concatenate([fit(np.ones_like(inside), slice(1)), fit(inside, slice(1, None))], axis=2)
    # In a mirror a left-hand part is a right-hand one. If that confuses the classes, they go without copies.
    fewer = 0.7 * mistakes(weights[..., CLASSES]) - 0.05 * (inside & ~is_copy).sum()
    if fewer > 0 and mistakes(plain := fit(inside & ~is_copy, CLASSES)) < fewer:
        weights[..., CLASSES] = plain
    return weights, usual


def _judged(lessons: Sequence[Lesson], rows: Rows, outputs: Array) -> tuple[Array, Array]:
    """The indices of the peaks that would be answered at any cut, and the true class of each one or -1."""
    boxes, answered, classes = boxes_at(rows.places, outputs), [np.zeros(0, int)], [np.zeros(0, int)]
    for index in np.unique(rows.lessons):
        own, lesson = np.flatnonzero(rows.lessons == index), lessons[index]
        answered.append(own[distinct(boxes[own], outputs[own, PRESENCE])])
        classes.append(np.append(lesson.classes, -1)[matches(overlaps(boxes[answered[-1]], lesson.boxes))])
    return np.concatenate(answered), np.concatenate(classes)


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


def train(lessons: Sequence[Lesson], class_count: int) -> tuple[Finder, dict[int, int]]:
    """The finder and, for each frame that seems to have objects without boxes, how many."""
    course = Course(lessons)
    axes, mean, linear = _fit_heat(course)
    heat_weights = linear[:, :-1].reshape(FOLDS + 1, len(TAPS), -1) @ axes
    heat_biases = linear[:, -1] - linear[:, :-1] @ mean

    rows, is_peak, is_centre = _candidates(course, course.at_peaks(heat_weights, heat_biases))
    described, targets = _narrowed(course.patches(rows), axes) - mean, _targets(rows, class_count)
    heat = np.einsum("ij,ij->i", described, linear[rows.folds, :-1]) + linear[rows.folds, -1]
    unboxed = _seem_unboxed(course, rows, described, heat, is_centre)
    left_out = unboxed & ((unboxed & is_peak).sum() > _RARE * is_centre.sum())
    chosen = _hardest(described, targets, course.rng.permutation(np.flatnonzero(~left_out)))
    support, is_copy = described[chosen], np.array([lesson.is_copy for lesson in lessons])[rows.lessons]
    weights, usual = _fit_outputs(support, targets[chosen], rows.at(chosen), is_copy[chosen])

    asked = np.flatnonzero(is_peak & ~is_copy)
    held_out = (kernel(described[asked], support) @ weights)[rows.folds[asked], np.arange(len(asked))] + usual
    answered, classes = _judged(lessons, rows.at(asked), held_out)
    asked, held_out = asked[answered], held_out[answered]
    counted = ~left_out[asked] | (classes >= 0)
    total = sum(int(x.holds(centres(x.boxes)).sum()) for x in lessons if not x.is_copy)
    calibration = calibrate(held_out[counted], classes[counted], total)
    final = np.ascontiguousarray(weights[-1].T)
    finder = Finder(heat_weights[-1], heat_biases[-1:], axes, mean, support, final, usual, calibration)
    sure = rows.lessons[asked[unboxed[asked] & (classes < 0) & (held_out[:, PRESENCE] > _SURE)]]
    return finder, dict(Counter(lessons[index].frame for index in sure))
