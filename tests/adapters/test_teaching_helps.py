"""More teaching must not make `auto` worse. The trials on real photos are the `trust` benchmark's."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import teaching
from benchmarks.datasets import load_sets
from fewclip.adapters.gaussian_process import sparse
from fewclip.adapters.model import Model
from tests.adapters.tasks import World, accuracy


@pytest.fixture(scope="module")
def photos(data):
    """Two sets, the pets also as `cat, dog`, and photos that belong to none of them."""
    encoder, sets = load_sets(data, ["pets", "trashnet"])
    named = {s.name: s for s in (*sets, teaching.cats_and_dogs(encoder, sets[0]))}
    return named | {"strangers": teaching.unrelated_photos(encoder, data)}


@pytest.mark.real
@pytest.mark.parametrize("name", ["pets", "cat, dog", "trashnet"])
def test_names_alone_hold_the_rate_on_each_set(photos, name):
    members = teaching.first_photos(photos[name], 0, True, photos["strangers"], 1)[0, 0]
    assert members <= 200 * teaching.REJECT


@pytest.mark.real
@pytest.mark.parametrize("even", [True, False], ids=["even", "uneven"])
@pytest.mark.parametrize("name", ["cat, dog", "trashnet"])
def test_the_first_photos_do_not_turn_members_away(photos, name, even):
    for most in (1, 2, 5, 16):
        members = teaching.first_photos(photos[name], most, even, photos["strangers"], 20)[:, 0]
        assert members.mean() <= 200 * teaching.REJECT and np.quantile(members, 0.9) <= 25, most


@pytest.mark.real
@pytest.mark.parametrize(("name", "most"), [("pets", 0), ("cat, dog", 0), ("cat, dog", 4), ("trashnet", 4)])
def test_unrelated_photos_are_still_caught(photos, name, most):
    caught = teaching.first_photos(photos[name], most, True, photos["strangers"], 10)[:, 1].mean()
    assert caught >= 90


@pytest.mark.real
def test_beagles_and_persians_in_one_class_are_no_bursts(photos):
    pets = photos["pets"]
    looks = [pets.labels.index(breed) for breed in ("Beagle", "Persian", "Pug", "Siamese")]
    task = teaching.taught(pets, 6, np.random.default_rng(0), looks)
    task = replace(task, targets=task.targets // 2, text=0 * task.text[:2])
    model = Model(task)
    assert task.distinct.tolist() == [12, 12] and len(teaching.find_suspects(model)) <= 2
    assert np.mean(model.held_out(task.testable).argmax(axis=1) == task.targets) > 0.9
    alone = Model(replace(task.subset(task.targets == 0), text=task.text[:1]))
    assert teaching.turned_away(alone, photos["strangers"]) >= 90


@pytest.mark.real
@pytest.mark.parametrize("plastic", [1, 16, 60])
def test_one_photo_of_glass_keeps_up_with_many_of_plastic(photos, plastic):
    trash = photos["trashnet"]
    pair = trash.labels.index("glass"), trash.labels.index("plastic")
    assert np.ptp(teaching.recalls_beside(trash, plastic, 30, pair)) <= 0.2


@pytest.mark.real
@pytest.mark.parametrize("classes", [2, 4])
def test_two_wrong_labels_are_among_the_first_four_suspects(photos, classes):
    assert teaching.wrong_labels(photos["pets"], classes, 60) >= 95


def test_wrong_labels_that_vouch_for_each_other_come_first():
    world = World(3, noise=1, name_noise=50)
    vectors, targets = world.photos(8)
    assert teaching.find_suspects(Model(world.task_of(vectors, targets))) == []
    wrong = np.where(np.arange(24) < 2, 1, targets)
    assert set(teaching.find_suspects(Model(world.task_of(vectors, wrong)))[:2]) == {0, 1}


@pytest.mark.slow
@pytest.mark.parametrize("kinds", [10, 30])
def test_accuracy_has_no_cliff_where_landmarks_take_over(kinds):
    world, scores = World(2 * kinds, noise=1.2, name_noise=50), []
    (vectors, targets), (queries, truths) = world.photos(1500 // kinds), world.photos(20)
    order = world.rng.permutation(len(vectors))
    for count in (sparse.EXACT_UP_TO, sparse.EXACT_UP_TO + 1, len(order)):
        task = world.task_of(vectors[order[:count]], targets[order[:count]] % 2, world.photos(2)[0])
        model = Model(replace(task, text=0 * world.text[:2]))
        assert model.head.voter is not model.regression.voter  # the unlabelled photos are in use
        scores.append(accuracy(model, queries, truths % 2))
    assert scores[0] > 0.97 and min(scores) >= scores[0] - 0.01
