"""FAISS, loaded on first use: beside torch it crashes on macOS, and an export imports this package."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from fewclip.base.errors import warn
from fewclip.base.libraries import native_cause, needs_runtime
from fewclip.base.threads import repair_after_fork

_GPU_TRIAL = """
import faiss, numpy
resources, rows = faiss.StandardGpuResources(), numpy.eye(8, dtype="float32")
resources.noTempMemory()
index = faiss.index_cpu_to_gpu(resources, 0, faiss.IndexFlatL2(8))
index.add(rows)
assert index.search(rows, 1)[1].ravel().tolist() == list(range(8)), "its answers are wrong"
"""
_TRIAL_SECONDS = 120  # The driver may first compile the kernels for a card that is newer than the wheel.
_KERNEL_SETTING = "OPENBLAS_CORETYPE"
#: OpenBLAS's kernels, the quickest first, with NumPy's names for the instructions that each needs.
_KERNELS = {"SkylakeX": {"X86_V4", "AVX512_SKX"}, "Haswell": {"X86_V3", "AVX2"}}


@contextmanager
def _quick_kernel() -> Iterator[None]:
    """Names a kernel while FAISS loads. The OpenBLAS in its wheels does not know CPUs from 2021 on, and
    would search six times as slowly on them."""
    found: set[str] = set()
    if "faiss" not in sys.modules and _KERNEL_SETTING not in os.environ:
        with suppress(TypeError):  # NumPy tells from 1.26 on
            found.update(np.show_config("dicts").get("SIMD Extensions", {}).get("found", ()))
    if kernel := next((name for name, needs in _KERNELS.items() if found & needs), None):
        os.environ[_KERNEL_SETTING] = kernel
    try:
        yield
    finally:
        if kernel:
            os.environ.pop(_KERNEL_SETTING, None)


def load_faiss() -> Any:
    """The module. In a forked child it keeps to one thread, or it would wait for its parent's."""
    with needs_runtime(), _quick_kernel():
        import faiss
    repair_after_fork(faiss, lambda module: module.omp_set_num_threads(1))
    return faiss


def gpu_works() -> bool:
    """Whether FAISS can search on a GPU. If it sees one and cannot, a warning says why."""
    faiss = load_faiss()
    if not (hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus()):
        return False
    if fault := _gpu_fault():
        warn(f"FAISS cannot use this GPU, and searches on the CPU ({fault})")
    return not fault


@cache
def _gpu_fault() -> str:
    """FAISS aborts on a card that its wheel has no kernels for, so another process tries first."""
    try:
        trial = subprocess.run(
            [sys.executable, "-c", _GPU_TRIAL], capture_output=True, timeout=_TRIAL_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return type(error).__name__
    said = trial.stderr.decode(errors="replace").strip().splitlines()[-1:] or [f"status {trial.returncode}"]
    return native_cause(said[0]) if trial.returncode else ""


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
