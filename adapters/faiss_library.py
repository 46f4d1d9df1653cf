"""FAISS, loaded on first use: beside torch it crashes on macOS, and an export imports this package."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fewclip.base.errors import needs
from fewclip.base.forks import repair_after_fork


def load_faiss() -> Any:
    """The module. In a forked child it keeps to one thread, or it would wait for its parent's."""
    with needs("cpu"):
        import faiss
    repair_after_fork(faiss, lambda module: module.omp_set_num_threads(1))
    return faiss


@contextmanager
def one_thread() -> Iterator[None]:
    """On a small set, FAISS's threads only fight numpy's. The setting is the calling thread's own."""
    faiss = load_faiss()
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(threads)
