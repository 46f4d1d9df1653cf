from dataclasses import replace
from types import SimpleNamespace

import faiss
import numpy as np
import pytest
from scipy.special import softmax

from benchmarks import plain_mater
from benchmarks.datasets import SHOTS, load_sets
from fewclip.adapters import sphere
from fewclip.adapters.heads import mater_held_out
from fewclip.adapters.heads import mater_index as support
from fewclip.adapters.heads.mater import POWER, REDUCTIONS
from fewclip.adapters.model import Model
from fewclip.base.errors import FewclipError
from tests.adapters.tasks import World, accuracy

PAPER = {"alpha": 2}


def test_the_frechet_mean_of_an_arc_is_its_mean_angle_and_not_the_euclidean_one():
    angles = np.array([0, 0.1, 2.0])
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    assert sphere.frechet_mean(points) == pytest.approx([np.cos(0.7), np.sin(0.7)], abs=1e-5)
    assert np.array_equal(sphere.frechet_mean(points[:1]), points[0])


def test_the_log_map_keeps_geodesic_lengths_and_the_exponential_undoes_it():
    points = World().strangers(5).astype(float)
    tangents = sphere.log_map(points[0], points[1:])
    assert np.linalg.norm(tangents, axis=1) == pytest.approx(np.arccos(points[1:] @ points[0]), abs=1e-5)
    assert sphere.exp_map(points[0], tangents[0]) == pytest.approx(points[1], abs=1e-5)


