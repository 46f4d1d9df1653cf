"""Other ways to install, other Pythons, and other systems' wheels."""

import re
import shutil
import sys

import pytest

from tests.packaging.installs import NEWEST_PYTHON, OLDEST_PYTHON, ROOT, Environment, check_main_job, run, uv

pytestmark = pytest.mark.platforms


def resolve(platform, python, *extras):
    """Each package's version, from wheels alone, so that the device needs no compiler."""
    pins = uv(
        *("pip", "compile", ROOT / "pyproject.toml", *(f"--extra={extra}" for extra in extras)),
        *("--python-platform", platform, "--python-version", python, "--only-binary", ":all:"),
        MACOSX_DEPLOYMENT_TARGET="14.0",
    )
    return dict(re.findall(r"^([\w.-]+)==(\S+)", pins, re.MULTILINE))


def test_the_source_archive(wheel, tmp_path, tiny, shots, other_photos):
    (archive,) = wheel.parent.glob("*.tar.gz")
    check_main_job(Environment.make(tmp_path).install(f"{archive}[cpu]"), "defo", tiny, shots, other_photos)


def test_a_git_url(sources, tmp_path, tiny, shots, other_photos):
    repository = shutil.copytree(sources, tmp_path / "repository")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "sources"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *step, cwd=repository)
    environment = Environment.make(tmp_path / "env").install(f"fewclip[cpu] @ git+{repository.as_uri()}")
    check_main_job(environment, "mater", tiny, shots, other_photos)


def test_an_offline_install_from_a_folder_of_wheels(wheel, tmp_path, tiny, shots, other_photos):
    wheels, environment = tmp_path / "wheels", Environment.make(tmp_path / "env").install("pip")
    run(sys.executable, "-m", "pip", "download", "--only-binary", ":all:", "-d", wheels, f"{wheel}[cpu]")
    environment.python("-m", "pip", "--isolated", "install", "--no-index", "-f", wheels, "fewclip[cpu]")
    check_main_job(environment, "auto", tiny, shots, other_photos)


@pytest.mark.parametrize("python", [OLDEST_PYTHON, NEWEST_PYTHON])
def test_the_oldest_and_the_newest_python(python, wheel, tmp_path, tiny, shots, other_photos):
    environment = Environment.make(tmp_path, python).install("--only-binary", ":all:", f"{wheel}[cpu]")
    assert environment.python("--version").startswith(f"Python {python}.")
    for adapter in ("auto", "mater", "defo"):
        check_main_job(environment, adapter, tiny, shots, other_photos)


@pytest.mark.parametrize("python", [OLDEST_PYTHON, NEWEST_PYTHON])
@pytest.mark.parametrize(
    "platform",
    ["aarch64-manylinux_2_31", "aarch64-apple-darwin", "x86_64-apple-darwin", "x86_64-pc-windows-msvc"],
)
def test_cpu_and_video_resolve_to_wheels(platform, python):
    if platform == "x86_64-apple-darwin":
        python = min(python, "3.13")  # the last for which onnxruntime has an Intel Mac's wheel
    pins = resolve(platform, python, "cpu", "video")
    assert {"onnxruntime", "faiss-cpu", "av"} <= pins.keys()
    assert "torch" not in pins


@pytest.mark.parametrize("platform", ["x86_64-manylinux_2_36", "aarch64-manylinux_2_36"])
def test_the_docker_image_resolves_to_wheels(platform):
    text = (ROOT / "Dockerfile").read_text()
    python, extras = re.search(r"python:([\d.]+).*/source\[(.*?)\]", text, re.DOTALL).groups()
    assert {"onnxruntime", "av", "uvicorn"} <= resolve(platform, python, *extras.split(",")).keys()


def test_jetson_leaves_onnxruntime_to_the_vendor():
    pins = resolve("aarch64-manylinux_2_35", "3.10", "jetson")  # JetPack 6
    assert "faiss-cpu" in pins and pins["numpy"].startswith("1.")
    assert not [name for name in pins if name.startswith("onnxruntime")]


@pytest.mark.parametrize("python", [OLDEST_PYTHON, NEWEST_PYTHON])
@pytest.mark.parametrize("extras", [["gpu"], ["gpu", "export"]])
def test_gpu_resolves_to_one_cuda_major(python, extras):
    pins = resolve("x86_64-manylinux_2_28", python, *extras)
    assert {"onnxruntime-gpu", "faiss-gpu"} <= pins.keys()
    assert not {"onnxruntime", "faiss-cpu"} & pins.keys()
    nvidia = [name for name in pins if name.startswith("nvidia-")]
    assert "nvidia-cudnn-cu12" in nvidia
    assert all(name.endswith("-cu12") for name in nvidia)
