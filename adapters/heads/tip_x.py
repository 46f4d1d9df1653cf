"""TIP-X (Udandarao et al., ICCV 2023), as equation 7 of MATeR's paper gives it. It needs no training."""

from dataclasses import dataclass, field

import numpy as np

from fewclip.adapters.gaussian_process.task import Task, spread_sample
from fewclip.adapters.heads.adapter import AUTO_OR_POSITIVE, Adapter, from_photos
from fewclip.adapters.heads.held_out import best_setting, trial_examples
from fewclip.adapters.heads.tip_adapter import TipAdapter, TipOptions, candidates
from fewclip.adapters.sphere import log_softmax
from fewclip.base.arrays import Array

TEMPERATURE = 0.5  # on the cosines, as in the authors' code
_GAMMAS = 3.0, 0.1, 1.0, 10.0, 30.0, 100.0  # the first is for when no photo can be held out
_RANGE_SAMPLE = 1024  # examples whose pairs give psi its ranges


@dataclass(frozen=True)
class TipXOptions(TipOptions):
    """`gamma` weighs the divergences."""

    gamma: float | str = field(default="auto", metadata=AUTO_OR_POSITIVE)


class TipX(TipAdapter):
    """Tip-Adapter + gamma psi(-M) L, where M is the KL divergence of two images' softmaxes over the names.

    psi stretches M's range to that of the cosines. The authors take both ranges over the test set. Here they
    are the examples' own, so that an answer depends on no other query.
    """

    def __init__(self, task: Task, options: TipXOptions) -> None:
        super().__init__(task, options)
        self.signatures = self._signatures(self.keys)
        sample = spread_sample(np.arange(len(self.keys)), _RANGE_SAMPLE)
        cosines, divergences = self.keys[sample] @ self.keys[sample].T, self._divergences(self.keys[sample])
        self.stretch = np.ptp(cosines) / max(np.ptp(divergences[:, sample]), 1e-9)
        gammas = candidates(options.gamma, _GAMMAS)
        self.gamma = gammas[0]
        if len(gammas) > 1 and len(examples := trial_examples(task)):
            queries, kept = task.vectors[examples], self.columns.outside(examples)
            scores, votes = np.add(*super().parts(queries, kept)), self._agreement(queries, kept)
            self.gamma = best_setting(task, examples, ((gamma, scores + gamma * votes) for gamma in gammas))

    def _signatures(self, vectors: Array) -> Array:
        """(q, k) log probabilities. They are nearly flat, and their divergences need float64."""
        return log_softmax((vectors @ self.text.T).astype(np.float64) / self.task.logit_scale / TEMPERATURE)

    def _divergences(self, queries: Array) -> Array:
        """M, as (q, examples)."""
        logs = self._signatures(queries)
        divergences: Array = (np.exp(logs) * logs).sum(axis=1, keepdims=True) - np.exp(
            logs
        ) @ self.signatures.T
        return divergences

    def _agreement(self, queries: Array, kept: Array | None) -> Array:
        """psi(-M) L as (q, k), without the constant that psi adds to every class."""
        votes: Array = -self.stretch * self.shots * self.columns.mean(self._divergences(queries), kept)
        return votes

    def parts(self, queries: Array, kept: Array | None = None) -> tuple[Array, Array]:
        names, photos = super().parts(queries, kept)
        return names, photos + self.gamma * self._agreement(queries, kept)


TIP_X = Adapter(
    "Tip-X", "As Tip-Adapter, and photos that fit the names alike vote too.", from_photos(TipX), TipXOptions
)
