"""Run a graph whose weights are larger than the memory that can be spared for them.

The default text tower reads its 340 MB once, from first block to last. Mapped from their file, the pages
that it has passed can be handed back while it runs. onnxruntime would map them itself, but keep them all.
"""

import contextlib
import mmap
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fewclip.base.arrays import Array

_RELEASE_EVERY = 0.01  # seconds; a core reads about 20 MB of weights in that time
# Field numbers in onnx.proto. The runtime does without the onnx package, and needs only these few.
_MODEL_GRAPH, _GRAPH_INITIALIZER = 7, 5
_TENSOR_DIMS, _TENSOR_TYPE, _TENSOR_NAME, _TENSOR_EXTERNAL = 1, 2, 8, 13
_ENTRY_KEY, _ENTRY_VALUE = 1, 2
_FLOAT = 1


def _field(message: bytes, number: int) -> list[Any]:
    """Each value of a field of a protobuf message."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    return [
        found.data for found in UnknownFieldSet(Empty.FromString(message)) if found.field_number == number
    ]


class MappedWeights:
    """One file of ONNX external data, mapped read-only, so that dropping a page can lose nothing."""

    def __init__(self, path: Path) -> None:
        self._name = path.name.encode()
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def arrays_of(self, graph: Path) -> dict[str, Array]:
        """The graph's float32 initializers that lie in this file, by name. Nothing is read or copied."""
        arrays: dict[str, Array] = {}
        (body,) = _field(graph.read_bytes(), _MODEL_GRAPH)
        for tensor in _field(body, _GRAPH_INITIALIZER):
            entries = _field(tensor, _TENSOR_EXTERNAL)
            place = {_field(entry, _ENTRY_KEY)[0]: _field(entry, _ENTRY_VALUE)[0] for entry in entries}
            if place.get(b"location") == self._name and _field(tensor, _TENSOR_TYPE) == [_FLOAT]:
                name, shape = _field(tensor, _TENSOR_NAME)[0].decode(), _field(tensor, _TENSOR_DIMS)
                arrays[name] = np.ndarray(shape, np.float32, self._map, int(place.get(b"offset", 0)))
        return arrays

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
