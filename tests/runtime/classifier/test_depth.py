"""A tower that is cut to the task."""

import pickle

import numpy as np
import pytest

from fewclip.runtime import Classifier, Encoder, FewclipError, FewclipWarning
from fewclip.runtime.datasets.folders import labelled_images
from tests.conftest import picture

QUERIES = [picture(colour, 99) for colour in ("red", "green", "blue")]


@pytest.fixture(scope="module")
def encoder(tiny):
    return Encoder(tiny)


def graphs(folder):
    return sorted(path.name for path in folder.glob("model-*/*.onnx"))


def noisy_rows(encoder, telling, count=12):
    """Rows of three classes, in which only the columns `telling` differ between the classes."""
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(3 * count, 320)), [label for label in "abc" for _ in range(count)]
    rows[:, telling] += 3 * rng.normal(size=(3, 320))[:, telling].repeat(count, axis=0)
    return rows, labels


@pytest.mark.parametrize("depth", [1, 2])
def test_a_cut_tower_gives_the_whole_towers_first_groups(encoder, shots, depth, tmp_path):
    classifier, whole = Classifier(encoder, depth=depth).fit(shots), encoder.encode_features(QUERIES)
    last = whole[:, 64 + 128 * (depth - 1) : 64 + 128 * depth]
    expected = np.hstack(
        [last / np.linalg.norm(last, axis=1, keepdims=True), whole[:, 64 : 128 * depth - 64]]
    )
    assert classifier.depth == depth and classifier.encode(QUERIES) == pytest.approx(expected, abs=1e-5)
    answers = classifier.predict(QUERIES)
    assert [p.label for p in answers] == ["red", "green", "blue"]
    for rows in (whole, expected):
        assert [p.confidence for p in classifier.predict_embeddings(rows)] == pytest.approx(
            [p.confidence for p in answers], abs=1e-3
        )
    assert pickle.loads(pickle.dumps(classifier)).predict(QUERIES) == answers
    assert classifier.explain(QUERIES[0]).neighbours[0].example.label == "red"
    assert classifier.evaluate().count == 18

    classifier.save(tmp_path / "slim", slim=True)
    assert graphs(tmp_path / "slim") == [f"image-{depth}.onnx"]
    with Classifier.edit(tmp_path / "slim") as slim:
        assert slim.predict(QUERIES) == answers
        slim.add(picture((20, 20, 20), 0), "dark")
    assert Classifier.load(tmp_path / "slim", encoder).predict(picture((20, 20, 20), 0)).label == "dark"


def test_the_last_block_is_the_whole_tower(encoder):
    assert encoder.depths == [1, 2, 3]
    assert Classifier(encoder, ["red", "blue"], depth=3).predict(QUERIES[0]).label in ("red", "blue")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"depth": 4}, "choose depth 1, 2, 3 or auto"),
        ({"depth": 0}, "depth is 0"),
        ({"depth": "deep"}, "depth is 'deep'"),
        ({"depth": True}, "depth is True"),
        ({"depth": 1, "labels": ["red"]}, "cannot use class names.*at depth 3"),
        ({"depth": 1, "adapter": "mater"}, "which adapter mater needs"),
    ],
)
def test_what_a_cut_cannot_do_is_refused_at_once(encoder, keywords, message):
    with pytest.raises(FewclipError, match=message):
        Classifier(encoder, **keywords)


@pytest.mark.parametrize("depth", [1, "auto"])
def test_format_1_cannot_be_cut(plain, depth):
    with pytest.raises(FewclipError, match="export the model again"):
        Classifier(plain, depth=depth)


def test_a_cut_needs_the_middle_features(encoder, shots, plain, tmp_path):
    classifier = Classifier(encoder, depth=2).fit(shots)
    with pytest.raises(FewclipError, match="encode_features"):
        classifier.predict_embeddings(encoder.encode_image(QUERIES))
    classifier.save(tmp_path / "cut")
    with pytest.raises(FewclipError, match="lacks image-2.onnx"):
        Classifier.load(tmp_path / "cut", plain)


@pytest.mark.parametrize(("telling", "depth"), [(slice(0, 320), 1), (slice(192, 320), 2), (slice(0, 64), 3)])
def test_auto_takes_the_least_depth_that_tells_the_classes_apart(encoder, telling, depth):
    classifier = Classifier(encoder, depth="auto").fit_embeddings(*noisy_rows(encoder, telling))
    assert classifier.depth == depth and classifier.settings["depth"] == "auto"


def test_auto_chooses_again_at_each_fit(encoder):
    classifier = Classifier(encoder, list("abc"), depth="auto")
    assert classifier.fit_embeddings(*noisy_rows(encoder, slice(0, 320))).depth == 1
    assert classifier.fit_embeddings(*noisy_rows(encoder, slice(0, 64))).depth == 3
    assert classifier.names == {label: (label,) for label in "abc"}


def test_auto_keeps_the_whole_tower_when_the_photos_are_too_few(encoder, shots):
    with pytest.warns(FewclipWarning, match="keeps the whole tower: it needs 8 distinct photos"):
        assert Classifier(encoder, depth="auto").fit(*labelled_images(shots)).depth == 3
    with pytest.warns(FewclipWarning, match="'d' has 0"):
        assert (
            Classifier(encoder, ["d"], depth="auto").fit_embeddings(*noisy_rows(encoder, slice(320))).depth
            == 3
        )
