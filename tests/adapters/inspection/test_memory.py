"""The bank, its index and the threshold, on made-up patches and against plain numpy."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from fewclip.adapters.inspection import bank
from fewclip.adapters.inspection.calibration import Calibration, hold_out, worst_counts
from fewclip.adapters.inspection.doubts import with_doubts
from fewclip.adapters.inspection.memory import Memory
from fewclip.adapters.inspection.scales import DETAIL, SCALES, fold, texture, unit, view_of
from fewclip.adapters.inspection.scorer import Scorer, peaking_at

SIDE, WIDTH = 16, 24
PIECES = unit(np.random.default_rng(0).normal(size=(3, WIDTH)))  # a board, a nut and a chip
GOOD = np.array([[1, 0, 2, 0], [0, 2, 0, 0], [1, 0, 1, 0], [0, 0, 0, 2]])


def view(seed, places=GOOD, tint=0):
    """Each piece covers 4 x 4 patches. A tint is a colour that the patches do not show."""
    rng, pieces = np.random.default_rng(seed), np.kron(places, np.ones((4, 4), int))
    grid = PIECES[pieces] + rng.normal(0, 0.03, (SIDE, SIDE, WIDTH))
    return seen_as(grid, 60 + 50 * pieces[..., None] + rng.normal((tint, 0, 0), 4, (SIDE, SIDE, 3)))


def seen_as(grid, colours=None):
    colours = np.ones((SIDE, SIDE, 3)) if colours is None else colours
    return view_of(unit(grid).astype(np.float32), colours, colours.repeat(8, 0).repeat(8, 1), SIDE)


def memory_of(views):
    signatures = unit(np.random.default_rng(0).normal(size=(len(views), 32)))
    memory = Memory.empty(views[:1], signatures[0])
    for seen, signature in zip(views, signatures, strict=True):
        memory = memory.adding([seen], None, signature)
    return memory


def scorer_of(memory):
    return Scorer(Calibration(memory, hold_out(memory, SIDE)), SIDE)


@pytest.fixture(scope="module")
def scorer():
    return scorer_of(memory_of([view(seed) for seed in range(10)]))


def nearest(grid, others):
    rows = np.concatenate([other.detail.reshape(-1, WIDTH) for other in others])
    return 1 - (grid @ rows.T).max(axis=-1)


@pytest.mark.parametrize("least", [0, 10**6], ids=["searched", "tabled"])
def test_a_patchs_distance_is_the_cosine_distance_to_the_nearest_good_one(scorer, monkeypatch, least):
    monkeypatch.setattr(bank, "_LEAST_SEARCH", least)
    expected = nearest(view(50).detail, [view(seed) for seed in range(10)])
    np.testing.assert_allclose(scorer.indexes[0][0].search(view(50).detail)[0], expected, atol=2e-4)


def test_a_search_shared_between_threads_finds_the_same_patches(scorer, monkeypatch):
    monkeypatch.setattr(bank, "_THREAD_WORK", 1)
    distances, nearest = Scorer(scorer.calibration, SIDE, threads=3).indexes[0][0].search(view(50).detail)
    expected = scorer.indexes[0][0].search(view(50).detail)
    np.testing.assert_allclose(distances, expected[0], atol=1e-6)
    assert np.mean(nearest == expected[1]) > 0.99


def test_each_photo_is_measured_against_the_others_alone(scorer):
    views = [view(seed) for seed in range(10)]
    distances = [nearest(seen.detail, views[:i] + views[i + 1 :]).ravel() for i, seen in enumerate(views)]
    expected = np.sort(distances)[:, -worst_counts(SIDE)[0] :].mean(axis=1)
    np.testing.assert_allclose(scorer.calibration.distances[::2, 0, 0], expected, atol=2e-4)


@pytest.mark.parametrize(
    "changes",
    [{(0, 0): 0}, {(1, 3): 1}, {(2, 2): 0, (3, 1): 1}, {(0, 0): 2, (0, 2): 1}],
    ids=["missing", "extra", "misplaced", "swapped"],
)
def test_a_fault_made_of_normal_patches_fails_at_its_place(scorer, changes):
    places = GOOD.copy()
    places[tuple(np.array([*changes]).T)] = [*changes.values()]
    found = scorer.find(0, view(50, places))
    assert scorer.indexes[0][0].search(found.view.detail)[0].max() < 0.03  # no patch is new
    assert found.score > 2 * scorer.calibration.threshold(0.05)
    assert tuple(np.array(np.unravel_index(found.heat.argmax(), found.heat.shape)) // 4) in changes


def test_a_colour_that_the_tower_misses_fails(scorer):
    usual = np.median([scorer.find(0, view(seed)).score for seed in range(50, 55)])
    assert usual < scorer.calibration.threshold(0.05) < scorer.find(0, view(50, tint=40)).score


def test_pieces_that_are_each_in_a_right_place_fail_if_they_never_come_together():
    other, mixed = GOOD.copy(), GOOD.copy()
    other[0, 0] = other[2, 2] = mixed[0, 0] = 2
    scorer = scorer_of(memory_of([view(seed, (GOOD, other)[seed % 2]) for seed in range(12)]))
    good, bad = (scorer.find(0, view(50, places)).score for places in (other, mixed))
    assert good < 1.5 < 3 < bad


def test_a_plain_taught_defect_lifts_its_like_and_no_patch_that_is_nearer_to_the_good_ones(scorer):
    def marked(seed, depth):
        grid = view(seed).detail.copy()
        grid[4:6, 0:2] += depth * unit(np.random.default_rng(1).normal(size=WIDTH))
        return view(seed)._replace(detail=unit(grid).astype(np.float32))

    taught = scorer.knowing([scorer.defect(0, scorer.find(0, marked(50, 2)))])
    faint, alike = marked(51, 0.4), marked(52, 1.5)
    assert taught.find(0, faint).score == scorer.find(0, faint).score
    assert taught.find(0, alike).score > 2 * scorer.find(0, alike).score


def test_the_texture_is_the_variogram_written_out():
    pixels = np.random.default_rng(0).integers(0, 256, (50, 62, 3), np.uint8).cumsum(axis=1) // 62
    grey = pixels[4:46, 5:57].reshape(21, 2, 26, 2, 3).mean(axis=(1, 3, 4))
    logs = [
        np.log(np.mean([(grey[y + a, x + b] - grey[y + c, x + d]) ** 2 for y, x in np.ndindex(13, 18)]) + 64)
        / 2
        for k in (2, 4, 8)
        for a, b, c, d in ((0, 0, k, 0), (0, 0, 0, k), (0, 0, k, k), (k, 0, 0, k))
    ]
    np.testing.assert_allclose(texture(pixels.astype(np.uint8)).ravel(), logs - np.mean(logs), atol=1e-4)


def cloth(seed, fineness=0.6, light=1.0):
    """Patches that show nothing of it, over noise whose threads run on for a while."""
    noise = np.random.default_rng(seed).normal(size=(256, 256))
    threads = np.fft.irfft(np.fft.rfft(noise) / (1 + np.arange(129) / (10 * fineness)))
    pixels = (light * (120 + 35 * threads / threads.std())).clip(0, 255)[..., None].repeat(3, 2)
    return view(seed)._replace(texture=texture(pixels.astype(np.uint8)))


def test_another_weave_fails_where_the_patches_miss_it_and_passes_once_it_is_taught():
    good = [*map(cloth, range(10))]
    scorer, taught = (scorer_of(memory_of(views)) for views in (good, [*good, cloth(20, 2)]))
    threshold = scorer.calibration.threshold(0.05)
    assert scorer.find(0, cloth(21, light=0.85)).score < threshold < scorer.find(0, cloth(22, 2)).score
    assert taught.find(0, cloth(22, 2)).score < taught.calibration.threshold(0.05)


def test_faults_of_the_weave_look_alike_and_unlike_a_local_defect_or_the_opposite_fault():
    scorer, stained = scorer_of(memory_of([*map(cloth, range(10))])), cloth(24)
    stained.detail[5:7, 5:7] = unit(np.ones(WIDTH))
    views = cloth(21, 2), cloth(22, 2.5), cloth(23, 0.2), stained
    fine, *others = (scorer.look(0, scorer.find(0, seen)) for seen in views)
    alike, opposite, local = np.array(others) @ fine
    assert alike > 0.9 and opposite < 0 and abs(local) < 0.1


def test_a_taught_defect_is_stressed_only_where_it_stands_out():
    """A good part may have just the weave of a stained one, or just the patches of a wrongly woven one."""
    scorer, stained, woven = scorer_of(memory_of([*map(cloth, range(10))])), cloth(20), cloth(21, 2)
    stained.detail[5:7, 5:7] = unit(np.ones(WIDTH))
    for bad, good in ((stained, cloth(20)), (woven, cloth(21))):
        taught = scorer.knowing([scorer.defect(0, scorer.find(0, bad))])
        assert taught.find(0, bad).score > 2 * scorer.find(0, bad).score
        assert taught.find(0, good).scores == scorer.find(0, good).scores


def test_a_warmer_light_passes_and_a_part_of_another_colour_fails():
    def plain(seed, colour=(150, 150, 150)):
        rng = np.random.default_rng(seed)
        return seen_as(view(seed).detail, colour + rng.normal(0, 1, (SIDE, SIDE, 3)))

    scorer = scorer_of(memory_of([*map(plain, range(10))]))
    warm, brass = (scorer.find(0, plain(20, colour)).score for colour in ((159, 150, 141), (185, 160, 95)))
    assert warm < scorer.calibration.threshold(0.05) < brass


def test_a_colour_between_those_of_the_good_kinds_fails():
    def filled(seed, colour):
        rng, pieces = np.random.default_rng(seed), np.kron(GOOD, np.ones((4, 4), int))
        colours = np.where(pieces[..., None] == 1, colour, 90) * rng.uniform(0.95, 1.05)
        return seen_as(PIECES[pieces] + rng.normal(0, 0.03, (SIDE, SIDE, WIDTH)), colours)

    kinds = np.array([(230, 150, 30), (150, 30, 50), (220, 210, 150)])
    scorer = scorer_of(memory_of([filled(seed, kinds[seed % 3]) for seed in range(12)]))
    right, wrong = (scorer.find(0, filled(20, colour)).score for colour in (kinds[0], kinds[[0, 2]].mean(0)))
    assert right < scorer.calibration.threshold(0.05) < wrong


def test_a_span_leaves_what_ridge_regression_does():
    rng = np.random.default_rng(0)
    rows, row = rng.normal(size=(6, 30)).astype(np.float32), rng.normal(size=30)
    centred, wanted = rows - rows.mean(axis=0), row - rows.mean(axis=0)
    fit = Ridge(0.05 * np.square(centred).sum() / 6, fit_intercept=False).fit(centred.T, wanted)
    np.testing.assert_allclose(bank.Span(rows).residual(row), wanted - fit.predict(centred.T), atol=1e-4)


@pytest.mark.parametrize(("score", "worst"), [(0.5, 3), (0.95, 3), (5.0, 3), (5.0, 1), (0.0, 1)])
def test_a_maps_peak_is_the_score_and_its_order_is_kept(score, worst):
    heat = np.linspace(0, 1, 12, dtype=np.float32).reshape(3, 4)
    matched = peaking_at(heat, score, worst)
    assert matched.max() == pytest.approx(score) and matched.min() >= 0 <= np.diff(matched.ravel()).min()


@pytest.mark.parametrize("reject", [0.02, 0.1, 0.3])
def test_the_threshold_fails_the_stated_share_of_new_parts(scorer, reject):
    rng, memory, rates = np.random.default_rng(0), scorer.calibration.memory, []
    for _ in range(300):
        held, new = rng.lognormal(0, 0.2, (20, 1, 1)) * np.eye(len(SCALES))[0], rng.lognormal(0, 0.2, 200)
        calibration = Calibration(memory, held)
        rates.append(np.mean(new * calibration.gains[0, 0] > calibration.threshold(reject)))
    assert np.mean(rates) == pytest.approx(reject, abs=0.05) and np.mean(rates) < 1.5 * reject


def test_a_threshold_that_restless_patches_lift_does_not_dull_steady_colours(scorer):
    rng, failing_from = np.random.default_rng(0), []
    for spread in (0.4, 0.8):
        held = np.ones((20, 1, len(SCALES)))
        held[::2, 0, 0] = np.exp(spread * rng.permutation(np.linspace(-1, 1, 10)))
        calibration = Calibration(scorer.calibration.memory, held)
        threshold = calibration.threshold(0.1)
        failing_from.append((threshold, threshold**3 / calibration.final_gains[0, 3]))
    (low, first), (high, second) = failing_from
    assert high > 1.2 * low and second == pytest.approx(first) == pytest.approx((1.3 / 0.55) ** 3)


def test_one_odd_photo_does_not_make_near_duplicates_of_the_rest():
    memory = memory_of([*map(view, range(8)), view(8, np.ones_like(GOOD))])
    memory.signatures[:8] = unit(memory.signatures[:8] / 10 + memory.signatures[0])
    assert memory.groups.tolist() == list(range(9))
    calibration, clean = (scorer_of(m).calibration for m in (memory, memory.keeping(np.arange(9) < 8)))
    assert calibration.outliers[8] and calibration.threshold(0.05) < 1.1 * clean.threshold(0.05)


@pytest.mark.parametrize("photos", [20, 70], ids=["past the index", "past the bank"])
def test_the_first_photo_is_no_outlier_for_having_covered_the_rest(photos):
    rng, views = np.random.default_rng(0), []
    for _ in range(photos):  # each has 8 patches that are plain and exact, among others that vary
        grid = PIECES[0] + rng.normal(0, 0.03, (SIDE, SIDE, WIDTH))
        grid[0, :8] = PIECES[1]
        views.append(seen_as(grid))
    scores = scorer_of(memory_of(views)).calibration.scores
    assert scores[0] < 1.3 * np.median(scores)


def test_folding_keeps_cosines():
    rng = np.random.default_rng(0)
    rows = unit(rng.normal(size=(40, 1000)) + rng.normal(size=1000))
    assert fold(rows).shape == (40, 256) and np.abs(fold(rows) @ fold(rows).T - rows @ rows.T).mean() < 0.05


def test_a_full_bank_keeps_to_its_budget_and_keeps_what_is_rare(monkeypatch):
    monkeypatch.setattr(bank, "INDEX_PHOTOS", 4)
    rare, kept = view(99).detail.copy(), bank.Bank.empty(replace(DETAIL, budget=100_000), 1, SIDE**2)
    rare[5, 5] = -PIECES[0]
    for shot in range(60):
        kept = kept.adding(rare if shot == 7 else view(shot).detail, shot)
    index = bank.Index(kept)
    assert kept.rows.nbytes <= 100_000 and len(index.points) == 4 * SIDE**2 and len(set(kept.shots)) == 60
    assert index.search(rare)[0][5, 5] < 1e-3 and index.search(view(100).detail)[0].max() < 0.03
    without = kept.renumbered(np.where(np.arange(60) == 7, -1, np.arange(60)))
    assert bank.Index(without).search(rare)[0][5, 5] > 0.3


def test_the_index_is_as_large_after_sixteen_photos_as_after_many():
    views = [view(seed) for seed in range(40)]
    few, many = (bank.Index(memory_of(views[:count]).banks[0][0]) for count in (16, 40))
    assert len(few.points) == len(many.points) and sum(scale.budget for scale in SCALES) <= 22_000_000


def marked(seed):
    """With a mark on 2 x 2 patches."""
    grid = view(seed).detail.copy()
    grid[5:7, 1:3] += 0.7 * unit(np.random.default_rng(99).normal(size=WIDTH))
    return seen_as(grid)


def doubting(views):
    memory = memory_of(views)
    return with_doubts(Calibration(memory, hold_out(memory, SIDE)), SIDE)


def detail_score(memory, seen):
    return scorer_of(memory).find(0, seen).scores[0]


def test_a_mark_that_one_photo_alone_shows_does_not_teach_its_like():
    views = [*map(view, range(10)), marked(10)]
    plain, doubted = memory_of(views), doubting(views)
    assert detail_score(plain, marked(50)) < 1.4 and detail_score(doubted, marked(50)) > 2
    assert detail_score(doubted, marked(10)) == pytest.approx(1, abs=0.02), "the photo itself passes"
    assert detail_score(doubted, view(50)) == pytest.approx(detail_score(plain, view(50)), abs=0.01)
    np.testing.assert_array_equal(hold_out(doubted, SIDE), hold_out(plain, SIDE))


def test_a_patchs_distance_from_a_doubted_one_is_their_cosine_distance_and_the_doubt():
    kept, query = doubting([*map(view, range(10)), marked(10)]).banks[0][0], marked(50).detail
    expected = (1 - query @ kept.rows.T.astype(float) + kept.doubts).min(axis=-1)
    assert np.count_nonzero(kept.doubts) >= 4
    np.testing.assert_allclose(bank.Index(kept).search(query)[0], expected, atol=5e-4)


def test_a_mark_is_believed_among_few_photos_when_two_show_it_and_when_it_is_added_later():
    good = [*map(view, range(10))]
    added = doubting([*good, marked(10)]).adding([marked(11)], None, unit(np.ones(32)))
    for memory in (doubting([*good[:5], marked(10)]), doubting([*good, marked(10), marked(11)]), added):
        assert detail_score(memory, marked(50)) < 1.4


def test_doubts_outlast_saving_and_merging():
    doubted = doubting([*map(view, range(10)), marked(10)])
    for memory in (Memory.from_arrays(doubted.arrays()), memory_of([view(20)]).joined(doubted)):
        assert detail_score(memory, marked(50)) > 2
