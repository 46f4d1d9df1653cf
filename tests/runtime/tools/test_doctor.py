import platform
import shutil
import sys
from dataclasses import replace

import onnxruntime
import pytest

from fewclip.adapters.faiss_library import load_faiss
from fewclip.base import libraries
from fewclip.runtime import Classifier, FewclipError, Inspector
from fewclip.runtime.bundle.manifest import Manifest, read_manifest
from fewclip.runtime.tools import doctor
from tests.good_parts import write_inspector

pytestmark = pytest.mark.slow


def findings(bundle=None, device="auto"):
    return {finding.subject: finding for finding in doctor.diagnose(bundle, device, None)}


def faults(bundle=None, device="auto"):
    found = [finding for finding in doctor.diagnose(bundle, device, None) if finding.fault]
    assert all(finding.remedy and "doctor" not in finding.remedy + finding.detail for finding in found)
    return found


@pytest.fixture
def bundle(tiny, shots, tmp_path):
    Classifier(tiny).fit(shots).save(tmp_path / "bundle")
    return tmp_path / "bundle"


def test_a_sound_bundle(bundle):
    found = findings(bundle)
    assert not faults(bundle)
    assert onnxruntime.__version__ in found["onnxruntime"].detail
    assert float(found["reference"].detail.split()[1]) > 0.99
    assert "ms an image (int8" in found["latency"].detail
    assert "3 classes, 18 examples" in found["bundle"].detail


@pytest.mark.parametrize("slim", [False, True])
def test_an_inspector_and_a_cut_tower(slim, tiny, shots, tmp_path):
    Inspector.load(write_inspector(tiny, tmp_path / "taught")).save(tmp_path / "part", slim=slim)
    Classifier(tiny, depth=2).fit(shots).save(tmp_path / "cut", slim=slim)
    part, cut = findings(tmp_path / "part"), findings(tmp_path / "cut")
    assert not any(finding.fault for finding in (*part.values(), *cut.values()))
    assert "12 good photos" in part["bundle"].detail and float(part["patches"].detail.split()[1]) > 0.99
    assert "3 classes" in cut["bundle"].detail and float(cut["reference"].detail.split()[1]) > 0.99


@pytest.mark.parametrize("graph", ["image.onnx", "patches.onnx"])
def test_a_wrong_reference_vector_is_a_fault(graph, tiny, monkeypatch):
    right = Manifest.reference_of
    monkeypatch.setattr(
        Manifest, "reference_of", lambda self, name: [-x if name == graph else x for x in right(self, name)]
    )
    (fault,) = faults(tiny)
    assert "reference vector wrong (cosine -" in fault.detail


def test_an_encoder_and_a_zip_file(tiny, bundle):
    assert list(findings(tiny))[-4:] == ["checksums", "reference", "patches", "latency"]
    shutil.make_archive(bundle, "zip", bundle)
    assert "it answers" in findings(bundle.with_suffix(".zip"))["bundle"].detail


@pytest.mark.parametrize(
    ("info", "name", "features"),
    [
        ("model name\t: Xeon\nflags\t: sse2 avx2 avx512f avx512_vnni\n", "Xeon;", "avx2 avx512f avx512_vnni"),
        (
            "model name\t: EPYC\nflags\t: avx avx2\n",
            "EPYC;",
            "avx2 (no int8 dot product, so int8 gains less)",
        ),
        ("Features\t: fp asimd asimddp\nModel\t\t: Raspberry Pi 5\n", "", "asimd asimddp"),
    ],
)
def test_cpu_features(info, name, features, tmp_path, monkeypatch):
    (tmp_path / "cpuinfo").write_text(info)
    monkeypatch.setattr(doctor, "_CPU_INFO", tmp_path / "cpuinfo")
    detail = findings()["cpu"].detail
    assert detail.startswith(name)
    assert detail.endswith(f"; {features}")


def pretend_installed(folder, name, module):
    record = folder / f"{name.replace('-', '_')}-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (record / "RECORD").write_text(f"{module}/__init__.py,,\n")


