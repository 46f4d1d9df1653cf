"""A learned query's nearest words (section 4.3 of DeFo's paper), given only where they mean something."""

import math

import numpy as np

from fewclip.adapters.heads.adapter import Tower
from fewclip.adapters.sphere import normalise
from fewclip.base.arrays import Array

Words = tuple[str, ...]

# In deviations of a random direction's cosine. The best of 50,000 unrelated words reaches about 4.5.
_BEYOND_CHANCE = 6.0
_AGREEMENT = 0.8  # a correlation; less gives words to more queries, which they describe less well


def near_words(tower: Tower, prompts: Array) -> list[Words]:
    """For each of (n, m, width) prompts, its embeddings' nearest words, where they are nearer than chance.

    Far from every word, the nearest is just the one with the shortest embedding, such as "is".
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
