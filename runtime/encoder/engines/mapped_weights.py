"""Run a graph whose weights are larger than the memory that can be spared for them.

The default text tower reads its 340 MB once, from first block to last. Mapped from their file, the pages
that it has passed can be handed back while it runs. onnxruntime would map them itself, but keep them all.
"""

import contextlib
import mmap
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fewclip.base.arrays import Array
from fewclip.runtime.encoder.engines.graph_file import read_graph

_RELEASE_EVERY = 0.01  # seconds; a core reads about 20 MB of weights in that time


class MappedWeights:
    """One file of ONNX external data, mapped read-only, so that dropping a page can lose nothing."""

    def __init__(self, path: Path) -> None:
        self._name = path.name
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def arrays_of(self, graph: Path) -> dict[str, Array]:
        """The graph's float32 initializers that lie in this file, by name. Nothing is read or copied."""
        return {
            name: np.ndarray(tensor.shape, np.float32, self._map, tensor.offset)
            for name, tensor in read_graph(graph).tensors.items()
            if tensor.file and tensor.file.name == self._name and tensor.dtype == "float32"
        }

    @contextlib.contextmanager
    def passing_through(self) -> Iterator[None]:
        """Keep little of the file resident during the block, and none after it.

        The pages stay in the system's cache while it has room, so reading them again is quick.
        """
        if not hasattr(mmap, "MADV_DONTNEED"):  # Windows trims a process's mapped pages by itself
            yield
            return
        done = threading.Event()

        def release() -> None:
            finished = False
            while not finished:
                finished = done.wait(_RELEASE_EVERY)
                self._map.madvise(mmap.MADV_DONTNEED)

        (releaser := threading.Thread(target=release, name="fewclip-weights", daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            releaser.join()
