"""Train embeddings through the text tower's gradient graph. A subclass says which embeddings are free."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.heads.adapter import Tick, Tower
from fewclip.adapters.heads.optimisers import Adam, loss_gradient
from fewclip.adapters.heads.queries import Queries, features, fit_layer, initial_layer
from fewclip.adapters.sphere import normalise
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError

OPENING = "a photo of a"
_EPOCHS, _RATE, _BATCH, _MOMENTUM, _WEIGHT_DECAY = 50, 2e-3, 32, 0.9, 0.01  # DeFo's section 4.1.3
_MEMORIES = 0.5, 0.9  # Adam's are short, for so few steps
# In deviations of a random direction's cosine. The best of 50,000 unrelated words reaches about 4.5.
_BEYOND_CHANCE = 6.0
_AGREEMENT = 0.8  # a correlation; less gives words to more queries, which they describe less well

Words = tuple[str, ...]


@dataclass(frozen=True)
class PromptOptions:
    """None stands for the recipe's own value."""

    recipe: str = field(default="quick", metadata={"choices": ("quick", "paper")})
    length: int | None = field(default=None, metadata={"range": (1, 256)})
    steps: int | None = field(default=None, metadata={"range": (0, 1_000_000)})
    rate: float | None = field(default=None, metadata={"range": (1e-9, 100.0)})
    views: int | None = field(default=None, metadata={"range": (0, 64)})

    @property
    def view_count(self) -> int:
        """The random crops and flips to train on, for each photo."""
        return self.views if self.views is not None else 8 * (self.recipe == "paper")


def check_length(options: PromptOptions, tower: Tower, fixed: int) -> None:
    """Raises if a query has no room for its free embeddings beside `fixed` others."""
    if (options.length or 0) > (longest := tower.max_length - fixed):
        raise FewclipError(f"option length is {options.length}", f"give this text tower at most {longest}")


def near_words(tower: Tower, prompts: Array) -> list[Words]:
    """For each of (n, m, width) prompts, its embeddings' nearest words, where they are nearer than chance.

    This is section 4.3 of DeFo's paper. Far from every word, the nearest is just the one
    with the shortest embedding, such as "is".
    """
    embeddings = prompts.reshape(-1, tower.width)
    words = np.array(tower.nearest_words(embeddings))
    theirs = np.stack([tower.embed(word)[0] for word in words])
    cosines = (normalise(embeddings) * normalise(theirs)).sum(axis=1).reshape(prompts.shape[:2])
    near = cosines * math.sqrt(tower.width) > _BEYOND_CHANCE
    return [tuple(row[kept].tolist()) for row, kept in zip(words.reshape(near.shape), near, strict=True)]


def ranks_alike(centred: Array, query: Array, words: Array) -> bool:
    """Whether a query's (d,) vector and that of its words rise and fall together over (n, d) photos."""
    return bool(normalise(centred @ query) @ normalise(centred @ words) > _AGREEMENT)


