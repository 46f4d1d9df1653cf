"""The Gaussian process, exact and through landmarks, against scikit-learn and against fitting afresh."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import Ridge

from fewclip.adapters.gaussian_process import kernel, sparse
from fewclip.adapters.gaussian_process.task import FEATURELESS
from fewclip.adapters.model import Model
from fewclip.export.probes import BACKGROUND_PROMPTS
from tests.adapters.tasks import World, accuracy


def reference(fit, points, targets, queries):
    """scikit-learn's votes and variances."""
    form = RBF((2 * kernel.DECAY) ** -0.5) + WhiteKernel(kernel.NOISE)
    labels = np.eye(fit.task.classes)[targets] - fit.prior
    process = GaussianProcessRegressor(form, optimizer=None).fit(points.astype(float), labels)
    votes, deviations = process.predict(queries, return_std=True)
    return votes + fit.prior, deviations[:, 0] ** 2


def table(model, queries):
    """Probabilities, then the novelty past the threshold."""
    threshold = model.for_rows(queries).threshold(0.05)
    return np.array([[*row, novelty - threshold] for row, novelty in model.answers(queries)])


def with_views(world, task):
    rows = task.features(slice(None))[:, None]
    return replace(task, views=rows * world.rng.normal(1, 0.1, (len(rows), 2, task.width)).astype(np.float32))


@pytest.mark.parametrize("extra", ["bursts", "views"])
def test_votes_and_variances_are_a_gaussian_process_with_and_without_an_example(extra):
    world = World()
    if extra == "bursts":
        task, queries = world.task_of(*world.frames(*world.photos(6), 3)), world.strangers(9)
    else:
        task, queries = with_views(world, world.wide_task_of(*world.rows(6))), world.rows(2)[0]
    fit = sparse.fit_regression(task)
    points, targets = fit.metric.whiten(task.taught_rows(slice(None))), task.targets.repeat(task.rows_each)
    cases = [
        (fit.evidence(queries), reference(fit, points, targets, fit.metric.whiten(queries))),
        (fit.held_out(np.array([0])), reference(fit, points[3:], targets[3:], points[[0, 0]])),
    ]
    for ours, (votes, variances) in cases:
        assert ours.votes == pytest.approx(votes[: len(ours.votes)], abs=2e-3)
        assert ours.variance == pytest.approx(variances[: len(ours.votes)], rel=2e-2)


