"""A state with the model fitted to it. Being immutable, it can answer while its successor is built."""

import math
from functools import cached_property

import numpy as np

from fewclip.adapters.evidence.task import Task
from fewclip.adapters.model import Model
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.learning.state import State
from fewclip.runtime.learning.state_file import from_stored, to_stored
from fewclip.runtime.results import Prediction
from fewclip.runtime.storage.bundle import Stored
from fewclip.runtime.towers.towers import Towers


def task_of(towers: Towers, state: State) -> Task:
    """The state as the arrays that adapters learn from."""
    scale = towers.manifest.logit_scale
    return Task(
        state.text_matrix(), state.vectors, state.targets(), state.unlabelled, towers.background, scale
    )


class Fitted:
    """The model is fitted on first use, unless one that fits this state is given."""

    def __init__(self, towers: Towers, state: State, model: Model | None = None) -> None:
        self.towers, self.state, self._model = towers, state, model
        self.labels = state.labels

    def stored(self) -> Stored:
        return to_stored(self.state)

    def reworded(self, state: State) -> "Fitted":
        """The same model, for a state that differs only in its labels or its false-reject rate."""
        return Fitted(self.towers, state, self._model)

    def require_classes(self) -> None:
        """Raise if there is nothing to answer with."""
        if not self.labels:
            raise FewclipError(
                "there are no classes", "give class names (--label) or photos in class folders"
            )

    @property
    def model(self) -> Model:
        if self._model is None:
            self.require_classes()
            state, settings, gpu = self.state, self.state.settings, self.towers.device != "cpu"
            task = task_of(self.towers, state)
            self._model = Model(task, settings.adapter, settings.options, state.learned, gpu)
        return self._model

    @cached_property
    def threshold(self) -> float:
        """The novelty past which an image is unknown."""
        return self.model.threshold(self.state.settings.reject)

    def ready(self) -> "Fitted":
        """Fit now, so that no prediction waits and a failure changes nothing."""
        if self.labels and math.isfinite(self.threshold) and (reject := self.state.settings.reject):
            self._warn_of_weak_threshold(reject)
        return self

    def _warn_of_weak_threshold(self, reject: float) -> None:
        count, needed = len(self.model.member_novelties), math.ceil(1 / reject - 1 - 1e-9)
        if count < needed:
            effect = (
                f"about {1 / (count + 1):.0%} will be turned away"
                if count
                else "the threshold is a rough guess"
            )
            warn(
                f"too few examples for reject={reject:g}: it needs {needed} distinct photos, "
                f"in classes of two or more, and has {count}, so {effect}; add photos",
                setting="reject",
            )

    def predict(self, vectors: Array) -> list[Prediction]:
        """A prediction for each of (n, d) vectors."""
        predictions = []
        for row, novelty in self.model.answers(vectors):
            order = np.argsort(-row, kind="stable")
            scores = dict(zip((self.labels[i] for i in order.tolist()), row[order].tolist(), strict=True))
            label = self.labels[order[0]]
            predictions.append(Prediction(label, scores[label], scores, novelty > self.threshold, novelty))
        return predictions


def restore_fitted(towers: Towers, stored: Stored) -> Fitted:
    """The reverse of `Fitted.stored`."""
    return Fitted(towers, from_stored(stored))
