"""Other builds of kernels/ than the installed ones, and a way to run a layer on plain arrays."""

import hashlib
import runpy
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from filelock import FileLock

from benchmarks.datasets import BUILD
from fewclip.runtime.encoder.engines.library import Step, operand
from fewclip.runtime.encoder.engines.program import Program

ROOT = Path(__file__).parents[2]
SETUP = runpy.run_path(str(ROOT / "setup.py"))
EMULATION = Path(__file__).with_name("emulation.h")


def build(name, flags, compiler="gcc", header=None):
    """The library's path. It is kept under build/ for as long as its sources and flags stay the same."""
    sources = sorted((ROOT / "kernels").glob("*.[ch]"))
    command = [compiler, *SETUP["FLAGS"].split(), "-fPIC", "-Werror", *flags.split()]
    digest = hashlib.sha256(repr([command, *(p.read_bytes() for p in (*sources, EMULATION))]).encode())
    folder = BUILD / "kernels" / digest.hexdigest()[:16]
    library = folder / f"kernels_{name}.so"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):  # the tests run in several processes
        if not library.exists():
            _compile(command, sources, header, library)
    return library


def _compile(command, sources, header, library):
    folder = library.parent
    if header:  # compiled once, since it takes longer than the sources
        subprocess.run([*command, "-x", "c-header", header, "-o", folder / f"{header.name}.gch"], check=True)
        command += ["-include", str(folder / header.name)]
    objects = {folder / f"{path.stem}.o": path for path in sources if path.suffix == ".c"}
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda o: subprocess.run([*command, "-c", objects[o], "-o", o], check=True), objects))
    subprocess.run([*command, "-shared", *objects, "-lm", "-o", folder / "linked"], check=True)
    for leftover in (*objects, *folder.glob("*.gch")):
        leftover.unlink()
    (folder / "linked").rename(library)


def emulated(name):
    """An instruction set's own source, on SIMDe and this machine's AVX2."""
    defines = [flag for flag in (SETUP["X86"] | SETUP["ARM"])[name].split() if flag.startswith("-D")]
    flags = [SETUP["AVX2"], *defines, "-Og -Wno-psabi -Wno-maybe-uninitialized -flax-vector-conversions"]
    return build(name, " ".join(flags), header=EMULATION)


class _Scattered(Program):
    """Every array has an allocation of its own and of its exact size, whose ends a sanitizer watches."""

    def __init__(self):
        super().__init__()
        self.arrays = []

    def _operand(self, array):
        self.arrays.append(array)
        return super()._operand(None) if array is None else operand(array)


def pack(library, weights):
    (packed,) = library.pack([SimpleNamespace(shape=weights.shape, read=lambda: weights)])
    return packed


def run(library, layer, *arguments, threads=1, **keywords):
    """The result of one function of layers.py or operators.py."""
    program = _Scattered()
    out = layer(program, *arguments, **keywords)
    library.run((Step * len(program.steps))(*program.steps), np.empty(1, np.uint8), threads)
    return np.array(out)