class PromptTraining(ABC):
    """A query is a fixed opening, then a free prompt, then a fixed ending.

    `views` are (examples, v, d) vectors of random crops and flips.
    """

    quick_steps: int
    quick_rate: float  # a share of the embeddings' spread
    #: Whether a layer on centred vectors is learned too. If not, a class's logit is its query's similarity.
    learns_layer = False
    prompts: Array  # (n, m, width), or (1, m, width) for all queries to share
    openings: list[Array]
    endings: list[Array]

    def __init__(
        self,
        task: Task,
        tower: Tower,
        names: Sequence[str],
        options: PromptOptions,
        seed: int,
        views: Array | None,
    ) -> None:
        self.task, self.tower, self.options = task, tower, options
        self.views = task.vectors[:, None] if views is None else views
        self.by_paper = options.recipe == "paper"
        steps, rate = (_EPOCHS, _RATE) if self.by_paper else (self.quick_steps, self.quick_rate)
        self.passes, self.rate = steps if options.steps is None else options.steps, options.rate or rate
        self.rng, self.spread = np.random.default_rng(seed), float(tower.embed(OPENING).std())
        self.owners = np.arange(task.classes)
        self.lay_out(names)
        self._prompt_of = np.arange(len(self.owners)) % len(self.prompts)
        self._adam = Adam(self.prompts, _MEMORIES)

    @abstractmethod
    def lay_out(self, names: Sequence[str]) -> None:
        """Set `prompts`, `openings` and `endings`, and `owners` unless each class has one query."""

    def random_prompts(self, count: int, length: int) -> Array:
        """(count, length, width), as widely spread as the embeddings of words."""
        return self.spread * self.rng.standard_normal((count, length, self.tower.width), np.float32)

    @property
    def work(self) -> int:
        """The sum of all the ticks that `run` gives."""
        batches = math.ceil(len(self.views) / _BATCH) if self.by_paper else 1
        return len(self.owners) * (2 * self.passes * batches + 2)

    def _queries(self) -> list[Array]:
        parts = zip(self.openings, self.prompts[self._prompt_of], self.endings, strict=True)
        return [np.concatenate(query) for query in parts]

    def project(self, tick: Tick) -> Array:
        """(n, d): the queries as they are now, through the tower."""
        return self.tower.forward(self._queries(), tick)

    def all_views(self) -> tuple[Array, Array]:
        """Every view of every example as a row, and the rows' targets."""
        return np.concatenate(list(self.views)), self.task.targets.repeat(self.views.shape[1])

    def _plain_layer(self, projection: Array) -> Array:
        """The identity, with the biases that undo the centring in `features`: DeFo's equation 1."""
        layer = initial_layer(self.owners, self.task.classes)[0]
        layer[-1] = self.task.logit_scale * projection @ self.task.centre
        return layer

    def _best_layer(self, projection: Array, vectors: Array, targets: Array) -> Array:
        if not self.learns_layer:
            return self._plain_layer(projection)
        return fit_layer(self.task, features(self.task, vectors, projection), targets, self.owners)

    def _prompt_gradient(self, vectors: Array, errors: Array, weights: Array, tick: Tick) -> Array:
        """The chain rule, from the loss's (q, k) gradient by the logits and the queries' (n, k) weights."""
        centred = vectors - self.task.centre if self.learns_layer else vectors
        cotangent = self.task.logit_scale * weights @ errors.T @ centred
        gradients, total = self.tower.backward(self._queries(), cotangent, tick), np.zeros_like(self.prompts)
        for prompt, opening, gradient in zip(self._prompt_of, self.openings, gradients, strict=True):
            total[prompt] += gradient[len(opening) :][: total.shape[1]]
        return total

    def adam_step(
        self, vectors: Array, targets: Array, logits: Array, weights: Array, share: float, tick: Tick
    ) -> None:
        """Move the prompts, at this `share` of the rate."""
        gradient = self._prompt_gradient(vectors, loss_gradient(self.task, logits, targets), weights, tick)
        # Gradients shrink fast as the examples are learned, and the first would outweigh the rest.
        gradient /= np.sqrt((gradient**2).mean(axis=(1, 2), keepdims=True)) + 1e-20
        self.prompts -= self.rate * self.spread * share * self._adam.direction(gradient)

    def _quick(self, tick: Tick) -> None:
        """Full-batch Adam on the prompts. The layer is cheap, so each step solves for it."""
        vectors, targets = self.all_views()
        for step in range(self.passes):
            projection = self.project(tick)
            layer = self._best_layer(projection, vectors, targets)
            logits = features(self.task, vectors, projection) @ layer
            self.adam_step(vectors, targets, logits, layer[:-1], 1 - step / self.passes, tick)

    def _paper(self, tick: Tick) -> Array:
        """SGD on the prompts and the layer together, with one of its views for each example."""
        task = self.task
        layer, free = initial_layer(self.owners, task.classes)
        # As a torch linear layer starts. From zeros, no gradient would reach the free queries.
        layer += free * self.rng.uniform(-1, 1, layer.shape) / math.sqrt(len(self.owners))
        speeds = np.zeros_like(self.prompts), np.zeros_like(layer)
        for _ in range(self.passes):
            order = self.rng.permutation(len(self.views))
            for batch in np.split(order, range(_BATCH, len(order), _BATCH)):
                vectors = self.views[batch, self.rng.integers(self.views.shape[1], size=len(batch))]
                projection = self.project(tick)
                layer = layer if self.learns_layer else self._plain_layer(projection)
                inputs = features(task, vectors, projection)
                errors = loss_gradient(task, inputs @ layer, task.targets[batch]) / len(batch)
                gradients = (
                    self._prompt_gradient(vectors, errors, layer[:-1], tick) + _WEIGHT_DECAY * self.prompts,
                    free * (inputs.T @ errors + _WEIGHT_DECAY * layer),
                )
                for values, speed, gradient in zip((self.prompts, layer), speeds, gradients, strict=True):
                    speed[:] = _MOMENTUM * speed + gradient
                    values -= self.rate * speed
        return layer

    def words_of(self, prompts: Array, projection: Array, tick: Tick, before: str = "") -> tuple[Words, ...]:
        """For each row of the projection, the words near its prompt, if the tower reads them as it does that.

        The rows take the prompts in turn, and likewise the openings and endings. `before` is read before the
        words, and is not one of them.
        """
        near, count, centred = (
            near_words(self.tower, prompts),
            len(self.owners),
            self.task.vectors - self.task.centre,
        )
        phrases = [(row % count, near[row % len(near)]) for row in range(len(projection))]
        vectors: dict[tuple[int, Words], Array] = {}
        for query in range(count):
            if own := [phrase for phrase in dict.fromkeys(phrases[query::count]) if phrase[1]]:
                opening, ending = self.openings[query], self.endings[query]
                texts = [
                    np.concatenate([opening, self.tower.embed(" ".join((before, *w))), ending])
                    for _, w in own
                ]
                vectors.update(zip(own, self.tower.forward(texts, lambda _: None), strict=True))
            tick(1)
        return tuple(
            phrase[1] if phrase in vectors and ranks_alike(centred, row, vectors[phrase]) else ()
            for phrase, row in zip(phrases, projection, strict=True)
        )

    def run(self, tick: Tick) -> Queries:
        """Train by the recipe. `tick` hears of each query's pass through the tower."""
        task, layer = self.task, None
        if self.by_paper:
            layer = self._paper(tick)
        else:
            self._quick(tick)
        projection = self.project(tick)
        if layer is None or not self.learns_layer:
            layer = self._best_layer(projection, task.vectors, task.targets)
        return Queries(
            self.prompts, projection, self.owners, self.words_of(self.prompts, projection, tick), layer
        )
