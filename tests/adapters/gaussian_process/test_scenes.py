"""Photos of one scene are held out together, and tidy photos are not taken for one."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

from benchmarks.datasets import load_sets, origins_of, set_folders
from benchmarks.trust import on_later_photos
from fewclip.adapters.estimates import estimate
from fewclip.adapters.gaussian_process import scenes, sparse
from fewclip.adapters.gaussian_process.kernel import NOISE, gaussian
from fewclip.adapters.gaussian_process.scenes import CELLS, SIDE, Origins, signatures_of
from fewclip.adapters.model import Model
from fewclip.adapters.sphere import normalise
from fewclip.adapters.suspects import doubts_of_examples, rank_suspects
from fewclip.runtime import labelled_images
from tests.adapters.tasks import World, accuracy


def origins(places, frames=-1, times=np.nan):
    """Of photos that each show the textured background with this number, in their own light and noise."""
    rng = np.random.default_rng(0)
    backgrounds = rng.normal(0, 20, (max(places) + 1, SIDE, SIDE))[places]
    greys = (
        120 + rng.uniform(0.5, 1.5, (len(places), 1, 1)) * backgrounds + rng.normal(0, 8, backgrounds.shape)
    )
    return Origins(signatures_of(greys), *np.broadcast_arrays(frames, times, places)[:2])


def camera(world, each, count):
    """Rows in which the scene weighs more than the class. Each class has `each` scenes of `count` photos."""
    vectors, targets = world.photos(each * count)
    places = np.arange(len(targets)) // count
    return (
        normalise(vectors + 0.9 * normalise(world.strangers(len(targets)) - world.image_cone / 3)[places]),
        targets,
        places,
    )


def taught(world, each, count):
    vectors, targets, places = camera(world, each, count)
    return replace(world.task_of(vectors.astype(np.float32), targets), origins=origins(places))


@pytest.mark.parametrize("exact_up_to", [2500, 200], ids=["exact", "sparse"])
def test_the_estimate_and_the_threshold_hold_on_new_scenes(monkeypatch, exact_up_to):
    monkeypatch.setattr(sparse, "EXACT_UP_TO", exact_up_to)
    world = World(4, name_noise=50)
    task, (queries, truths, _) = taught(world, 8, 8), camera(world, 150, 1)
    by_scene, by_photo = Model(task), Model(replace(task, origins=None))
    later, figures = accuracy(by_scene, queries, truths), estimate(by_scene)
    assert figures.low < later < figures.high < estimate(by_photo).low
    unknown = [np.mean(m.novelty_of(queries) > m.threshold(0.05)) for m in (by_scene, by_photo)]
    assert unknown[0] < 0.1 and unknown[1] > 0.3
    assert len(rank_suspects(doubts_of_examples(by_scene))) <= 1


def test_holding_a_scene_out_is_a_fit_without_it():
    task = taught(World(3), 4, 5)
    regression, out = Model(task).regression, task.groups == task.groups[0]
    points = regression.metric.whiten(task.vectors).astype(np.float64)
    inverse = np.linalg.inv(gaussian(points[~out], points[~out]) + NOISE * np.eye((~out).sum()))
    across = gaussian(points[out], points[~out])
    held = regression.held_out(np.flatnonzero(out))
    assert out.sum() == 5
    assert held.variance == pytest.approx(1 + NOISE - (across @ inverse * across).sum(axis=1), abs=1e-3)
    assert (
        held.votes.argmax(axis=1).tolist()
        == (across @ inverse @ np.eye(3)[task.targets[~out]]).argmax(axis=1).tolist()
    )


def test_scenes_are_the_clusters_of_average_linkage():
    rng = np.random.default_rng(0)
    drift = rng.normal(0, 1, (120, SIDE, SIDE))
    greys = 20 * np.stack([drift[i : i + 12].sum(axis=0) for i in rng.permutation(108)[:70]])
    known = Origins(signatures_of(greys + rng.normal(0, 20, greys.shape)), np.full(70, -1), np.zeros(70))
    distances = 1 - known.signatures.astype(float) @ known.signatures.T / CELLS
    reference = AgglomerativeClustering(None, metric="precomputed", linkage="average", distance_threshold=0.7)
    found = scenes.find_scenes(known, np.arange(70), rng.permutation(70))
    assert 3 < len(set(found)) < 20 and adjusted_rand_score(found, reference.fit_predict(distances)) == 1


def test_photos_past_the_sample_join_their_scenes_in_any_order(monkeypatch):
    monkeypatch.setattr(scenes, "_SAMPLE", 60)
    task = taught(World(2), 3, 30)
    order = np.random.default_rng(0).permutation(180)
    assert adjusted_rand_score(task.groups, np.arange(180) // 30) == 1
    assert adjusted_rand_score(task.subset(order).groups, order // 30) == 1


def test_one_object_on_a_plain_or_shaded_background_is_no_scene():
    rng, greys = np.random.default_rng(0), []
    for shade in [0, 80] * 10:
        picture = Image.fromarray(240 - shade * np.linspace(0, 1, 256) ** 2 + rng.normal(0, 2, (256, 256)))
        ImageDraw.Draw(picture).regular_polygon((128, 128, 80), 6, rng.uniform(0, 3), fill=60)
        greys.append(np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BOX)))
    known = Origins(signatures_of(np.array(greys)), np.full(20, -1), np.zeros(20))
    assert len(set(scenes.find_scenes(known, np.arange(20), np.arange(20)))) == 20


def test_a_fixed_camera_is_held_out_by_stretches_of_time():
    times = np.random.default_rng(0).permutation(24) * 60.0
    task = replace(World(2).task(12), origins=origins(np.zeros(24, int), times=times))
    for members in task.members:
        assert adjusted_rand_score(task.groups[members], times[members].argsort().argsort() // 3) == 1
    assert scenes.scene_counts(task.origins, task.scenes, task.members).tolist() == [1, 1]
    daily = task.origins._replace(times=times * 1440)
    assert scenes.scene_counts(daily, task.scenes, task.members).tolist() == [12, 12]


def test_the_regions_of_a_frame_stay_together():
    frames = np.arange(48) % 8
    task = replace(World(2).task(24), origins=origins(np.arange(48), frames, frames * 60.0))
    assert adjusted_rand_score(task.groups, frames // 2) == 1


@pytest.mark.parametrize("frames", [-1, 0])
@pytest.mark.parametrize("adapter", ["auto", "mater", "linear-probe", "tip-adapter"])
def test_no_class_is_held_out_whole(adapter, frames):
    task = replace(World(3).task([1, 2, 9]), origins=origins(np.zeros(12, int), frames))
    assert [len(set(task.groups[members])) for members in task.members] == [1, 2, 4]
    assert np.isfinite(Model(task, adapter).held_out(task.testable)).all()


@pytest.mark.real
def test_a_camera_traps_estimate_holds_on_its_later_photos(data):
    estimated, later, unknown = on_later_photos(load_sets(data / "cameras", ["trap"], "resnet18-int8")[1][0])
    assert -10 < estimated - later < 8 and later > 62 and unknown < 10


@pytest.mark.slow
def test_tidy_photos_make_no_scenes(data):
    for folder in set_folders(data):
        paths = labelled_images(folder / "train")[0][:150]
        each = np.arange(len(paths))
        assert len(set(scenes.find_scenes(origins_of(paths), each, each))) == len(paths), folder.name
