"""The top folders install under the `fewclip` namespace, and kernels/ is built once for each instruction set.

A build that fails is left out, and onnxruntime runs in its place. With FEWCLIP_STRICT_BUILD=1, a failure or
a warning is an error. All the rest is in pyproject.toml.
"""

import copy
import os
import sysconfig
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

FOLDERS = ("base", "adapters", "runtime", "export", "serve", "demo", "cli")
STRICT = os.environ.get("FEWCLIP_STRICT_BUILD") == "1"
# Without contraction a sum is rounded the same way wherever its row lies, and so on any number of threads.
FLAGS = (
    "-std=gnu11 -O2 -g0 -ftree-vectorize -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fno-wrapv"
)
FLAGS += " -fvisibility=hidden -pthread -Wall -Wextra" + " -Werror" * STRICT
AVX2 = "-mavx2 -mfma -mf16c"
AVX512 = f"{AVX2} -mavx512f -mavx512bw -mavx512vl -DAVX512"
X86 = {
    "avx2": AVX2,
    "avx_vnni": f"{AVX2} -mavxvnni -DVNNI",
    "avx512": AVX512,
    "avx512_vnni": f"{AVX512} -mavx512vnni -DVNNI",
}
ARM = {"neon_sdot": "-march=armv8.2-a+dotprod -DNEON"}


def libraries():
    """Plain shared libraries, which ctypes loads. They need GCC or Clang, and POSIX threads."""
    system, *_, machine = sysconfig.get_platform().split("-") * 2
    builds = {"x86_64": X86, "aarch64": ARM, "arm64": ARM}.get(machine, {}) if system != "win" else {}
    return [
        Extension(
            f"fewclip.runtime.encoder.engines.kernels_{name}",
            sorted(map(str, Path("kernels").glob("*.c"))),
            depends=["setup.py", *sorted(map(str, Path("kernels").glob("*.h")))],
            extra_compile_args=f"{FLAGS} {flags}".split(),
            extra_link_args=["-pthread", "-lm"],
            optional=not STRICT,
        )
        for name, flags in builds.items()
    ]


class BuildLibraries(build_ext):
    def finalize_options(self):
        super().finalize_options()
        self.parallel = self.parallel or True

    def get_ext_filename(self, fullname):
        """With no Python's version in it."""
        return str(Path(*fullname.split("."))) + ".so"

    def build_extension(self, ext):
        """The same sources give other objects for each, so each has a folder of its own."""
        own = copy.copy(self)
        own.build_temp = str(Path(self.build_temp, ext.name))
        build_ext.build_extension(own, ext)


class WheelForAnyPython(bdist_wheel):
    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


if __name__ == "__main__":
    setup(
        packages=[
            f"fewclip.{name}" for name in find_packages(include=[*FOLDERS, *(f"{f}.*" for f in FOLDERS)])
        ],
        package_dir={f"fewclip.{folder}": folder for folder in FOLDERS},
        ext_modules=libraries(),
        cmdclass={"build_ext": BuildLibraries, "bdist_wheel": WheelForAnyPython},
    )
