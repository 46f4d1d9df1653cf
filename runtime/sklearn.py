"""fewclip as scikit-learn estimators. Only this module needs scikit-learn. docs/sorting.md has examples."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, needs
from fewclip.runtime.classifier.classifier import Classifier
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.encoder.encoder import Encoder, PathLike, as_encoder
from fewclip.runtime.images.image import is_image

with needs("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d

__all__ = ["FewclipClassifier", "FewclipTransformer"]


class FewclipTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Images to (n, d) unit vectors or, with `features`, to (n, D) features. It learns nothing."""

    def __init__(self, encoder: Encoder | PathLike, *, features: bool = False) -> None:
        self.encoder, self.features = encoder, features

    def fit(self, X: Any, y: Any = None) -> "FewclipTransformer":
        self.encoder_ = as_encoder(self.encoder)
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        encode = self.encoder_.encode_features if self.features else self.encoder_.encode_image
        return encode(_images(X))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        return np.array([f"fewclip{i}" for i in range(self.transform([]).shape[1])], object)


class FewclipClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A `Classifier` for images, or for the rows of a `FewclipTransformer` on the same encoder.

    Labels may be of any type, and `names` gives some of them words for the text tower. The other keywords
    are those of `Classifier`. After `fit`, `classifier_` is the one that answers, and can be saved.
    """

    def __init__(
        self,
        encoder: Encoder | PathLike,
        *,
        names: Mapping[Any, str | Sequence[str]] | None = None,
        templates: Sequence[str] | None = None,
        adapter: str = "auto",
        options: Mapping[str, Any] | None = None,
        seed: int = 0,
        crop: Sequence[float] | None = None,
        depth: int | str | None = None,
        range: Sequence[float] | None = None,
        views: bool = False,
    ) -> None:
        self.encoder, self.names, self.templates = encoder, names, templates
        self.adapter, self.options, self.seed = adapter, options, seed
        self.crop, self.depth, self.range, self.views = crop, depth, range, views

    def fit(self, X: Any, y: Any) -> "FewclipClassifier":
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        classes, indices = np.unique(y, return_inverse=True)
        labels = [clean_label(str(value)) for value in classes]
        if len(set(labels)) < len(labels):
            raise FewclipError("two labels differ only in spaces or Unicode form", "spell them alike")
        settings = self.get_params(deep=False)
        encoder, names = as_encoder(settings.pop("encoder")), settings.pop("names") or {}
        # Only this fold's classes are declared, as a declared class is answered even without photos.
        named = {label: names[c] for c, label in zip(classes.tolist(), labels, strict=True) if c in names}
        classifier, truths = Classifier(encoder, named, **settings), [labels[i] for i in indices]
        if _is_rows(X):
            classifier.fit_embeddings(X, truths)
        else:
            classifier.fit(_images(X), truths)
        self.classes_, self.classifier_ = classes, classifier
        return self

    def predict_proba(self, X: Any) -> Array:
        """(n, classes), in the order of `classes_`."""
        check_is_fitted(self)
        ours = self.classifier_
        answers = ours.predict_embeddings(X) if _is_rows(X) else ours.predict(_images(X))
        labels = [clean_label(str(value)) for value in self.classes_]
        shares = np.array([[answer.scores[label] for label in labels] for answer in answers])
        shares = shares.reshape(-1, len(labels))
        return shares / shares.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def predict(self, X: Any) -> Array:
        best: Array = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_)[best]


def _is_rows(X: Any) -> bool:
    """Whether `X` is a table of numbers, and not images."""
    first = X[0] if isinstance(X, list | tuple) and X else None
    if first is not None:
        return isinstance(first, list | tuple | np.ndarray) and _is_rows(np.asarray(first)[None])
    return getattr(X, "ndim", 0) == 2 and np.asarray(X).dtype.kind in "fiu"


def _images(X: Any) -> list[Any]:
    """The images of a list, an array or a table of one column."""
    if getattr(X, "ndim", 0) == 2 and np.asarray(X).dtype.kind in "OU" and X.shape[1] == 1:
        return list(np.asarray(X)[:, 0])
    if getattr(X, "ndim", 0) == 2 or (is_image(X) and not isinstance(X, np.ndarray)):
        raise FewclipError("X is not a list of images", "give a list, an array or one column, an image a row")
    return list(X)
