"""DeFo as an adapter: its queries are trained through the text tower's gradient graph."""

import math
from collections.abc import Sequence

import numpy as np

from fewclip.adapters.evidence.task import Task
from fewclip.adapters.heads.adapter import Adapter, Tick, Tower, Trainer
from fewclip.adapters.heads.defo import (
    Defo,
    DefoOptions,
    Queries,
    features,
    fit_layer,
    initial_layer,
    loss_gradient,
)
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError

# The tower is the whole cost, and the same time buys more accuracy as queries than as steps.
_EXTRA_QUERIES = 38
_PASSES, _RATES = {"quick": 3, "paper": 50}, {"quick": 0.2, "paper": 2e-3}
_BATCH, _MOMENTUM, _WEIGHT_DECAY = 32, 0.9, 0.01  # the paper's section 4.1.3
_ADAM = 0.5, 0.9  # short memories, for so few steps


def query_count(options: DefoOptions, classes: int, tower: Tower) -> int:
    """Raises if the options do not fit these classes or this tower."""
    count, named = options.queries or classes + _EXTRA_QUERIES, options.form == "few-shot"
    if named and count < classes:
        raise FewclipError(
            f"option queries is {count}, and the few-shot form needs one for each of the {classes} classes",
            "give more, or the option form=free",
        )
    if options.length > (longest := tower.max_length - named):
        raise FewclipError(f"option length is {options.length}", f"give this text tower at most {longest}")
    return count


class Training:
    """`views` are (examples, v, d) vectors of random crops and flips."""

    def __init__(
        self,
        task: Task,
        tower: Tower,
        names: Sequence[str],
        options: DefoOptions,
        seed: int,
        views: Array | None,
    ) -> None:
        self.task, self.tower, self.options = task, tower, options
        self.views = task.vectors[:, None] if views is None else views
        self.passes = _PASSES[options.recipe] if options.steps is None else options.steps
        self.rate = options.rate or _RATES[options.recipe]
        self.rng = np.random.default_rng(seed)
        places = np.arange(query_count(options, task.classes, tower))
        self.owners = np.where(places < task.classes * (options.form == "few-shot"), places, -1)
        room = tower.max_length - options.length
        self.endings = [tower.embed(names[c] if c >= 0 else "")[:room] for c in self.owners]
        self.spread = float(tower.embed("a photo of a").std())
        shape = (len(places), options.length, tower.width)
        self.prompts = self.spread * self.rng.standard_normal(shape, np.float32)

    @property
    def work(self) -> int:
        """The sum of all the ticks that `run` gives."""
        batches = math.ceil(len(self.views) / _BATCH) if self.options.recipe == "paper" else 1
        return len(self.prompts) * (2 * self.passes * batches + 1)

    def _queries(self) -> list[Array]:
        return [np.concatenate(parts) for parts in zip(self.prompts, self.endings, strict=True)]

    def _prompt_gradient(self, vectors: Array, errors: Array, layer: Array, tick: Tick) -> Array:
        """The chain rule, from the loss's gradient by the logits."""
        cotangent = self.task.logit_scale * layer[:-1] @ errors.T @ (vectors - self.task.centre)
        gradients = self.tower.backward(self._queries(), cotangent, tick)
        return np.stack([gradient[: self.options.length] for gradient in gradients])

    def _quick(self, tick: Tick) -> None:
        """Full-batch Adam on the prompts. The layer is cheap, so each step solves for it."""
        task, (first, second) = self.task, _ADAM
        vectors, targets = np.concatenate(list(self.views)), task.targets.repeat(self.views.shape[1])
        mean, square = np.zeros_like(self.prompts), np.zeros_like(self.prompts)
        for step in range(1, self.passes + 1):
            inputs = features(task, vectors, self.tower.forward(self._queries(), tick))
            layer = fit_layer(task, inputs, targets, self.owners)
            gradient = self._prompt_gradient(
                vectors, loss_gradient(task, inputs @ layer, targets), layer, tick
            )
            # Gradients shrink fast as the examples are learned, and the first would outweigh the rest.
            gradient /= np.sqrt((gradient**2).mean(axis=(1, 2), keepdims=True)) + 1e-20
            mean += (1 - first) * (gradient - mean)
            square += (1 - second) * (gradient**2 - square)
            direction = mean / (1 - first**step) / (np.sqrt(square / (1 - second**step)) + 1e-8)
            self.prompts -= self.rate * self.spread * (1 - (step - 1) / self.passes) * direction

    def _paper(self, tick: Tick) -> Array:
        """SGD on the prompts and the layer together, with one of its views for each example."""
        task = self.task
        layer, free = initial_layer(self.owners, task.classes)
        # As a torch linear layer starts. From zeros, no gradient would reach the free queries.
        layer += free * self.rng.uniform(-1, 1, layer.shape) / math.sqrt(len(self.prompts))
        speeds = np.zeros_like(self.prompts), np.zeros_like(layer)
        for _ in range(self.passes):
            order = self.rng.permutation(len(self.views))
            for batch in np.split(order, range(_BATCH, len(order), _BATCH)):
                vectors = self.views[batch, self.rng.integers(self.views.shape[1], size=len(batch))]
                inputs = features(task, vectors, self.tower.forward(self._queries(), tick))
                errors = loss_gradient(task, inputs @ layer, task.targets[batch]) / len(batch)
                gradients = (
                    self._prompt_gradient(vectors, errors, layer, tick) + _WEIGHT_DECAY * self.prompts,
                    free * (inputs.T @ errors + _WEIGHT_DECAY * layer),
                )
                for values, speed, gradient in zip((self.prompts, layer), speeds, gradients, strict=True):
                    speed[:] = _MOMENTUM * speed + gradient
                    values -= self.rate * speed
        return layer

    def run(self, tick: Tick) -> Queries:
        task, layer = self.task, None
        if self.options.recipe == "paper":
            layer = self._paper(tick)
        else:
            self._quick(tick)
        projection = self.tower.forward(self._queries(), tick)
        if layer is None:
            layer = fit_layer(task, features(task, task.vectors, projection), task.targets, self.owners)
        words = np.reshape(
            self.tower.nearest_words(np.concatenate(list(self.prompts))), (len(projection), -1)
        )
        return Queries(self.prompts, projection, self.owners, tuple(map(tuple, words.tolist())), layer)


def _plan(options: DefoOptions, classes: int, tower: Tower) -> int:
    query_count(options, classes, tower)
    return options.view_count


DEFO = Adapter(
    lambda given: Defo(given.task, given.learned) if given.regression else None,
    DefoOptions,
    Trainer("DeFo", _plan, Training, Queries.restore),
)
