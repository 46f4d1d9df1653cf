"""A state with the model fitted to it. Being immutable, it can answer while its successor is built."""

from dataclasses import replace

import numpy as np

from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.model import Model
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.bundle.bundle import Stored
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.classifier.state import State
from fewclip.runtime.classifier.state_file import from_stored, to_stored
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.results import Prediction


def task_of(towers: Towers, state: State) -> Task:
    """The state as the arrays that adapters learn from. One bare vector makes it a task of vectors alone."""
    examples, unlabelled, scale = state.features, state.unlabelled, towers.manifest.logit_scale
    task = Task(
        state.text_matrix(), examples.vectors, state.targets(), unlabelled.vectors, towers.background, scale
    )
    if not (len(examples) and examples.all_wide and (unlabelled.all_wide or not towers.widths)):
        return task

    def groups(features: Features) -> tuple[Array, ...]:
        pooled = features.pooled if len(features) else examples.pooled[:0]
        return tuple(np.split(pooled, np.cumsum(towers.widths), axis=1)[:-1])

    views = examples.views if examples.views.shape[1] else None
    return replace(task, pooled=groups(examples), unlabelled_pooled=groups(unlabelled), views=views)


class Fitted:
    """The model is fitted on first use, unless one that fits this state is given.

    `whole` is the encoder's towers, and `towers` are those as the state has cut them.
    """

    def __init__(self, whole: Towers, state: State, model: Model | None = None) -> None:
        self.whole, self.towers, self.state, self._model = whole, whole.cut(state.cut), state, model
        self.labels = state.labels
        self._thresholds: dict[int, float] = {}

    def stored(self) -> Stored:
        return to_stored(self.whole, self.state)

    def followed_by(self, whole: Towers, state: State) -> "Fitted":
        """Another state, fitted now, and with this one's work where they share their first examples."""
        later = Fitted(whole, state)
        if later.labels:
            later._model = later._fit(self._model if state.cut == self.state.cut else None)
        return later.ready()

    def reworded(self, state: State) -> "Fitted":
        """The same model, for a state that differs only in its labels or its false-reject rate."""
        return Fitted(self.whole, state, self._model)

    def require_classes(self) -> None:
        """Raise if there is nothing to answer with."""
        if not self.labels:
            raise FewclipError(
                "there are no classes", "give class names (--label) or photos in class folders"
            )

    def _fit(self, earlier: Model | None) -> Model:
        state, settings, gpu = self.state, self.state.settings, self.towers.device in ("cuda", "tensorrt")
        task = task_of(self.towers, state)
        return Model(task, settings.adapter, settings.options, state.learned, gpu, earlier)

    @property
    def model(self) -> Model:
        if self._model is None:
            self.require_classes()
            self._model = self._fit(None)
        return self._model

    def threshold_of(self, model: Model) -> float:
        """The novelty past which an image is unknown, for the model or for its form for bare vectors."""
        if (width := model.task.width) not in self._thresholds:
            self._thresholds[width] = model.threshold(self.state.settings.reject)
        return self._thresholds[width]

    @property
    def threshold(self) -> float:
        """The novelty past which a photo is unknown."""
        return self.threshold_of(self.model)

    def ready(self) -> "Fitted":
        """Fit now, so that no prediction waits and a failure changes nothing."""
        reject = self.state.settings.reject
        model = self.model if self.labels else None
        if model and reject and (caveat := model.threshold_caveat(reject)):
            warn(caveat, setting="reject")
        return self

    def predict(self, rows: Array) -> list[Prediction]:
        """A prediction for each of (n, d) or (n, D) rows."""
        model, predictions = self.model.for_rows(rows), []
        threshold = self.threshold_of(model)
        for row, novelty in model.answers(rows):
            order = np.argsort(-row, kind="stable")
            scores = dict(zip((self.labels[i] for i in order.tolist()), row[order].tolist(), strict=True))
            label = self.labels[order[0]]
            predictions.append(Prediction(label, scores[label], scores, novelty > threshold, novelty))
        return predictions


def restore_fitted(towers: Towers, stored: Stored) -> Fitted:
    """The reverse of `Fitted.stored`."""
    return Fitted(towers, from_stored(towers, stored))
