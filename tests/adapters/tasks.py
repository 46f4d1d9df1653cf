"""Seeded tasks shaped like CLIP's: each modality in a narrow cone of its own, with a gap between them."""

from dataclasses import dataclass, replace

import numpy as np

from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.sphere import normalise


@dataclass
class World:
    classes: int = 5
    noise: float = 1.5  # of a photo about its class, whose own direction has length 1
    name_noise: float = 1.0
    dim: int = 64
    seed: int = 0

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.image_cone, self.text_cone = 2 * self._directions(2)
        self.centres = self._directions(self.classes)
        self.text = self._unit(
            self.text_cone + 0.5 * (self.centres + self.name_noise * self._directions(self.classes))
        )
        self.background = self._unit(self.text_cone + self._directions(8))

    def _directions(self, count):
        return normalise(self.rng.standard_normal((count, self.dim)))

    def _unit(self, vectors):
        return normalise(vectors).astype(np.float32)

    def photos(self, counts):
        """Vectors and targets. `counts` is one number for every class, or a number each."""
        targets = np.repeat(np.arange(self.classes), counts)
        noise = self.noise * self._directions(len(targets))
        return self._unit(self.image_cone + self.centres[targets] + noise), targets

    def strangers(self, count):
        return self._unit(self.image_cone + self._directions(count) + self.noise * self._directions(count))

    def frames(self, vectors, targets, count):
        """A burst of `count` near-duplicates in place of each photo."""
        repeated = vectors.repeat(count, axis=0)
        return self._unit(repeated + 0.06 * self._directions(len(repeated))), targets.repeat(count)

    def task_of(self, vectors, targets, unlabelled=None):
        return Task(
            self.text,
            vectors,
            targets,
            vectors[:0] if unlabelled is None else unlabelled,
            self.background,
            100.0,
        )

    def task(self, counts):
        return self.task_of(*self.photos(counts))

    def rows(self, counts):
        """Like `photos`, with two groups of 24 pooled features, which tell the classes apart on their own."""
        vectors, targets = self.photos(counts)
        looks = np.random.default_rng([self.seed, 1]).normal(5, 0.4, (self.classes, 48))
        pooled = (looks[targets] + self.rng.standard_normal((len(targets), 48))) * np.repeat([1, 30], 24)
        return np.hstack([vectors, pooled], dtype=np.float32), targets

    def wide_task_of(self, rows, targets):
        vectors, *groups = np.split(rows, [self.dim, self.dim + 24], axis=1)
        return replace(self.task_of(vectors, targets), pooled=tuple(groups))


def accuracy(model, vectors, targets):
    return float(np.mean(model.scores(vectors).argmax(axis=1) == targets))
