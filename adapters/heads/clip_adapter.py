"""CLIP-Adapter (Gao et al., 2021): a small residual network moves each image vector towards its name."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fewclip.adapters.gaussian_process.task import Task, text_weights
from fewclip.adapters.heads.adapter import Adapter, from_photos
from fewclip.adapters.heads.head import Head
from fewclip.adapters.heads.held_out import fold_scores
from fewclip.adapters.heads.optimisers import Adam, loss_gradient
from fewclip.base.arrays import Array

MEMORIES = 0.9, 0.999
_BOTTLENECK = 4  # the paper's: the hidden layer is this much narrower than a vector
_BATCH = 640  # examples a step, at most; it bounds the time of a fit


@dataclass(frozen=True)
class ClipAdapterOptions:
    """`ratio` is the network's share of the adapted vector. Adam's rate starts at `rate` / sqrt(d)."""

    ratio: float = field(default=0.2, metadata={"range": (0.0, 1.0)})
    steps: int = field(default=40, metadata={"range": (0, 10_000)})
    rate: float = field(default=0.1, metadata={"range": (1e-9, 100.0)})


class ClipAdapter(Head):
    """scale normalise(ratio A(z) + (1 - ratio) z) U', where A(z) = relu(relu(z W1) W2)."""

    def __init__(self, task: Task, options: ClipAdapterOptions) -> None:
        self.task, self.options, self.text = task, options, text_weights(task).astype(np.float32)
        self.layers = self._train(np.arange(len(task.vectors)))

    def _forward(self, layers: list[Array], vectors: Array) -> tuple[Array, Array, Array, Array]:
        """Both layers' outputs, the adapted unit vectors, and their (q, 1) lengths before that."""
        hidden = np.maximum(vectors @ layers[0], 0)
        output = np.maximum(hidden @ layers[1], 0)
        mixed = self.options.ratio * output + (1 - self.options.ratio) * vectors
        lengths = np.maximum(np.linalg.norm(mixed, axis=1, keepdims=True), 1e-12)
        return hidden, output, mixed / lengths, lengths

    def _gradients(self, layers: list[Array], batch: Array) -> tuple[Array, Array]:
        """Of these examples' mean cross-entropy, by each layer."""
        vectors = self.task.vectors[batch]
        hidden, output, adapted, lengths = self._forward(layers, vectors)
        by_adapted = loss_gradient(self.task, adapted @ self.text.T, self.task.targets[batch]) @ self.text
        by_mixed = (by_adapted - adapted * (by_adapted * adapted).sum(axis=1, keepdims=True)) / lengths
        by_output = self.options.ratio / len(batch) * by_mixed * (output > 0)
        return vectors.T @ (by_output @ layers[1].T * (hidden > 0)), hidden.T @ by_output

    def _train(self, examples: Array) -> list[Array]:
        """It is quick enough to repeat at each load, so its seed is fixed and a bundle stores nothing."""
        rng, dim, steps = np.random.default_rng(0), self.text.shape[1], self.options.steps
        shapes = (dim, dim // _BOTTLENECK), (dim // _BOTTLENECK, dim)
        layers = [(rng.uniform(-1, 1, shape) / shape[0] ** 0.5).astype(np.float32) for shape in shapes]
        optimisers = [Adam(layer, MEMORIES) for layer in layers]
        for step in range(steps):
            batch = examples if len(examples) <= _BATCH else rng.choice(examples, _BATCH, replace=False)
            for layer, adam, gradient in zip(layers, optimisers, self._gradients(layers, batch), strict=True):
                layer -= self.options.rate / dim**0.5 * (1 - step / steps) * adam.direction(gradient)
        return layers

    def _logits(self, layers: list[Array], vectors: Array) -> Array:
        logits: Array = self._forward(layers, vectors)[2] @ self.text.T
        return logits

    def parts(self, queries: Array) -> tuple[Array, Array]:
        names = queries @ self.text.T
        return names, self._logits(self.layers, queries) - names

    @cached_property
    def _fold_scores(self) -> Array:
        vectors = self.task.vectors
        return fold_scores(
            self.task, lambda out: self._logits(self._train(np.flatnonzero(~out)), vectors[out])
        )

    def held_out(self, indices: Array) -> Array:
        scores: Array = self._fold_scores[indices]
        return scores


CLIP_ADAPTER = Adapter(
    "CLIP-Adapter",
    "Learns to adjust each photo so that it fits its class name.",
    from_photos(ClipAdapter),
    ClipAdapterOptions,
    needs_names=True,
)
