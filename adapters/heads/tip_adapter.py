"""Tip-Adapter (Zhang et al., ECCV 2022), as equation 6 of MATeR's paper gives it. It needs no training."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fewclip.adapters.gaussian_process.task import Task, text_weights
from fewclip.adapters.heads.adapter import AUTO_OR_POSITIVE, Adapter, from_photos
from fewclip.adapters.heads.head import Head
from fewclip.adapters.heads.held_out import ClassColumns, best_setting, trial_examples
from fewclip.base.arrays import Array

# What `auto` tries. The first of each is for when no photo can be held out.
_ALPHAS, _BETAS = (30.0, 1.0, 3.0, 10.0, 100.0, 300.0, 1000.0), (10.0, 1.0, 5.5, 20.0, 40.0)


@dataclass(frozen=True)
class TipOptions:
    """`alpha` weighs the photos against the names, and `beta` narrows each photo's reach."""

    alpha: float | str = field(default="auto", metadata=AUTO_OR_POSITIVE)
    beta: float | str = field(default="auto", metadata=AUTO_OR_POSITIVE)


def candidates(option: float | str, usual: tuple[float, ...]) -> tuple[float, ...]:
    """The option's own value, or the usual ones for `auto`."""
    return usual if isinstance(option, str) else (option,)


class TipAdapter(Head):
    """scale z U' + alpha exp(-beta (1 - z Z')) L.

    The sum over a class is its mean times the mean class's size, so that a class does not win by its size.
    """

    def __init__(self, task: Task, options: TipOptions) -> None:
        self.task, self.text, self.columns = task, text_weights(task), ClassColumns(task)
        self.keys, self.shots = task.vectors[self.columns.examples], task.counts[task.counts > 0].mean()
        alphas, betas = candidates(options.alpha, _ALPHAS), candidates(options.beta, _BETAS)
        self.alpha, self.beta = alphas[0], betas[0]
        if len(alphas) * len(betas) > 1 and len(examples := trial_examples(task)):
            self.alpha, self.beta = best_setting(task, examples, self._trials(examples, alphas, betas))

    def _cache(self, cosines: Array, beta: float, kept: Array | None) -> Array:
        """(q, examples) cosines to (q, k)."""
        votes: Array = self.shots * self.columns.mean(np.exp(-beta * (1 - cosines)), kept)
        return votes

    def _trials(
        self, examples: Array, alphas: tuple[float, ...], betas: tuple[float, ...]
    ) -> Iterator[tuple[tuple[float, float], Array]]:
        queries, kept = self.task.vectors[examples], self.columns.outside(examples)
        names, cosines = queries @ self.text.T, queries @ self.keys.T
        for beta in betas:
            votes = self._cache(cosines, beta, kept)
            yield from (((alpha, beta), names + alpha * votes) for alpha in alphas)

    def prior(self, spread: float) -> tuple[float, float]:
        """`alpha` sets the scores' scale, which therefore says little."""
        return 2.5, 0.6

    def parts(self, queries: Array, kept: Array | None = None) -> tuple[Array, Array]:
        return queries @ self.text.T, self.alpha * self._cache(queries @ self.keys.T, self.beta, kept)

    def held_out(self, indices: Array) -> Array:
        scores: Array = np.add(*self.parts(self.task.vectors[indices], self.columns.outside(indices)))
        return scores


TIP_ADAPTER = Adapter(
    "Tip-Adapter",
    "Starts from the names, and lets the likest of your photos vote.",
    from_photos(TipAdapter),
    TipOptions,
)
