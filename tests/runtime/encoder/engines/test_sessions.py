"""Devices and threads. GPUs are played by a stand-in for onnxruntime that computes on the CPU."""

import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from fewclip.base.errors import FewclipWarning
from fewclip.runtime import Classifier, Encoder, FewclipError
from fewclip.runtime.bundle.manifest import read_manifest
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.encoder.towers import Towers
from tests.conftest import picture

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"


class PretendGpu:
    """Like onnxruntime-gpu, it lists providers that may not load, and then drops them without an error."""

    __version__ = "1.22.0"

    def __init__(self, real):
        self.real, self.SessionOptions = real, real.SessionOptions
        self.listed = self.loading = [TENSORRT, CUDA, CPU]
        self.alter = lambda vectors: vectors
        self.calls, self.batches = [], []

    def get_available_providers(self):
        return self.listed

    def preload_dlls(self):
        print("Failed to load libcudnn.so.9")
        self.calls.append("preload")

    def InferenceSession(self, graph, options, providers, **keywords):
        self.calls.append(providers)
        session = self.real.InferenceSession(graph, options, providers=[CPU])
        names = [p if isinstance(p, str) else p[0] for p in providers]

        def run(outputs, inputs):
            self.batches.append(len(next(iter(inputs.values()))))
            return [self.alter(session.run(outputs, inputs)[0])]

        return SimpleNamespace(
            run=run,
            get_providers=lambda: [name for name in names if name in self.loading],
            disable_fallback=lambda: self.calls.append("no fallback"),
        )


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    pretend = PretendGpu(sessions.onnxruntime())
    monkeypatch.setitem(sys.modules, "onnxruntime", pretend)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return pretend


@pytest.fixture
def open_as(tiny):
    """The tiny encoder, under a manifest that claims another precision."""

    def encoder(device, precision="fp16", **changes):
        return Encoder.of(
            Towers(tiny, replace(read_manifest(tiny), precision=precision, **changes), device, None),
            tiny,
            device,
            None,
        )

    return encoder


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_named_device_that_is_not_listed_is_an_error(device, gpu, open_as):
    gpu.listed = [CPU]
    with pytest.raises(FewclipError, match=f'device {device} is not in this onnxruntime.*"gpu" extra'):
        open_as(device)
    assert open_as("auto").device == "cpu"


@pytest.mark.parametrize(("device", "loading"), [("cuda", [CPU]), ("tensorrt", [CUDA, CPU])])
def test_a_named_device_never_falls_back_in_silence(device, loading, gpu, open_as):
    gpu.loading = loading
    with pytest.raises(FewclipError, match=f"device {device} did not load"):
        open_as(device)


def test_auto_says_when_it_falls_back(gpu, open_as):
    gpu.loading = [CPU]
    with pytest.warns(FewclipWarning, match="running on the CPU: device cuda did not load"):
        assert open_as("auto").device == "cpu"


def test_auto_takes_cuda_after_preloading_and_keeps_stdout_clean(gpu, open_as, capsys):
    assert open_as("auto").device == "cuda"
    assert gpu.calls == ["preload", [CUDA, CPU], "no fallback"]
    assert capsys.readouterr() == ("", "Failed to load libcudnn.so.9\n")


def test_int8_stays_on_the_cpu(gpu, open_as):
    encoder = open_as("auto", "int8")
    encoder.encode_image(picture("red", 0))
    assert encoder.device == "cpu" and gpu.calls in ([], [[CPU], "no fallback"])
    with pytest.raises(FewclipError, match="--precision fp16"):
        open_as("cuda", "int8")


def test_a_gpu_gets_batches_in_order_around_a_bad_image(gpu, open_as):
    photos = [picture("red", i) for i in range(20)]
    classifier = Classifier(open_as("cuda"), ["red", "blue"])
    gpu.batches.clear()
    results = list(classifier.predict_iter([*photos[:3], b"no image", *photos[3:]]))
    assert gpu.batches == [15, 5]
    assert isinstance(results.pop(3), FewclipError)
    alone = [classifier.predict(photo).scores["red"] for photo in photos]
    np.testing.assert_allclose([result.scores["red"] for result in results], alone, atol=1e-4)


@pytest.mark.parametrize("alter", [lambda v: v * np.nan, lambda v: v[:, ::-1]], ids=["NaN", "wrong"])
@pytest.mark.parametrize("device", ["auto", "tensorrt", "cpu"])
def test_a_device_that_misses_the_reference_vector_is_refused_every_time(device, alter, gpu, open_as):
    gpu.alter = alter
    lazy = open_as(device) if device == "cpu" else None
    for _ in range(2):
        with pytest.raises(FewclipError, match="reference vector wrong"):
            (lazy or open_as(device)).encode_image(picture("red", 0))


def test_a_later_nan_is_neither_labelled_nor_stored(gpu, open_as):
    classifier = Classifier(open_as("cuda"), ["red", "blue"])
    gpu.alter = lambda vectors: vectors * np.nan
    photo = picture("red", 0)
    for act in (
        classifier.predict,
        lambda p: classifier.add([p], "red"),
        lambda _: classifier.declare(["fox"]),
    ):
        with pytest.raises(FewclipError, match="returned NaN"):
            act(photo)
    assert (classifier.examples, classifier.labels) == ([], ["red", "blue"])


