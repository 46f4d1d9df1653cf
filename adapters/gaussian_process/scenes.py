"""Find the photos that share a background. Left in, it gives their class away, and every estimate flatters.

A photo's signature says of each cell of a coarse grid whether it is lighter or darker than its neighbours.
Flat cells and outlines say nothing, so a plain background, or one object seen again, makes no scene.
"""

from typing import NamedTuple

import numpy as np

from fewclip.base.arrays import Array

SIDE = 32  # cells
# Each pass takes the neighbours' mean away, and drops the border, where a camera's banner lies. After only
# one, smooth shapes agree by chance.
_PASSES = 2
CELLS = (SIDE - 2 * _PASSES) ** 2
_FLAT = 0.5  # grey levels; noise leaves less than this in a cell
_OUTLINE = 10  # times the median cell's detail; more than this is an object's edge on a plain background
_ALIKE = 0.3  # cells that agree less those that differ, over all cells. Unrelated photos reach about 0.15.
_SAMPLE = 1024  # photos that are compared with each other; the others join the scenes that these show
MOST_HELD = 0.75  # of a class; holding out more would leave too little of it to learn from
_STRETCHES = 4  # into which a scene is then cut. More leave in more of a photo's neighbours.
_DAY = 86_400


class Origins(NamedTuple):
    """What is known of where each of n examples came from."""

    signatures: Array  # (n, CELLS) int8; zeros where the pixels were never seen
    frames: Array  # (n,): a number shared by the examples that were cut from one frame, or else -1
    times: Array  # (n,) seconds, or NaN

    @classmethod
    def unknown(cls, count: int) -> "Origins":
        return cls(np.zeros((count, CELLS), np.int8), np.full(count, -1, np.int64), np.full(count, np.nan))

    @property
    def are_known(self) -> bool:
        """Whether anything is known of any example."""
        return bool((self.frames >= 0).any() or self.signatures.any())

    def taking(self, kept: Array | slice) -> "Origins":
        return Origins(*(part[kept] for part in self))


def signatures_of(greys: Array) -> Array:
    """(n, SIDE, SIDE) grey levels from 0 to 255, to (n, CELLS) of -1, 0 and 1."""
    detail = greys.astype(np.float32)
    for _ in range(_PASSES):
        height, width = detail.shape[1:]
        around = sum(detail[:, y : height - 2 + y, x : width - 2 + x] for y in range(3) for x in range(3))
        detail = detail[:, 1:-1, 1:-1] - around / 9
    detail = detail.reshape(len(greys), CELLS)
    sizes = np.abs(detail)
    is_texture = (sizes > _FLAT) & (sizes < _OUTLINE * np.median(sizes, axis=1, keepdims=True))
    signs: Array = (np.sign(detail) * is_texture).astype(np.int8)
    return signs


def _clusters(signatures: Array) -> list[list[int]]:
    """By average linkage, those of two or more. Single linkage would chain a camera's day to its night."""
    likeness = signatures @ signatures.T / CELLS
    np.fill_diagonal(likeness, -np.inf)
    clusters = {i: [i] for i in np.flatnonzero(likeness.max(axis=1) > _ALIKE).tolist()}
    done, chain = [], list[int]()
    while clusters:  # follow nearest neighbours until two are each other's
        chain = chain or [next(iter(clusters))]
        last, nearest = chain[-1], int(likeness[chain[-1]].argmax())
        if likeness[last, nearest] <= _ALIKE:
            done.append(clusters.pop(chain.pop()))
            likeness[:, last] = -np.inf
        elif nearest not in chain:
            chain.append(nearest)
        else:
            del chain[chain.index(nearest) :]
            sizes = len(clusters[last]), len(clusters[nearest])
            likeness[last] = likeness[:, last] = np.average(likeness[[last, nearest]], 0, sizes)
            likeness[:, nearest] = -np.inf
            clusters[last] += clusters.pop(nearest)
    return [cluster for cluster in done if len(cluster) > 1]


def find_scenes(origins: Origins, bursts: Array, order: Array) -> Array:
    """(n,): a number for each example's scene. `order` lists the examples by lot.

    A burst stays together, and all that was cut from frames is taken for one camera's scene, -1.
    """
    scenes, signatures = bursts.copy(), origins.signatures
    is_seen = (origins.frames < 0) & signatures.any(axis=1)
    whole = order[(bursts[order] == order) & is_seen[order]]
    sample = signatures[whole[:_SAMPLE]].astype(np.float32)
    if len(sample) and (clusters := _clusters(sample)):
        names = whole[[cluster[0] for cluster in clusters]]
        for name, cluster in zip(names, clusters, strict=True):
            scenes[whole[cluster]] = name
        means = np.stack([sample[cluster].mean(axis=0) for cluster in clusters], axis=1) / CELLS
        for part in np.split(whole, range(_SAMPLE, len(whole), 4096))[1:]:
            likeness = signatures[part] @ means
            scenes[part] = np.where(likeness.max(axis=1) > _ALIKE, names[likeness.argmax(axis=1)], part)
    return np.where(origins.frames < 0, scenes[bursts], -1)


def _stretches(origins: Origins, examples: Array, units: Array) -> Array:
    """For examples in the order of their lots, a stretch each. Those of one unit stay together.

    Units are put in the order of time or, where that is unknown, along their signatures' main axis.
    """
    places = origins.times[examples]
    if np.isnan(places).any():
        sample = origins.signatures[examples[:64]].astype(np.float32)
        axis = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][0]
        places = origins.signatures[examples] @ axis
    _, first, numbers, sizes = np.unique(units, return_index=True, return_inverse=True, return_counts=True)
    ranks = np.lexsort((first, np.bincount(numbers, places) / sizes)).argsort()
    stretches: Array = (ranks * _STRETCHES // len(sizes))[numbers]
    return stretches


def find_groups(origins: Origins, scenes: Array, bursts: Array, targets: Array, order: Array) -> Array:
    """(n,): a number for the examples that are held out together. A class of two bursts has two groups.

    A group is a scene, or a stretch of a fixed camera's frames, or of a class that lies mostly in one scene.
    """
    groups, count = scenes.copy(), len(scenes)
    if len(cut := order[scenes[order] < 0]):
        groups[cut] = count + _stretches(origins, cut, origins.frames[cut])
    first_free = count + _STRETCHES
    for c in np.unique(targets[groups != bursts]):
        members = order[targets[order] == c]
        names, sizes = np.unique(groups[members], return_counts=True)
        if len(np.unique(bursts[members])) == 1:
            groups[members] = first_free + bursts[members]
        elif sizes.max() > MOST_HELD * len(members):
            # The classes of a scene share their stretches, so that all lose as many photos at a time.
            most = members[groups[members] == (name := names[sizes.argmax()])]
            groups[most] = first_free + count + _STRETCHES * name + _stretches(origins, most, bursts[most])
    return groups


def scene_counts(origins: Origins, scenes: Array, members: list[Array]) -> Array:
    """(k,): how many even scenes each class's photos are worth. A scene on another day counts as another."""
    pairs = np.column_stack([scenes, np.nan_to_num(origins.times) // _DAY])
    sizes = [np.unique(pairs[indices], axis=0, return_counts=True)[1] for indices in members]
    return np.array([each.sum() ** 2 / max((each**2).sum(), 1) for each in sizes])