@pytest.mark.parametrize(("module", "ours"), [("onnxruntime", "onnxruntime"), ("faiss", "faiss-cpu")])
def test_clashing_wheels(module, ours, tmp_path, monkeypatch):
    pretend_installed(tmp_path, f"{module}-gpu", module)
    pretend_installed(tmp_path, f"{module}-extensions", f"{module}_extensions")
    monkeypatch.syspath_prepend(tmp_path)
    (fault,) = faults()
    assert fault.detail.endswith(f"and {module}-gpu 1.0 overwrite each other")
    assert f"pip uninstall {ours} {module}-gpu;" in fault.remedy and "[cpu]" not in fault.remedy


@pytest.mark.parametrize(
    ("wheel", "machine", "tegra", "advice"),
    [
        ("onnxruntime-gpu", "x86_64", False, '".[gpu]"'),
        ("onnxruntime_gpu", "aarch64", False, '".[jetson]"'),
        (None, "aarch64", True, '".[jetson]"'),
        ("onnxruntime-directml", "AMD64", False, "pip install onnxruntime-directml faiss-cpu"),
        (None, "aarch64", False, '".[cpu]"'),
    ],
)
def test_no_advice_overwrites_a_gpus_wheel(wheel, machine, tegra, advice, tmp_path, monkeypatch):
    monkeypatch.setattr(libraries, "wheels_of", lambda module: {wheel: "1.0"} if wheel else {})
    monkeypatch.setattr(libraries, "_TEGRA", tmp_path if tegra else tmp_path / "absent")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(FewclipError) as raised:
        load_faiss()
    assert raised.value.remedy.endswith(advice) and faults()[0].remedy.endswith(advice)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_two_cudnns(tmp_path, monkeypatch):
    for name in ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13"):
        pretend_installed(tmp_path, name, "nvidia")
    monkeypatch.syspath_prepend(tmp_path)
    assert "cudnn" not in findings()
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    assert findings()["cudnn"].detail == "nvidia-cudnn-cu12 and nvidia-cudnn-cu13 overwrite each other"


@pytest.mark.parametrize("module", ["onnxruntime", "faiss"])
def test_a_library_that_does_not_load(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    (fault,) = faults()
    assert (fault.subject, 'pip install ".[cpu]"' in fault.remedy) == (module, True)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_is_listed_and_does_not_load(monkeypatch):
    listed = ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    (fault,) = faults()
    assert (fault.subject, "NVIDIA driver" in fault.remedy) == ("cuda device", True)
    assert 'install the "tensorrt" extra' in findings()["tensorrt device"].remedy
    assert [fault.subject for fault in faults(device="tensorrt")] == ["cuda device", "tensorrt device"]


def test_a_device_that_is_asked_for():
    (fault,) = faults(device="cuda")
    assert (fault.subject, '"gpu" extra' in fault.remedy) == ("cuda device", True)
    with pytest.raises(FewclipError, match="unknown device 'gpu'"):
        faults(device="gpu")


def test_every_altered_file_is_named(bundle):
    """Loading checks only the size of the text tower's files."""
    altered = [*bundle.glob("model-*/text.weights"), *bundle.glob("state-*")]
    for path in altered:
        path.write_bytes(path.read_bytes()[::-1])
    for path, fault in zip(altered, faults(bundle), strict=True):
        assert fault.detail == f"{path} is damaged (its checksum does not match)"


def test_a_wrong_reference_vector(bundle):
    manifest = read_manifest(bundle)
    wrong = replace(manifest, reference=[-value for value in manifest.reference])
    (bundle / "manifest.json").write_bytes(wrong.to_bytes())
    (fault,) = faults(bundle)
    assert "reference vector wrong (cosine -" in fault.detail


def test_a_missing_bundle(tmp_path):
    (fault,) = faults(tmp_path / "absent")
    assert fault.detail.endswith("absent does not exist")
