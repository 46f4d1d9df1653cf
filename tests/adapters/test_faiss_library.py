"""FAISS's GPU build is played by a module on the trial's path."""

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


def test_the_cpu_build_has_no_gpu():
    assert not faiss_library.gpu_works()


def test_a_card_that_aborts_faiss_is_left_with_a_warning(card):
    card("new")
    assert faiss_library.gpu_works()
    card("old")
    with pytest.warns(FewclipWarning, match="searches on the CPU .*CUDA error 209"):
        assert not faiss_library.gpu_works()
