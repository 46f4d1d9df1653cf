"""Confidence, "unknown" and bursts."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.datasets import jittered, load_sets
from fewclip.adapters.gaussian_process.bursts import find_copies
from fewclip.adapters.heads.registry import ADAPTERS
from fewclip.adapters.model import Model
from fewclip.adapters.sphere import normalise
from fewclip.runtime.images.image import open_image
from tests.adapters.tasks import World, accuracy


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_confidence_is_the_chance_of_being_right(adapter):
    world = World(8, noise=3.5, name_noise=1.5)
    model, (vectors, targets) = Model(world.task(40), adapter), world.photos(300)
    confidence = model.probabilities(model.head.scores(vectors)).max(axis=1)
    right = model.head.scores(vectors).argmax(axis=1) == targets
    assert 0.3 < right.mean() < 0.9
    for half in np.split(np.argsort(confidence), 2):
        assert confidence[half].mean() == pytest.approx(right[half].mean(), abs=0.08)


@pytest.mark.parametrize("classes", [1, 5])
def test_reject_turns_away_its_share_of_members_and_most_strangers(classes):
    world = World(classes, noise=1)
    model = Model(world.task(200 // classes))
    members, strangers = model.novelty.score(world.photos(400)[0]), model.novelty.score(world.strangers(200))
    for rate in (0.05, 0.2):
        assert np.mean(members > model.threshold(rate)) == pytest.approx(rate, rel=0.5)
    assert np.mean(strangers > model.threshold(0.05)) > 0.9


def test_names_alone_know_a_stranger_by_the_background_prompts():
    world = World(name_noise=0.2, noise=1)
    novelty = Model(world.task(0)).novelty.score(np.vstack([world.photos(40)[0], world.strangers(200)]))
    assert roc_auc_score(np.arange(400) >= 200, novelty) > 0.9


@pytest.mark.parametrize("adapter", ["auto", "mater"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_burst_is_left_out_whole(adapter, shuffled):
    world = World(noise=3, name_noise=50)
    vectors, targets = world.frames(*world.photos(12), 5)
    order = world.rng.permutation(len(vectors)) if shuffled else slice(None)
    task, test = world.task_of(vectors[order], targets[order]), world.photos(200)
    model = Model(task, adapter)
    assert task.distinct.tolist() == [12] * 5
    estimate = np.mean(model.head.held_out(task.testable).argmax(axis=1) == task.targets)
    assert estimate == pytest.approx(accuracy(model, *test), abs=0.15) and estimate < 0.9
    assert np.mean(model.novelty.score(test[0]) > model.threshold(0.05)) < 0.15


def test_distinct_photos_are_no_burst_however_many_or_tight():
    assert World().task(300).distinct.tolist() == [300] * 5
    assert World(noise=0.7).task(8).distinct.tolist() == [8] * 5


def test_vectors_that_share_a_large_mean_are_no_burst_but_their_copies_are():
    """As a shallow cut gives them."""
    world = World(noise=2)
    vectors, targets = world.photos(8)
    vectors = normalise(vectors + 60 * world.strangers(1))
    assert ((vectors - vectors[0]) ** 2).sum(axis=1).max() < 1e-3
    assert world.task_of(vectors, targets).distinct.tolist() == [8] * 5
    assert world.task_of(vectors.repeat(3, axis=0), targets.repeat(3)).distinct.tolist() == [8] * 5


def test_a_class_of_one_burst_cannot_be_left_out():
    world = World()
    assert not len(world.task_of(*world.frames(*world.photos(1), 20)).testable)


def test_copies_are_found_wherever_they_lie():
    vectors = World().strangers(5000)
    vectors[[4999, 17]] = vectors[[3, 9]]
    assert find_copies(vectors) == [(9, 17), (3, 4999)]


@pytest.mark.real
def test_jittered_copies_of_real_photos_flatter_neither_the_estimate_nor_the_threshold(data):
    encoder, (eurosat,) = load_sets(data, ["eurosat"])
    drawn, rng = eurosat.draw(3, 0), np.random.default_rng(0)
    frames = [jittered(open_image(eurosat.train_paths[i]), rng) for i in drawn for _ in range(4)]
    plain = eurosat.task(3, 0)
    task = replace(plain, vectors=encoder.encode_image(frames), targets=plain.targets.repeat(4), origins=None)
    model = Model(task.narrowed())
    estimate = np.mean(model.head.held_out(task.testable).argmax(axis=1) == task.targets[task.testable])
    assert estimate < 0.9
    assert np.mean(model.novelty.score(eurosat.test) > model.threshold(0.05)) < 0.2
