"""The built wheel with only [cpu]: what a device gets."""

import platform
import zipfile

import pytest

from tests.kernels.builds import SETUP
from tests.packaging.installs import ROOT, Environment, check_main_job, uv
from tests.test_layout import FOLDERS


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return Environment.make(tmp_path_factory.mktemp("cpu")).install(f"{wheel}[cpu]")


def test_the_wheel_holds_every_file_of_the_packages_and_no_other(wheel, sources):
    folders = [path for path in sources.iterdir() if (path / "__init__.py").exists()]
    files = {f"fewclip/{p.relative_to(sources)}" for f in folders for p in f.rglob("*") if p.is_file()}
    builds = SETUP["X86" if platform.machine() == "x86_64" else "ARM"]
    files |= {f"fewclip/runtime/encoder/engines/kernels_{name}.so" for name in builds}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files
    assert len(folders) == len(FOLDERS) and "-py3-none-" in wheel.name and "-any" not in wheel.name


def test_the_kernels_run_there(installed, tiny):
    assert " kernels\n" in installed.fewclip("doctor", tiny, "--device", "kernels")


def test_without_a_compiler_it_installs_and_onnxruntime_runs(sources, tiny, tmp_path):
    uv("build", "--out-dir", tmp_path, sources, CC="/bin/false")
    environment = Environment.make(tmp_path / "env").install(f"{next(tmp_path.glob('*.whl'))}[cpu]")
    said = " ".join(environment.fewclip("doctor", tiny).split())
    assert "by onnxruntime (not the kernels: they need to be built: install GCC or Clang" in said


def test_torch_and_the_other_extras_are_absent(installed):
    modules = [
        "torch",
        "open_clip",
        "transformers",
        "onnx",
        "gradio",
        "av",
        "fastapi",
        "paho",
        "sklearn",
        "onnxruntime",
        "faiss",
    ]
    code = "import sys, importlib.util as u; print(*filter(u.find_spec, sys.argv[1:]))"
    assert installed.python("-c", code, *modules).split() == ["onnxruntime", "faiss"]
    place = installed.python("-c", "import fewclip.runtime as r; print(r.__file__)")
    assert place.startswith(str(installed.folder))


def test_use_of_the_network_would_be_seen(installed):
    with pytest.raises(AssertionError, match="the network was used: socket.getaddrinfo"):
        installed.python("-c", "import socket; socket.getaddrinfo('127.0.0.1', None)")


@pytest.mark.parametrize("adapter", ["mater", "defo"])
def test_it_fits_saves_loads_and_predicts_offline(installed, adapter, tiny, shots, other_photos):
    bundle = check_main_job(installed, adapter, tiny, shots, other_photos)
    assert f"adapter {adapter})" in installed.fewclip("doctor", bundle)


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("video", ["watch", "clip.mp4"]),
        ("serve", ["watch", ".", "--mqtt", "mqtt://127.0.0.1"]),
        ("serve", ["serve"]),
    ],
)
def test_a_missing_extra_is_named(installed, extra, command):
    with pytest.raises(
        AssertionError, match=rf'gave 1\n\nerror: this needs the "{extra}" extra.*\.\[{extra}\]"\n'
    ):
        installed.fewclip(command[0], ROOT / "tests" / "released" / "v1" / "slim", *command[1:])