def test_tensorrt_caches_an_engine_for_each_model_and_version(gpu, open_as, tiny, tmp_path):
    encoder = open_as("tensorrt")
    (name, options), *rest = gpu.calls[1]
    assert (name, rest) == (TENSORRT, [CUDA, CPU])
    assert options["trt_engine_cache_enable"]
    assert (options["trt_profile_min_shapes"], options["trt_profile_max_shapes"]) == (
        "pixels:1x32x32x3",
        "pixels:16x32x32x3",
    )
    encoder.encode_text("a cat")
    assert gpu.calls[-2] == [CUDA, CPU]

    assert not sessions.tensorrt_options("model-000000000000", (32, 32), half=False)["trt_fp16_enable"]
    open_as("tensorrt")
    gpu.__version__ = "1.23.0"
    open_as("tensorrt")
    caches = {str(path) for path in tmp_path.glob("cache/fewclip/tensorrt/*")}
    assert len(caches) == 3 and options["trt_engine_cache_path"] in caches


@pytest.mark.parametrize(("version", "flag"), [("8.6.2", True), ("10.3.0", False)])
def test_pips_tensorrt_is_imported_first_and_keeps_the_graphs_types(
    version, flag, gpu, open_as, tmp_path, monkeypatch
):
    code = f"import onnxruntime\nonnxruntime.calls.append('import')\n__version__ = {version!r}"
    (tmp_path / "tensorrt.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        open_as("tensorrt")
    finally:
        del sys.modules["tensorrt"]
    imported, _, ((_, options), *_), _ = gpu.calls
    assert (imported, options["trt_fp16_enable"]) == ("import", flag)
    assert options["trt_engine_cache_path"].endswith(f"1.22.0-{version}")


CUDA_FAILURE = (
    "/onnxruntime_src/onnxruntime/core/providers/cuda/cuda_call.cc:129 std::conditional_t<THRW, void, "
    "onnxruntime::common::Status> onnxruntime::CudaCall(ERRTYPE, const char*, const char*, SUCCTYPE, int) "
    "[with ERRTYPE = cudaError; bool THRW = true; SUCCTYPE = cudaError]\n"
) * 9 + "CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version ; GPU=0"


@pytest.mark.parametrize("when", ["loading", "running", "falling back"])
def test_a_gpus_error_keeps_its_cause_and_stays_off_stdout(when, gpu, open_as, capsys):
    def fail(*_, **__):
        raise RuntimeError(CUDA_FAILURE)

    def fall_back(*arguments, **keywords):  # as onnxruntime 1.22 does, whatever it is told
        print(f"*** EP Error ***\nEP Error {CUDA_FAILURE}\nFalling back to ['{CPU}'] and retrying.")
        gpu.loading = [CPU]
        return PretendGpu.InferenceSession(gpu, *arguments, **keywords)

    setattr(gpu, "alter" if when == "running" else "InferenceSession", fall_back if "back" in when else fail)
    with pytest.raises(FewclipError, match="^[^\n]*driver version is insufficient[^\n]*$"):
        open_as("cuda")
    assert capsys.readouterr().out == ""


def test_an_engine_cache_that_cannot_be_made_names_the_remedy(gpu, open_as, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(FewclipError, match="XDG_CACHE_HOME"):
        open_as("tensorrt")


@pytest.mark.parametrize("device", ["gpu", "CUDA", "", None, 0])
def test_an_unknown_device_lists_the_choices(device, tiny):
    with pytest.raises(FewclipError, match="auto, cpu, cuda, tensorrt, kernels or onnxruntime"):
        Encoder(tiny, device)


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True, 10**6])
def test_a_senseless_thread_count_is_refused(threads, tiny):
    with pytest.raises(FewclipError, match="give a whole number from 1"):
        Encoder(tiny, threads=threads)


def test_more_threads_than_cpus_is_a_warning(monkeypatch):
    monkeypatch.setattr(sessions, "allowed_cpus", lambda: 2)
    with pytest.warns(FewclipWarning, match="3 threads on 2"):
        assert sessions.check_threads(np.int64(3)) == 3


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "1600000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"self": "0::/a.slice/b.service\n", "a.slice/b.service/cpu.max": "200000 100000"}, 2),
        ({"self": "0::/pod/c\n", "pod/c/cpu.max": "max 100000", "pod/cpu.max": "300000 100000"}, 3),
        ({"self": "0::/mine\n", "other/cpu.max": "100000 100000"}, 8),
        ({"self": "0::/docker/abc\n", "cpu.max": "100000 100000"}, 1),
        (
            {
                "self": "5:cpuset:/\n4:cpu,cpuacct:/job\n",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "400000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            },
            4,
        ),
    ],
)
def test_a_quota_at_any_level_limits_the_threads(files, count, monkeypatch, tmp_path):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(sessions, "_CGROUPS", tmp_path)
    monkeypatch.setattr(sessions, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert sessions.allowed_cpus() == count


@pytest.mark.skipif(sys.platform != "linux", reason="needs taskset")
def test_a_pinned_process_takes_one_thread_and_turns_telemetry_off(tiny):
    script = """if True:
        import os, sys, numpy
        from fewclip.runtime.encoder.encoder import Encoder
        print(os.environ["ORT_DISABLE_TELEMETRY"], "onnxruntime" in sys.modules)
        encoder = Encoder(sys.argv[1], "onnxruntime")
        encoder.encode_image(numpy.zeros((3, 9, 9, 3), "uint8"))
        with encoder.towers.image.session.use() as session:
            print(session.get_session_options().intra_op_num_threads)
    """
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable, "-c", script, tiny]
    done = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "ORT_DISABLE_TELEMETRY": "0"}
    )
    assert (done.stdout.split(), done.stderr) == (["1", "False", "1"], "")
