"""Tasks of any size, made from real photos' features."""

import numpy as np

from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.sphere import normalise

# Of real differences between photos: enough to hold exact MATeR, and then `auto`, under 90%.
NOISE, MORE_NOISE = 0.8, 3.0


def synthetic(sets, classes, shots, queries, noise=NOISE, wide=True):
    """A task, (queries, D) rows and their classes. Without `wide`, the rows are the vectors alone.

    Each class is one real photo. Its examples add the scaled differences of other real photos.
    """
    rng, first_set = np.random.default_rng(0), sets[0]
    pool, dim = np.concatenate([s.test_features if wide else s.test for s in sets]), first_set.text.shape[1]
    names = np.concatenate([s.text[s.test_targets] for s in sets])
    chosen = rng.choice(len(pool), classes, replace=len(pool) < classes)

    def photos(targets):
        rows = pool[chosen[targets]]
        for part in np.array_split(rows, len(rows) // 4096 + 1):
            first, second, third, fourth = pool[rng.integers(len(pool), size=(4, len(part)))]
            part += noise * (first - second + third - fourth) / 2
            part[:, :dim] = normalise(part[:, :dim])
        return rows

    text = normalise(names[chosen] + 0.1 * (pool[chosen, :dim] - pool[:, :dim].mean(axis=0)))
    targets, truths = np.arange(classes).repeat(shots), rng.integers(classes, size=queries)
    vectors, pooled = first_set.split(photos(targets)) if wide else (photos(targets), ())
    task = Task(text, vectors, targets, vectors[:0], first_set.background, first_set.logit_scale, pooled)
    return task, photos(truths), truths
