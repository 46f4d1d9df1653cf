"""MATeR's support set: the examples' tangent vectors in a FAISS index."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from fewclip.adapters.faiss_library import gpu_works, load_faiss, one_thread
from fewclip.adapters.gaussian_process.metric import Metric
from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.sphere import log_map, squared_distances
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.base.libraries import native_cause
from fewclip.base.threads import Lock

FLOOR = 1e-3  # on distances, since a query can equal an example
EXACT_UP_TO = 10_000  # examples; a scan of this many takes a few milliseconds
NEAREST = 2048  # the most that FAISS returns on a GPU
_PROBED_EXAMPLES, _LEAST_PROBES = 6000, 4
_GPU_SCRATCH = 256 << 20  # bytes; FAISS would reserve up to 1.5 GB beside the towers
_GPU_LOCK = Lock()


class Points:
    """Where the image term takes its distances: the paper's tangent space at the images' mean.

    With a `metric`, that space also has the middle features, and each coordinate's variance is evened out.
    """

    def __init__(self, task: Task, centre: Array, metric: Metric | None = None) -> None:
        self.task, self.centre, self.metric = task, centre, metric
        self.width = task.width if metric else task.dim

    def of_rows(self, rows: Array) -> Array:
        """(q, width), of queries."""
        return self.metric.whiten(rows) if self.metric else log_map(self.centre, rows)

    def of_examples(self, chosen: Array | slice) -> Array:
        return self.of_rows(self.task.features(chosen) if self.metric else self.task.vectors[chosen])


def distances_of(squares: Array) -> Array:
    """The roots of squared distances, and at least FLOOR."""
    distances: Array = np.sqrt(np.maximum(squares, FLOOR**2))
    return distances


def class_moments(task: Task, points: Points) -> tuple[Array, Array]:
    """Each class's (k, width) mean tangent vector, and its examples' (k,) mean squared distance from that."""
    means, spreads = np.zeros((task.classes, points.width), np.float32), np.zeros(task.classes)
    for c in np.flatnonzero(task.counts):
        tangents = points.of_examples(task.members[c])
        means[c], spreads[c] = tangents.mean(axis=0), tangents.var(axis=0).sum()
    return means, spreads


@cache
def _gpu_resources() -> Any:
    resources = load_faiss().StandardGpuResources()
    resources.setTempMemory(_GPU_SCRATCH)
    return resources


@contextmanager
def _on_gpu() -> Iterator[None]:
    """All indexes share one set of resources, so even searches must take turns."""
    with _GPU_LOCK:
        try:
            yield
        except RuntimeError as error:
            raise FewclipError(
                f"FAISS failed on the GPU ({native_cause(error)})", "use device cpu"
            ) from error


class Support:
    """A small set gives every distance. A large one gives the nearest, and each class's mean and spread."""

    def __init__(self, task: Task, points: Points, gpu: bool, exact: bool) -> None:
        faiss, dim = load_faiss(), points.width
        self.exact = exact or len(task.vectors) <= EXACT_UP_TO
        self.gpu = gpu and not self.exact and gpu_works()
        if self.exact:
            self.index = faiss.IndexFlatL2(dim)
            self.index.add(points.of_examples(slice(None)))
            return
        self.means, self.spreads = class_moments(task, points)
        if self.gpu:
            with _on_gpu():
                self.index = faiss.index_cpu_to_gpu(_gpu_resources(), 0, faiss.IndexFlatL2(dim))
                for part in np.array_split(np.arange(len(task.vectors)), len(task.vectors) // EXACT_UP_TO):
                    self.index.add(points.of_examples(part))
            return
        # The class means are the coarse quantiser, so the index needs no training and a list is a class.
        taught = np.flatnonzero(task.counts)
        self._quantiser = faiss.IndexFlatL2(dim)
        self._quantiser.add(self.means[taught])
        self.index = faiss.IndexIVFFlat(self._quantiser, dim, len(taught))
        self.index.nprobe = max(_LEAST_PROBES, _PROBED_EXAMPLES * len(taught) // len(task.vectors))
        for place, c in enumerate(taught):
            ids = task.members[c].astype(np.int64)
            tangents, lists = points.of_examples(ids), np.full(len(ids), place, np.int64)
            self.index.add_core(len(ids), *map(faiss.swig_ptr, (tangents, ids, lists)))

    def search(self, tangents: Array) -> tuple[Array, Array, Array]:
        """Flat arrays of query, example and squared distance."""
        if self.exact:
            with one_thread() if self.index.ntotal <= EXACT_UP_TO else nullcontext():
                limits, squares, examples = self.index.range_search(tangents, np.inf)  # all of them, unsorted
            return np.repeat(np.arange(len(tangents)), np.diff(limits.astype(np.int64))), examples, squares
        with _on_gpu() if self.gpu else nullcontext():
            squares, examples = self.index.search(tangents, NEAREST)
        found = examples >= 0  # FAISS pads short results with -1
        return np.nonzero(found)[0], examples[found], squares[found]

    def mean_squares(self, tangents: Array) -> Array:
        """(q, k): the mean squared distance to each class's examples, in closed form."""
        squares: Array = squared_distances(tangents, self.means) + self.spreads
        return squares
