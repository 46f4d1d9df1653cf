"""The sanitizers, the build for ARM64, and the choice of a build on other CPUs."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from fewclip.runtime.encoder.engines import library
from tests.kernels.builds import ROOT, SETUP, build

pytestmark = [pytest.mark.slow, pytest.mark.skipif(platform.machine() != "x86_64", reason="for an x86 host")]


def test_the_layers_under_the_address_and_undefined_behaviour_sanitizers():
    path = build("avx2", f"{SETUP['AVX2']} -O0 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all")
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    variables = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "FEWCLIP_TEST_LIBRARY": str(path)}
    files = ["tests/kernels/test_int8.py", "tests/kernels/test_float_layers.py"]
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-qsx",
            "-p",
            "no:cacheprovider",
            "--confcutdir",
            "tests/kernels",
            *files,
        ],
        cwd=ROOT,
        env=os.environ | variables | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[:3000]


def test_it_compiles_for_arm64_without_a_warning():
    """`make test-arm` runs that build."""
    flags = f"{SETUP['FLAGS']} {SETUP['ARM']['neon_sdot']} -Werror -fsyntax-only".split()
    subprocess.run(["aarch64-linux-gnu-gcc", *flags, *(ROOT / "kernels").glob("*.c")], check=True)


@pytest.mark.parametrize(
    ("cpu", "suited"), [("Nehalem", []), ("IvyBridge", []), ("Haswell", ["kernels_avx2.so"])]
)
def test_an_older_cpu_can_ask_every_build_whether_it_suits(cpu, suited):
    paths = sorted(Path(library.__file__).parent.glob("kernels_avx*.so"))
    code = "import ctypes, sys; print(*(p for p in sys.argv[1:] if ctypes.CDLL(p).fewclip_suits_cpu() & 1))"
    command = ["qemu-x86_64", "-cpu", cpu, Path(sys.executable).resolve(), "-IS", "-c", code, *paths]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert paths and [Path(path).name for path in said.split()] == suited
