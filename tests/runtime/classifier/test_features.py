"""Middle features in a classifier: either width, views, and a move from format 1."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageOps

from fewclip.runtime import Classifier, Encoder, FewclipError, FewclipWarning
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.datasets.folders import labelled_images
from tests.conftest import picture

QUERIES = [picture(colour, 99) for colour in ("red", "green", "blue", (120, 120, 40))]


@pytest.fixture(scope="module")
def encoder(tiny):
    return Encoder(tiny)


@pytest.fixture(scope="module")
def photos(shots):
    return labelled_images(shots)


def scores(predictions):
    return np.array([[p.scores[label] for label in sorted(p.scores)] + [p.novelty] for p in predictions])


def task(classifier):
    return classifier.fitted.model.task


def test_features_start_with_the_vector(encoder, plain):
    features = encoder.encode_features(QUERIES)
    assert features.shape == (4, 64 + 2 * 128) and features.dtype == np.float32
    assert np.array_equal(features[:, :64], encoder.encode_image(QUERIES))
    assert np.array_equal(Encoder(plain).encode_features(QUERIES), Encoder(plain).encode_image(QUERIES))
    assert encoder.encode_features([]).shape == (0, 320)


@pytest.mark.parametrize("views", [False, True])
@pytest.mark.parametrize("width", [64, 320])
def test_the_callers_rows_are_neither_changed_nor_kept(encoder, photos, width, views):
    given = 3 * encoder.encode_features(photos[0])[:, :width]
    rows = given.copy()
    classifier = Classifier(encoder, views=views).fit_embeddings(rows, photos[1])
    classifier.predict_embeddings(rows)
    assert np.array_equal(rows, given)
    assert not any(
        np.shares_memory(rows, kept) for kept in (task(classifier).vectors, *task(classifier).pooled)
    )


def test_features_teach_what_photos_teach_and_survive_a_save(encoder, photos, tmp_path):
    taught = Classifier(encoder).fit(*photos)
    same = Classifier(encoder).fit_embeddings(encoder.encode_features(photos[0]), photos[1])
    expected = scores(taught.predict(QUERIES))
    assert len(task(taught).pooled) == 2
    assert scores(same.predict_embeddings(encoder.encode_features(QUERIES))) == pytest.approx(
        expected, abs=1e-4
    )
    for slim in (False, True):
        taught.save(tmp_path / str(slim), slim)
        assert np.array_equal(scores(Classifier.load(tmp_path / str(slim)).predict(QUERIES)), expected)


def test_with_vectors_alone_on_either_side_it_works_from_vectors_alone(encoder, photos):
    narrow = Classifier(encoder, reject=0.1).fit_embeddings(encoder.encode_image(photos[0]), photos[1])
    wide, vectors = Classifier(encoder, reject=0.1).fit(*photos), encoder.encode_image(QUERIES)
    expected = narrow.predict_embeddings(vectors)
    for answers in (narrow.predict(QUERIES), wide.predict_embeddings(vectors)):
        assert scores(answers) == pytest.approx(scores(expected), abs=1e-3)
        assert [p.unknown for p in answers] == [p.unknown for p in expected]
    labels = ["red", "green", "blue", "red"]
    assert wide.evaluate_embeddings(vectors, labels).accuracy == narrow.evaluate(QUERIES, labels).accuracy


def test_one_bare_vector_sets_the_middle_features_aside_until_it_goes(encoder, photos, tmp_path):
    classifier = Classifier(encoder).fit(*photos)
    before = scores(classifier.predict(QUERIES))
    with pytest.warns(FewclipWarning, match="vectors alone"):
        ids = classifier.add_embeddings(encoder.encode_image(QUERIES[0]), "red")
    assert task(classifier).pooled == () and classifier.vectors.shape == (19, 64)
    classifier.save(tmp_path / "mixed")
    classifier = Classifier.load(tmp_path / "mixed")
    classifier.remove(ids)
    assert scores(classifier.predict(QUERIES)) == pytest.approx(before, abs=1e-5)


@pytest.mark.parametrize("width", [63, 65, 319, 321])
def test_another_width_is_refused(encoder, width):
    with pytest.raises(FewclipError, match=r"not \(n, 64\) or \(n, 320\)"):
        Classifier(encoder).add_embeddings(np.ones((1, width)), "red")


def test_nan_among_the_middle_features_is_refused(encoder):
    rows = encoder.encode_features(QUERIES)
    rows[2, -1] = np.nan
    with pytest.raises(FewclipError, match="vector 2 holds NaN"):
        Classifier(encoder).add_embeddings(rows, "red")


def test_a_bundle_of_format_1_opens_on_a_new_export_and_learns_on(plain, encoder, tmp_path):
    old = shutil.copytree(plain.parent / "slim", tmp_path / "old")
    moved = Classifier.load(old, encoder)
    assert [p.label for p in moved.predict(QUERIES)] == [
        p.label for p in Classifier.load(old).predict(QUERIES)
    ]
    with pytest.warns(FewclipWarning, match="fit again from all the photos"):
        moved.add(QUERIES[3], "olive")
    assert moved.predict(QUERIES[3]).label == "olive"


@pytest.mark.parametrize("fixture", ["plain", "tiny"])
def test_views_are_the_mirror_image_and_the_middle(fixture, photos, request, tmp_path):
    encoder = Encoder(request.getfixturevalue(fixture))
    classifier = Classifier(encoder, views=True).fit(*photos)
    classifier.save(tmp_path / "views")
    classifier = Classifier.load(tmp_path / "views")
    classifier.add(frame := picture("red", 7, (50, 40)), "red")
    expected = encoder.encode_features([ImageOps.mirror(frame), frame.crop((5, 4, 45, 36))])
    assert task(classifier).views.shape[:2] == (19, 2) and len(classifier.examples) == 19
    assert task(classifier).views[-1] == pytest.approx(expected, abs=5e-3)
    classifier.add_embeddings(encoder.encode_features(QUERIES[1]), "green")
    assert task(classifier).views.shape[:2] == (20, 2)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 3), st.booleans()), max_size=12))
def test_joining_never_changes_features_that_were_joined_before(steps):
    rng, history = np.random.default_rng(0), [(Features.empty(2), [])]
    for parent, count, wide in steps:
        features, rows = history[parent % len(history)]
        new = rng.integers(1, 99, (count, 5 if wide else 2)).astype(np.float32)
        history.append((features.joined(Features.of_rows(new, 2)), [*rows, *new.tolist()]))
    for features, rows in history:
        assert [features.taking(np.array([i])).rows()[0].tolist() for i in range(len(rows))] == rows
