import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from fewclip.runtime import Classifier, Encoder, FewclipError
from fewclip.runtime.sklearn import FewclipClassifier, FewclipTransformer


@pytest.fixture(scope="module")
def photos(shots):
    paths = sorted(map(str, shots.glob("*/*.png")), reverse=True)
    return paths, [path.split("/")[-2] for path in paths]


@pytest.fixture(scope="module")
def encoder(tiny):
    return Encoder(tiny)


@pytest.mark.parametrize(
    "values", [(10, 2, -1), (3.0, 1.0, 2.0), ("b", "c", "a"), (True, False, False)], ids=str
)
def test_labels_of_any_type_come_back_with_the_classifiers_answers(values, encoder, photos):
    paths, colours = photos
    meaning = dict(zip(["red", "green", "blue"], values, strict=True))
    y = np.array([meaning[colour] for colour in colours])
    model = FewclipClassifier(encoder, names={values[0]: "red", "absent": "fox"}).fit(paths, y)
    plain = Classifier(encoder, {str(values[0]): "red"}).fit(paths, list(map(str, y)))
    expected = [[answer.scores[str(c)] for c in sorted(set(values))] for answer in plain.predict(paths)]
    np.testing.assert_allclose(model.predict_proba(paths), expected, atol=1e-5)
    assert model.predict(paths).dtype == y.dtype and model.score(paths, y) > 0.9


def test_cross_validation_equals_a_plain_loop(tiny, encoder, photos):
    paths, labels = map(np.array, photos)
    expected = [
        Classifier(encoder).fit(paths[a], labels[a]).evaluate(paths[b], labels[b]).accuracy
        for a, b in StratifiedKFold(3).split(paths, labels)
    ]
    pipeline = make_pipeline(FewclipTransformer(encoder, features=True), FewclipClassifier(encoder))
    for model in (FewclipClassifier(tiny), pipeline):
        assert is_classifier(model)
        assert cross_val_score(model, *photos, cv=3, error_score="raise") == pytest.approx(expected)


def test_the_transformer_feeds_other_estimators(encoder, photos):
    paths, labels = photos
    pipeline = clone(make_pipeline(FewclipTransformer(encoder), KNeighborsClassifier(1))).fit(paths, labels)
    assert pipeline.predict(paths).tolist() == labels
    np.testing.assert_allclose(pipeline[0].transform(paths), encoder.encode_image(paths), atol=1e-6)
    assert len(pipeline[0].get_feature_names_out()) == encoder.dim


def test_clone_search_and_pickle(encoder, photos):
    paths, labels = photos
    model = FewclipClassifier(encoder, crop=[0, 0, 1, 1], options={}, seed=3)
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        model.predict(paths)
    rows = encoder.encode_features(paths)
    search = GridSearchCV(
        model, {"depth": encoder.depths[1:]}, cv=2, scoring="neg_log_loss", error_score="raise"
    )
    best = search.fit(rows, labels).best_estimator_
    assert best.classifier_.depth == search.best_params_["depth"]
    assert pickle.loads(pickle.dumps(best)).predict(paths).tolist() == best.predict(rows).tolist()


def test_images_may_come_in_any_container(encoder, photos):
    paths, labels = photos
    model = FewclipClassifier(encoder).fit(paths, labels)
    pixels = [np.asarray(Image.open(path)) for path in paths]
    rows = encoder.encode_features(paths)
    for X in (tuple(paths), np.array(paths)[:, None], pixels, np.stack(pixels), rows.tolist(), list(rows)):
        assert model.predict(X).tolist() == model.predict(paths).tolist()
    assert model.predict(np.stack(pixels)[..., 0]).shape == (18,) and model.predict([]).shape == (0,)
    with pytest.raises(FewclipError, match="not a list of images"):
        model.predict(paths[0])
    with pytest.raises(ValueError, match="continuous"):
        model.fit(paths, np.linspace(0, 1, 18))


def test_scikit_learn_stays_optional():
    code = "import sys; sys.modules['sklearn'] = None; "
    code += "import fewclip.runtime; print(1); import fewclip.runtime.sklearn"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "1\n" and 'this needs the "sklearn" extra' in done.stderr
