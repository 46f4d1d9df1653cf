"""What every adapter promises, through the public API."""

from collections import Counter

import numpy as np
import pytest

from fewclip.adapters.heads.registry import ADAPTERS, list_adapters
from fewclip.runtime import Classifier, Encoder, FewclipError
from tests.conftest import COLOURS, picture

pytestmark = pytest.mark.parametrize("adapter", ADAPTERS)


@pytest.fixture(scope="module")
def encoder(tiny):
    return Encoder(tiny)


@pytest.fixture(scope="module")
def photos(encoder):
    """Examples, their labels, and other photos with the same labels."""
    labels = [colour for colour in COLOURS for _ in range(6)]
    train, test = (encoder.encode_image([picture(c, [n, i]) for i, c in enumerate(labels)]) for n in (0, 1))
    return train, labels, test


@pytest.fixture
def taught(encoder, photos, adapter):
    return Classifier(encoder, list(COLOURS), adapter=adapter).fit_embeddings(*photos[:2])


def table(classifier, vectors, labels=COLOURS):
    """Probabilities in the order of `labels`, then the novelty."""
    return np.array(
        [[*(p.scores[x] for x in labels), p.novelty] for p in classifier.predict_embeddings(vectors)]
    )


def test_scores_are_probabilities_in_the_order_of_the_head(taught, photos):
    raw = taught.fitted.model.head.scores(photos[2])
    for prediction, row in zip(taught.predict_embeddings(photos[2]), raw, strict=True):
        assert list(prediction.scores) == [taught.labels[c] for c in np.argsort(-row)]
        assert (prediction.label, prediction.confidence) == next(iter(prediction.scores.items()))
        assert sum(prediction.scores.values()) == pytest.approx(1)


def test_an_answer_depends_on_no_other_query(taught, photos):
    whole = table(taught, photos[2])
    assert table(taught, photos[2][::-1])[::-1] == pytest.approx(whole, abs=1e-3)
    assert table(taught, photos[2][4:5]) == pytest.approx(whole[4:5], abs=1e-3)
    assert np.array_equal(table(taught, photos[2]), whole)
    assert taught.predict_embeddings(photos[2][:0]) == []


def test_the_order_of_the_examples_does_not_matter(taught, photos):
    train, labels, test = photos
    before = table(taught, test)
    after = table(taught.fit_embeddings(train[::-1], labels[::-1]), test)
    assert after == pytest.approx(before, abs=0.02)


def test_photos_teach_where_names_are_useless(taught, photos, adapter):
    accuracy = taught.evaluate_embeddings(photos[2], photos[1]).accuracy
    assert accuracy < 0.7 if adapter in ("zero-shot", "mater-text") else accuracy > 0.8


def test_without_images_it_is_zero_shot(encoder, photos, adapter):
    ours, plain = (Classifier(encoder, list(COLOURS), adapter=name).fit() for name in (adapter, "zero-shot"))
    assert np.array_equal(table(ours, photos[2]), table(plain, photos[2]))


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::fewclip.runtime.FewclipWarning")
@pytest.mark.parametrize("chosen", [[0], [0, 1, 2], [0, 0, 0], [0, 6], [0, 6, 12], [0, 6, 7, 8, 9]], ids=str)
@pytest.mark.parametrize("declared", [None, list(COLOURS)], ids=["taught", "declared"])
def test_one_class_one_photo_copies_and_classes_without_photos(encoder, photos, adapter, chosen, declared):
    train, labels, test = photos
    classifier = Classifier(encoder, declared, adapter=adapter, reject=0.1)
    classifier.fit_embeddings(train[chosen], [labels[i] for i in chosen])
    answers = table(classifier, np.vstack([train[chosen], test]), classifier.labels)
    assert np.isfinite(answers).all()
    assert answers[:, :-1].sum(axis=1) == pytest.approx(1)
    report = classifier.evaluate()
    can_leave_out = len(classifier.labels) > 1 and max(Counter(labels[i] for i in set(chosen)).values()) > 1
    if can_leave_out and not list_adapters()[adapter].trains:
        assert 0 <= report.accuracy <= 1 and 2 <= report.count <= len(chosen)
    else:
        assert report.accuracy is None and "evaluate on a folder of other photos" in report.reason


def test_bad_vectors_change_nothing(taught, photos):
    before = table(taught, photos[2])
    for bad in (np.full((1, taught.encoder.dim), np.nan), np.ones((1, 3))):
        with pytest.raises(FewclipError, match="NaN|shape"):
            taught.fit_embeddings(bad, "red")
        with pytest.raises(FewclipError, match="NaN|shape"):
            taught.predict_embeddings(bad)
    assert np.array_equal(table(taught, photos[2]), before)


@pytest.mark.parametrize("slim", [False, True])
def test_a_round_trip_keeps_every_number(taught, photos, tmp_path, slim):
    taught.save(tmp_path / "bundle", slim)
    assert table(Classifier.load(tmp_path / "bundle"), photos[2]) == pytest.approx(table(taught, photos[2]))


def test_the_parts_of_an_explanation_make_its_probabilities(taught):
    explanation = taught.explain(picture((120, 110, 110), 3))
    powers = np.exp([part.names + part.photos for part in explanation.contributions])
    assert powers / powers.sum() == pytest.approx(list(explanation.prediction.scores.values()), abs=1e-4)