@pytest.mark.parametrize("classes", [2, 10, 100])
@pytest.mark.parametrize("shots", SHOTS)
def test_it_is_the_papers_formula(classes, shots):
    world = World(classes, noise=2.5)
    task, (queries, _) = world.task(shots), world.photos(200 // classes)
    ours, plain = Model(task, "mater", PAPER).head.scores(queries), plain_mater.scores(task, queries)
    assert ours == pytest.approx(plain, abs=1e-5)
    assert np.mean(ours.argmax(axis=1) == plain.argmax(axis=1)) >= 0.99


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_alpha_and_the_reductions_with_uneven_classes(reduction):
    world = World()
    task, queries = world.task([1, 2, 9, 4, 30]), world.strangers(20)
    ours = Model(task, "mater", {"alpha": 7.0, "reduction": reduction}).head.scores(queries)
    assert ours == pytest.approx(plain_mater.scores(task, queries, 7.0, reduction), abs=1e-5)


def test_the_label_only_form_needs_only_unlabelled_images():
    world = World()
    task, queries = replace(world.task(0), unlabelled=world.strangers(3)), world.strangers(20)
    ours = Model(task, "mater-text", {"text_scale": 1}).head.scores(queries)
    assert ours == pytest.approx(plain_mater.scores(task, queries, 1.0, None), abs=1e-5)
    assert np.array_equal(
        Model(task, "mater", PAPER).head.scores(queries).argmax(axis=1), ours.argmax(axis=1)
    )


def test_a_query_that_is_an_example_gets_its_label():
    task = World(noise=5).task(2)
    assert np.array_equal(Model(task, "mater", PAPER).head.scores(task.vectors).argmax(axis=1), task.targets)


def plain_held_out(task, index, **options):
    rest = np.arange(len(task.vectors)) != index
    without = replace(task.subset(rest), unlabelled=task.vectors[~rest])
    return plain_mater.scores(without, task.vectors[~rest], **options)[0]


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_left_out_example_scores_as_if_it_had_no_label(reduction):
    task = World().task([3, 2, 5, 3, 3])
    held_out = Model(task, "mater", {**PAPER, "reduction": reduction}).head.held_out(np.array([0, 6]))
    plain = [plain_held_out(task, i, reduction=reduction) for i in (0, 6)]
    assert held_out == pytest.approx(np.array(plain), abs=1e-5)


def test_a_large_sets_held_out_scores_are_estimated_closely(monkeypatch):
    """Each class has several looks, so its distances vary widely."""
    world = World(30, noise=1.2)
    vectors, looks = world.photos(70)
    task, examples = replace(world.task_of(vectors, looks % 6), text=world.text[:6]), np.arange(0, 2100, 7)
    estimated = Model(task, "mater", {"alpha": 1e-6}).head.held_out(examples)
    monkeypatch.setattr(mater_held_out, "SAMPLE", len(vectors))
    exact = Model(task, "mater", {"alpha": 1e-6}).head.held_out(examples)
    assert 0 < np.abs(estimated - exact).mean() < 0.03 * exact.std(axis=1).mean()
    assert np.mean(estimated.argmax(axis=1) == exact.argmax(axis=1)) >= 0.99


@pytest.mark.parametrize(("noise", "name_noise"), [(4, 0.1), (2.5, 9)], ids=["good names", "useless names"])
def test_alpha_auto_is_as_good_as_the_better_extreme(noise, name_noise):
    world = World(10, noise, name_noise)
    task, test = world.task(8), world.photos(60)
    extremes = [
        accuracy(Model(task, "mater", {"alpha": alpha, "centring": 0.5}), *test) for alpha in (0.01, 16)
    ]
    model = Model(task, "mater", {"alpha": "auto"})
    assert np.ptp(extremes) > 0.15 and accuracy(model, *test) > max(extremes) - 0.05


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_the_default_is_the_formula_with_its_stated_departures(reduction):
    world, rng = World(), np.random.default_rng(0)
    task = world.task([2, 3, 9, 4, 12])
    task = replace(task, pooled=(rng.normal(size=(30, 16)).astype(np.float32),))
    rows = np.hstack([world.strangers(20), rng.normal(size=(20, 16))], dtype=np.float32)
    model = Model(task, "mater", {"reduction": reduction})
    points = model.whitened(task.features(slice(None))), model.whitened(rows)
    own = softmax(task.logit_scale * task.vectors @ task.text.T, axis=1)[np.arange(30), task.targets]
    right = np.mean([own[task.targets == c].mean() for c in range(5)])
    skill = ((30 * right + 1) / 32 - 0.2) / 0.8
    scale = max(plain_mater.frechet_mean(task.vectors) @ plain_mater.frechet_mean(task.text), 0.05)
    alpha = model.head.options.alpha
    plain = plain_mater.scores(task, rows[:, :64], alpha, reduction, scale, 1 - skill, POWER, points)
    assert model.scores(rows) == pytest.approx(plain, abs=1e-5)
    label_only = plain_mater.scores(task, rows[:, :64], 1.0, None, scale, 0.5)
    assert Model(task, "mater-text").scores(rows) == pytest.approx(label_only, abs=1e-5)


def test_alpha_auto_chooses_the_reduction_unless_one_is_given():
    """One class is a ring about the other, so its members are on average nearer to that than to their own."""
    world, rng = World(12, noise=0.8), np.random.default_rng(0)
    ring = rng.permutation(world.photos(4)[0])
    middle = sphere.normalise(world.image_cone + rng.normal(0, 0.08, (48, 64))).astype(np.float32)
    task = replace(world.task_of(np.vstack([ring, middle]), np.arange(96) // 48), text=world.text[[0, 0]])
    assert Model(task, "mater", {"power": 1, "features": "vector"}).head.options.reduction.endswith("-min")
    given = {"alpha": "auto", "reduction": "inverse-mean"}
    assert Model(task, "mater", given).head.options.reduction == "inverse-mean"


def test_with_one_photo_a_class_the_names_count_as_far_as_they_are_right():
    def with_one(name_noise, **options):
        world = World(10, 2.5, name_noise)
        return accuracy(Model(world.task(1), "mater", options), *world.photos(60))

    for name_noise, better in ((0.1, 50), (9, 0.01)):
        assert with_one(name_noise) > with_one(name_noise, alpha=better, text_scale=0.3, centring=0.5) - 0.05
    assert with_one(0.1) > with_one(0.1, alpha=0.01) + 0.2


def test_shrinking_the_texts_stops_a_vague_name_from_winning_everything():
    world = World(noise=2, name_noise=0.3)
    text = sphere.normalise(world.text_cone + world.centres * np.array([[0.1], [2], [2], [2], [2]]))
    task, (queries, _) = replace(world.task(2), text=text.astype(np.float32)), world.photos(40)
    wins = []
    for scale in (1, 0.1):
        scores = Model(task, "mater", {"alpha": 100, "text_scale": scale}).head.scores(queries)
        assert scores == pytest.approx(plain_mater.scores(task, queries, 100, text_scale=scale), abs=1e-4)
        label_only = Model(task, "mater-text", {"text_scale": scale}).head.scores(queries)
        assert np.mean(label_only.argmax(axis=1) == scores.argmax(axis=1)) > 0.95
        wins.append(np.mean(scores.argmax(axis=1) == 0))
    assert wins[0] > 0.3 and wins[1] < 0.2  # a fifth of the queries are its own


@pytest.fixture(scope="module")
def large():
    world = World(100, noise=3.5)
    return world.task(support.EXACT_UP_TO // 100 + 10), *world.photos(3)


@pytest.mark.slow
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_large_set_agrees_with_the_formula(large, reduction):
    task, queries, targets = large
    head = Model(task, "mater", {**PAPER, "reduction": reduction}).head
    plain = plain_mater.scores(task, queries, reduction=reduction).argmax(axis=1)
    assert head.support.exact == (reduction != "inverse-mean") and np.mean(plain == targets) < 0.9
    assert np.mean(head.scores(queries).argmax(axis=1) == plain) >= 0.98


@pytest.mark.slow
def test_a_gpu_takes_only_a_large_set_and_its_failure_is_named(large, monkeypatch):
    """A CPU index stands in for the GPU's, so this checks our side only."""
    task, queries, _ = large
    monkeypatch.setattr(support, "gpu_works", lambda: True)
    monkeypatch.setattr(support, "_gpu_resources", lambda: None)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", lambda resources, device, index: index, raising=False)
    assert not Model(World().task(4), "mater", gpu=True).head.support.gpu
    head = Model(task, "mater", PAPER, gpu=True).head
    assert head.support.gpu and head.support.index.ntotal == len(task.vectors)
    assert head.scores(queries[:20]) == pytest.approx(plain_mater.scores(task, queries[:20]), abs=1e-4)

    def fail(*_):
        raise RuntimeError("out of memory")

    head.support.index = SimpleNamespace(search=fail)
    with pytest.raises(FewclipError, match=r"out of memory\); use device cpu"):
        head.scores(queries[:1])


@pytest.mark.real
def test_real_vectors(data):
    _, (eurosat,) = load_sets(data, ["eurosat"])
    for shots in SHOTS:
        task = eurosat.task(shots, 0)
        ours, plain = (
            Model(task, "mater", PAPER).head.scores(eurosat.test),
            plain_mater.scores(task, eurosat.test),
        )
        assert np.mean(ours.argmax(axis=1) == plain.argmax(axis=1)) >= 0.99
    assert eurosat.accuracy(eurosat.test @ eurosat.text.T) == pytest.approx(48, abs=3)
    assert eurosat.accuracy(ours) == pytest.approx(68, abs=5)
    chosen = Model(task, "mater").scores(eurosat.test_features)
    assert eurosat.accuracy(chosen) > eurosat.accuracy(ours) + 12
