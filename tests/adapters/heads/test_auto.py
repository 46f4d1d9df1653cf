from dataclasses import replace

import numpy as np
import pytest

from benchmarks.baselines import names_and_ridge
from benchmarks.datasets import load_sets
from fewclip.adapters.model import Model
from tests.adapters.tasks import World, accuracy


def test_useless_names_fade_and_good_ones_help():
    good, bad = World(10, noise=3, name_noise=0.2), World(10, noise=3, name_noise=50)
    for world, least in ((good, 0.1), (bad, -0.02)):
        task, test = world.task(4), world.photos(100)
        unnamed = Model(replace(task, text=0 * task.text))
        assert accuracy(Model(task), *test) >= accuracy(unnamed, *test) + least


def test_one_photo_holds_its_own_beside_two_hundred():
    world = World(2, name_noise=50)
    model, (vectors, targets) = Model(world.task([1, 200])), world.photos(100)
    assert min(accuracy(model, vectors[targets == c], c) for c in (0, 1)) > 0.7


def test_classes_without_photos_are_still_found_by_name():
    world = World(6, name_noise=0.3)
    model, (vectors, targets) = Model(world.task([8, 8, 8, 0, 0, 0])), world.photos(50)
    assert accuracy(model, vectors[:150], targets[:150]) > 0.9
    assert accuracy(model, vectors[150:], targets[150:]) > 0.8


def test_unlabelled_images_help_and_stay_out_of_the_estimate():
    world = World(noise=2, name_noise=50)
    task, test = world.task(2), world.photos(100)
    alone, helped = Model(task), Model(replace(task, unlabelled=world.photos(40)[0]))
    assert accuracy(helped, *test) > accuracy(alone, *test) + 0.02
    assert np.array_equal(helped.head.held_out(task.testable), alone.head.held_out(task.testable))


@pytest.mark.real
@pytest.mark.parametrize("shots", [1, 16])
def test_it_is_level_with_its_plain_form_and_far_past_zero_shot_on_real_vectors(data, shots):
    _, (eurosat,) = load_sets(data, ["eurosat"])
    # The two differ by 0.8 points from draw to draw, so it takes many to tell 0.3.
    tasks = [eurosat.task(shots, seed) for seed in range(40)]
    ours = np.mean([eurosat.accuracy(Model(task).scores(eurosat.test)) for task in tasks])
    assert (
        ours >= np.mean([eurosat.accuracy(names_and_ridge(task, eurosat.test, None)) for task in tasks]) - 0.3
    )
    assert ours >= eurosat.accuracy(eurosat.test @ eurosat.text.T) + 10


@pytest.mark.parametrize("case", ["all taught", "one untaught", "unlabelled", "names only"])
def test_answers_in_one_pass_are_the_heads_and_the_noveltys_own(case):
    world = World(noise=3)
    task, queries = world.task(0 if case == "names only" else 4), world.photos(100)[0]
    if case == "one untaught":
        task = replace(task, vectors=task.vectors[task.targets > 0], targets=task.targets[task.targets > 0])
    if case == "unlabelled":
        task = replace(task, unlabelled=world.photos(20)[0])
    model = Model(task)
    probabilities, novelties = map(np.array, zip(*model.answers(queries), strict=True))
    assert probabilities == pytest.approx(model.probabilities(model.head.scores(queries)), abs=1e-4)
    assert novelties == pytest.approx(model.novelty.score(queries), abs=1e-3)


def pooled_share(task):
    points = Model(task).whitened(task.features(slice(None)))
    return (points[:, task.dim :] ** 2).sum() / (points**2).sum()


def test_the_pooled_share_falls_where_the_names_are_right_or_the_groups_mislead():
    right, wrong = World(noise=1, name_noise=0.1), World(noise=1, name_noise=50)
    assert (
        pooled_share(right.wide_task_of(*right.rows(1)))
        < 0.6
        < 0.8
        < pooled_share(wrong.wide_task_of(*wrong.rows(1)))
    )
    world = World(noise=1)
    task = replace(world.wide_task_of(*world.rows(16)), text=0 * world.text)
    bad_groups = replace(task, pooled=tuple(world.rng.permutation(group) for group in task.pooled))
    bad_vectors = replace(task, vectors=world.rng.permutation(task.vectors))
    assert pooled_share(bad_groups) < 0.3 < 0.7 < pooled_share(bad_vectors)
