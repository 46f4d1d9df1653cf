"""The arithmetic of finding objects, against plain references."""

import numpy as np
import pytest

from fewclip.adapters.objects import sights
from fewclip.adapters.objects.boxes import distinct, matches
from fewclip.adapters.objects.finder import quiet_product
from fewclip.adapters.objects.fit import calibrate, train
from fewclip.adapters.objects.lessons import FOLDS, Lesson
from fewclip.adapters.objects.ridge import kernel, kernel_weights, linear_weights
from fewclip.adapters.objects.sights import Sight, thinned


def test_the_weights_without_a_fold_are_those_of_a_fit_without_it():
    rng = np.random.default_rng(0)
    rows, targets = (rng.normal(0, scale, (300, 20)).astype(np.float32) for scale in (0.12, 1))
    folds, matrix = rng.integers(0, FOLDS - 1, 300), kernel(rows, rows)
    for fold, weights in enumerate(kernel_weights(matrix, targets, folds)):
        kept = folds != fold
        exact = np.linalg.solve(
            matrix[np.ix_(kept, kept)].astype(float) + 0.03 * np.eye(kept.sum()), targets[kept]
        )
        assert matrix @ weights == pytest.approx(matrix[:, kept] @ exact, abs=0.01)


def test_so_are_the_linear_ones():
    rng = np.random.default_rng(0)
    rows, folds = rng.normal(size=(2000, 30)).astype(np.float32), rng.integers(0, FOLDS, 2000)
    target, table = rows[:, 0] + folds * rows[:, 1] + 3, np.column_stack([rows, np.ones(2000)])
    ridge = 0.1 * (rows**2).sum() / 32 * np.eye(31)
    for fold, weights in enumerate(linear_weights(rows, target, folds)):
        kept = table[folds != fold]
        exact = np.linalg.solve(kept.T @ kept + ridge, kept.T @ target[folds != fold])
        assert weights == pytest.approx(exact, abs=0.005)


@pytest.mark.parametrize("count", [0, 1, 16, 37])
def test_the_product_by_blocks_is_the_product(count):
    a, b = np.random.default_rng(0).normal(size=(count, 9)), np.random.default_rng(1).normal(size=(21, 9))
    assert quiet_product(a, b) == pytest.approx(a @ b.T)


def test_a_box_that_was_suppressed_suppresses_no_other_and_a_true_box_counts_once():
    boxes = np.array([(0, 0, 10, 10), (3, 0, 10, 10), (6, 0, 10, 10)], float)
    assert distinct(boxes, np.array([3, 2, 1])).tolist() == [0, 2]
    assert matches(np.array([[0.9, 0.6], [0.8, 0.5], [0.7, 0.7], [0.1, 0.49]])).tolist() == [0, 1, -1, -1]


@pytest.mark.parametrize("middle", [0.35, 0.65])
def test_the_cut_and_the_confidence_follow_the_held_out_answers(middle):
    rng, outputs = np.random.default_rng(0), np.zeros((2000, 7), np.float32)
    outputs[:, 0] = rng.uniform(middle - 0.4, middle + 0.4, 2000)
    right = rng.random(2000) < 1 / (1 + np.exp(-14 * (outputs[:, 0] - middle)))
    outputs[:, 5] = 0.2  # the first class always wins by this much, and is right four times in five
    cut, slope, offset, sharpness = calibrate(
        outputs, np.where(right, rng.random(2000) > 0.8, -1), right.sum()
    )
    assert (cut, -offset / slope) == pytest.approx((middle, middle), abs=0.03) and 11 < slope < 17
    assert 1 / (1 + np.exp(-0.2 * sharpness)) == pytest.approx(0.8, abs=0.04)


def test_past_the_budget_copies_go_first_and_old_frames_keep_the_part_with_their_objects(monkeypatch):
    grid, box = np.zeros((40, 60, 8), np.int8), (0.8, 0.1, 0.05, 0.1)
    grid[6, 49] = 99
    frames = [((Sight(grid, (0, 0, 1, 1)), Sight(grid, (1, 0, -1, 1))), [box])] * 30
    monkeypatch.setattr(sights, "BUDGET", 40 * grid.size)
    assert [len(own) for own in thinned(frames)] == [1] * 20 + [2] * 10
    monkeypatch.setattr(sights, "BUDGET", 12 * grid.size)
    kept = [sight for (sight,) in thinned(frames)]
    assert sum(sight.grid.size for sight in kept) <= sights.BUDGET and kept[-1].grid.size == grid.size
    ((x, y, width, height),) = kept[0].placed([box])
    assert (
        kept[0].grid.size < grid.size / 5 and kept[0].grid[round(y + height / 2), int(x + width / 2), 0] == 99
    )
    assert kept[0].in_frame(kept[0].placed([box]))[0] == pytest.approx(box)


def test_copies_that_swap_two_classes_as_a_mirror_does_teach_no_names():
    rng = np.random.default_rng(0)
    looks, places = (
        rng.normal(size=(2, 16)) + rng.normal(size=16),
        np.indices((4, 4)).reshape(2, -1).T * 4 + 2,
    )
    boxes = np.column_stack([places - 1, np.full((16, 2), 3)])

    def grid(classes):
        patches = rng.normal(0, 0.1, (17, 17, 16)).astype(np.float32)
        patches[places[:, 1], places[:, 0]] += looks[classes]
        return patches

    *taught, asked = rng.integers(0, 2, (4, 16))
    lessons = [
        Lesson(grid(c ^ copy), boxes, c, i, bool(copy)) for i, c in enumerate(taught) for copy in (0, 1)
    ]
    found = train(lessons, 2)[0].find(grid(asked))
    assert found.classes[np.lexsort(found.boxes.round().T[1::-1])].tolist() == asked.tolist()