def test_through_landmarks_it_is_ridge_regression_with_and_without_a_burst(monkeypatch):
    monkeypatch.setattr(sparse, "EXACT_UP_TO", 100)
    monkeypatch.setattr(sparse, "_RECENT", 1)
    world = World(noise=2)
    task = world.task_of(*world.frames(*world.photos(20), 2))
    fit = sparse.fit_regression(task)
    landmarks, points = fit.fit.landmarks, fit.metric.whiten(task.vectors)
    coordinates, labels = landmarks.explain(landmarks.kernel(points)), np.eye(5)[task.targets] - fit.prior
    stored = np.concatenate(landmarks.blocks)
    held_out = fit.held_out(np.arange(0, 200, 2))
    for first in range(0, 200, 20):
        kept = np.arange(200) // 2 != first // 2
        ridge = Ridge(kernel.NOISE, fit_intercept=False).fit(coordinates[kept].astype(float), labels[kept])
        assert held_out.votes[first // 2] == pytest.approx(
            ridge.predict(coordinates[[first]])[0] + 0.2, abs=5e-3
        )
        others = stored[((stored - points[first]) ** 2).sum(axis=1) > 0.1]
        variance = reference(fit, others, np.zeros(len(others), int), points[[first, first]])[1][0]
        assert held_out.variance[first // 2] == pytest.approx(variance, rel=2e-2)
    ridge = Ridge(kernel.NOISE, fit_intercept=False).fit(coordinates.astype(float), labels)
    assert fit.evidence(task.vectors).votes == pytest.approx(ridge.predict(coordinates) + 0.2, abs=5e-3)


@pytest.mark.parametrize("work", [2e11, 1e7], ids=["every example", "a sample"])
def test_through_landmarks_the_estimate_and_the_threshold_hold(monkeypatch, work):
    world = World(10, noise=4, name_noise=3)
    task, test = world.task(120), world.photos(200)
    exact = accuracy(Model(task), *test)
    monkeypatch.setattr(sparse, "EXACT_UP_TO", 200)
    monkeypatch.setattr(sparse, "_WORK", work)
    large = Model(task)
    assert len(large.regression.fit.landmarks) < 200
    assert exact - 0.03 <= accuracy(large, *test) < 0.9
    estimate = np.mean(large.held_out(task.testable).argmax(axis=1) == task.targets[task.testable])
    assert estimate == pytest.approx(accuracy(large, *test), abs=0.06)
    assert np.mean(large.novelty_of(test[0]) > large.threshold(0.05)) == pytest.approx(0.05, abs=0.025)


def test_pooled_features_help_and_either_side_may_lack_them():
    world = World(noise=3, name_noise=50)
    task, (rows, targets) = world.wide_task_of(*world.rows(6)), world.rows(60)
    wide, narrow, vectors = Model(task), Model(task.narrowed()), rows[:, : world.dim]
    assert accuracy(wide, rows, targets) > accuracy(narrow, vectors, targets) + 0.1
    for model, queries in ((wide, vectors), (narrow, rows)):
        assert table(model, queries) == pytest.approx(table(narrow, vectors), abs=1e-4)
        assert model.novelty_of(queries) == pytest.approx(narrow.novelty_of(vectors), abs=1e-4)
        assert model.whitened(queries) == pytest.approx(narrow.whitened(vectors))
    assert (wide.whitened(task.features(slice(None))) ** 2).sum() == pytest.approx(
        len(task.vectors) - 1, rel=1e-3
    )


def test_it_learns_without_text_or_background():
    world = World(noise=1)
    task = replace(world.wide_task_of(*world.rows(8)), text=0 * world.text, background=world.background[:0])
    model, (rows, targets) = Model(task), world.rows(40)
    assert accuracy(model, rows, targets) > 0.95
    assert np.mean(model.novelty_of(rows) > model.threshold(0.05)) < 0.12
    assert np.mean(model.novelty_of(World(seed=1).rows(20)[0]) > model.threshold(0.05)) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("views", [False, True])
def test_an_earlier_model_saves_work_and_changes_no_answer(views):
    world = World(noise=3)
    rows, targets = world.rows(100)
    order, queries = world.rng.permutation(500), world.rows(8)[0]
    whole = world.wide_task_of(rows[order], targets[order])
    whole = with_views(world, whole.subset(np.arange(300))) if views else whole
    model, extended = None, 0
    for count in range(len(whole.vectors) - 16, len(whole.vectors) + 1, 2):
        model = Model(whole.subset(np.arange(count)), earlier=model)
        extended += len(model.regression.fit.landmarks.blocks) > 1
        assert table(model, queries) == pytest.approx(table(Model(model.task), queries), abs=5e-3)
    assert extended >= 2
    changes = [
        replace(whole, targets=np.roll(whole.targets, 1)),
        replace(whole, text=np.vstack([whole.text, whole.text[:1]])),
        replace(whole, pooled=tuple(np.where(whole.lots[:, None] > 0.9, 0, g) for g in whole.pooled)),
        whole.subset(np.arange(1, len(whole.vectors))),
        whole.narrowed(),
    ]
    for task in changes:
        assert table(Model(task, earlier=model), queries) == pytest.approx(
            table(Model(task), queries), abs=5e-3
        )


@pytest.mark.parametrize("unlabelled", [0, 10])
def test_past_the_landmarks_a_new_example_counts_at_once_and_reuses_the_whole_fit(monkeypatch, unlabelled):
    monkeypatch.setattr(sparse, "EXACT_UP_TO", 200)
    world = World(noise=1, name_noise=50)
    (vectors, targets), test, odd = world.photos(64), world.photos(40), world.strangers(3)
    task = world.task_of(
        np.vstack([vectors, odd]), np.append(targets, [0, 1, 2]), world.photos(unlabelled)[0]
    )
    before = Model(task.subset(slice(320)))
    after = Model(task, earlier=Model(task.subset(slice(321)), earlier=before))
    assert after.regression.settled is before.regression
    assert table(after, test[0]) == pytest.approx(table(Model(task), test[0]), abs=5e-3)
    assert (before.novelty_of(odd) > before.threshold(0.05)).all()
    assert (after.novelty_of(odd) < after.threshold(0.05)).all()
    assert accuracy(after, odd, [0, 1, 2]) == 1 and accuracy(after, *test) >= accuracy(before, *test) - 0.01
    assert after.regression.held_out(np.arange(320, 323)).variance == pytest.approx(
        before.regression.evidence(odd).variance, rel=1e-3
    )
    relabelled = Model(replace(task, targets=np.roll(task.targets, 1)), earlier=after)
    assert relabelled.regression.settled is not before.regression


def test_a_group_larger_than_the_landmarks_is_left_out_as_by_a_fit_without_it(monkeypatch):
    monkeypatch.setattr(sparse, "EXACT_UP_TO", 100)
    world = World(2)
    task = world.task(160)
    vars(task)["groups"] = np.arange(320) % 2
    fit = sparse.fit_regression(task)
    coordinates = fit.fit.landmarks.explain(fit.fit.landmarks.kernel(fit.metric.whiten(task.vectors)))
    ridge = Ridge(kernel.NOISE, fit_intercept=False).fit(
        coordinates[::2].astype(float), np.eye(2)[task.targets[::2]] - 0.5
    )
    assert len(fit.fit.landmarks) < 160
    assert fit.held_out(np.arange(1, 320, 2)).votes == pytest.approx(
        ridge.predict(coordinates[1::2]) + 0.5, abs=0.02
    )


@pytest.mark.parametrize("exact_up_to", [2500, 300])
def test_the_order_of_examples_classes_and_unlabelled_images_changes_no_answer(monkeypatch, exact_up_to):
    """Through landmarks, that holds at each whole fit: here, at 672 examples."""
    monkeypatch.setattr(sparse, "EXACT_UP_TO", exact_up_to)
    world = World(noise=3)
    single, bursts = world.photos([313, 200, 100, 10, 1]), world.frames(*world.photos([3, 3, 3, 3, 0]), 4)
    task = world.task_of(*map(np.concatenate, zip(single, bursts, strict=True)), world.photos(20)[0])
    other, queries = task.subset(world.rng.permutation(len(task.vectors))), world.photos(20)[0]
    other = replace(other, text=task.text[::-1], targets=4 - other.targets, unlabelled=task.unlabelled[::-1])
    assert table(Model(other), queries)[:, [4, 3, 2, 1, 0, 5]] == pytest.approx(
        table(Model(task), queries), abs=5e-3
    )


def test_the_background_ends_with_its_featureless_prompts():
    things = [prompt.startswith("a photo of") for prompt in BACKGROUND_PROMPTS]
    assert things == [True] * (len(things) - FEATURELESS) + [False] * FEATURELESS
