import os
import platform
from pathlib import Path

import pytest

from fewclip.runtime.encoder.engines import library as libraries
from tests.kernels.builds import emulated

GIVEN = os.environ.get("FEWCLIP_TEST_LIBRARY")
EMULATED = libraries.INSTRUCTION_SETS if platform.machine() == "x86_64" else ("neon_sdot",)


@pytest.fixture(
    scope="session",
    params=["given"]
    if GIVEN
    else [pytest.param(n, marks=[pytest.mark.slow] * (n != "avx2")) for n in EMULATED],
)
def library(request):
    """Each instruction set's build: the installed one if this CPU runs it, and otherwise an emulation."""
    path = Path(GIVEN or Path(libraries.__file__).with_name(f"kernels_{request.param}.so"))
    if path.exists() and (installed := libraries.Library(path)).suits_cpu:
        return installed
    assert request.param not in ("avx2", "given"), "the kernels are not built: run `make kernels`"
    return libraries.Library(emulated(request.param))
