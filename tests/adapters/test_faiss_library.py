"""FAISS's GPU build is played by a module on the trial's path."""

import os
import subprocess
import sys

import pytest

from fewclip.adapters import faiss_library
from fewclip.base.errors import FewclipWarning

STAND_IN = """
import os, resource, sys, numpy
from unittest.mock import Mock
StandardGpuResources, IndexFlatL2 = Mock(), Mock()

def index_cpu_to_gpu(*_):
    if os.environ["CARD"] == "old":
        print("Faiss assertion failed; details: CUDA error 209 no kernel image", file=sys.stderr, flush=True)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()
    return Mock(search=lambda rows, k: (None, numpy.arange(len(rows))[:, None]))
"""


@pytest.fixture
def card(tmp_path, monkeypatch):
    faiss = faiss_library.load_faiss()
    monkeypatch.setattr(faiss, "StandardGpuResources", None, raising=False)
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    (tmp_path / "faiss.py").write_text(STAND_IN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(faiss_library, "_gpu_fault", faiss_library._gpu_fault.__wrapped__)
    return lambda age: monkeypatch.setenv("CARD", age)


KERNELS = """
import os, threadpoolctl
from fewclip.adapters.faiss_library import load_faiss
load_faiss()
print(os.environ.get("OPENBLAS_CORETYPE"))
for pool in threadpoolctl.threadpool_info():
    print(pool.get("architecture", ""))
"""


def test_faiss_does_not_fall_back_to_the_oldest_kernel_and_leaves_the_environment_alone():
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}
    left, *kernels = subprocess.check_output(
        [sys.executable, "-c", KERNELS], env=environment, text=True
    ).split()
    assert left == "None" and kernels
    assert "Prescott" not in kernels


def test_the_cpu_build_has_no_gpu():
    assert not faiss_library.gpu_works()


def test_a_card_that_aborts_faiss_is_left_with_a_warning(card):
    card("new")
    assert faiss_library.gpu_works()
    card("old")
    with pytest.warns(FewclipWarning, match="searches on the CPU .*CUDA error 209"):
        assert not faiss_library.gpu_works()
