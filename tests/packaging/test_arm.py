"""The runtime on an emulated Cortex-A76, the Raspberry Pi 5's core, beside this machine's answers.

It needs a Debian host with qemu-user, and changes nothing in that host's own packages.
"""

import os
import shutil
import sys

import pytest

from benchmarks.datasets import BUILD, encoder_folder
from tests.packaging.installs import check_main_job, compare_bundle, run, uv

pytestmark = pytest.mark.arm

# qemu would show the host's, on which onnxruntime crashes at import.
CPU_INFO = """processor\t: {}
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0b
CPU revision\t: 1

"""


def debian_root(scratch):
    """Debian's arm64 Python, unpacked once under build/, through an apt state of its own."""
    root = BUILD / "arm64"
    if not root.exists():
        for folder in ("lists/partial", "archives/partial", "root/proc"):
            (scratch / folder).mkdir(parents=True)
        (scratch / "status").touch()
        settings = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "Debug::NoLocking": 1}
        settings |= {"Dir::State": scratch, "Dir::State::status": scratch / "status", "Dir::Cache": scratch}
        apt = ["apt-get", *(f"-o{key}={value}" for key, value in settings.items())]
        run(*apt, "update")
        run(*apt, "install", "-y", "--download-only", "--no-install-recommends", "python3", "libstdc++6")
        for package in scratch.glob("archives/*.deb"):
            run("dpkg-deb", "--extract", package, scratch / "root")
        # From Debian 13 on, packages leave this link to the base system.
        if not (scratch / "root/lib").exists():
            (scratch / "root/lib").symlink_to("usr/lib")
        BUILD.mkdir(exist_ok=True)
        shutil.move(scratch / "root", root)
    (root / "proc/cpuinfo").write_text("".join(map(CPU_INFO.format, range(os.cpu_count()))))
    return root


class Emulated:
    def __init__(self, folder, wheel):
        self.folder, self._root = folder, debian_root(folder / "apt")
        self._python = (self._root / "usr/bin/python3").resolve()
        uv(
            *("pip", "install", "--target", folder / "packages", "--only-binary", ":all:", f"{wheel}[cpu]"),
            *("--python-platform", "aarch64-manylinux_2_31", "--python-version", self._python.name[6:]),
        )

    def python(self, *arguments):
        qemu = ("qemu-aarch64", "-cpu", "cortex-a76", "-L", self._root)
        return run(
            *qemu, self._python, "-S", *arguments, cwd=self.folder, PYTHONPATH=str(self.folder / "packages")
        )

    def fewclip(self, *arguments):
        return self.python("-m", "fewclip.cli", *arguments)


@pytest.fixture(scope="module")
def arm(sources, tmp_path_factory):
    folder, compiler = tmp_path_factory.mktemp("arm"), "aarch64-linux-gnu-gcc"
    cross = {"CC": compiler, "LDSHARED": f"{compiler} -shared", "CFLAGS": "-O2", "FEWCLIP_STRICT_BUILD": "1"}
    uv("build", "--no-build-isolation", "--python", sys.executable, "--sdist", "--out-dir", folder, sources)
    wheel = (
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "-w",
        folder,
        *folder.glob("*.tar.gz"),
    )
    run(sys.executable, *wheel, _PYTHON_HOST_PLATFORM="linux-aarch64", **cross)
    return Emulated(folder, next(folder.glob("*.whl")))


@pytest.mark.parametrize("adapter", ["mater", "defo"])
def test_the_main_job(arm, adapter, tiny, shots, other_photos):
    check_main_job(arm, adapter, tiny, shots, other_photos)


def test_the_doctor_finds_the_dot_product(arm, tiny):
    said = arm.fewclip("doctor", tiny)
    assert "asimd asimddp\n" in said and "by the neon_sdot kernels" in said


@pytest.mark.real
@pytest.mark.parametrize("tower", ["siglip", "dinov2", "b32", "resnet18"])
def test_a_real_bundle_gives_the_vectors_and_labels_of_x86(arm, tower, teach, real_photos):
    answer, cosines = compare_bundle(arm, teach(encoder_folder(f"{tower}-int8")), real_photos)
    print(f"\n{answer['machine']}, onnxruntime {answer['onnxruntime']}: cosines to x86 {cosines.round(4)}")
    assert answer["machine"] == "aarch64"
    assert cosines.min() >= 0.995
