"""onnxruntime sessions: how many threads, which device, and proof that the device was really had."""

import contextlib
import math
import os
import sys
from collections.abc import Mapping
from importlib import metadata
from numbers import Integral
from pathlib import Path
from typing import Any

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, first_line, needs, warn

# onnxruntime reads this once, when it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
}
MAX_THREADS = 256
GPU_BATCH = 16
_CGROUP = Path("/sys/fs/cgroup")


class DeviceError(FewclipError):
    """A graph does not load or run rightly on its device. `fewclip doctor` looks for the cause."""


def onnxruntime() -> Any:
    with needs("cpu"):
        import onnxruntime
    return onnxruntime


def allowed_cpus() -> int:
    """onnxruntime counts the machine's cores, which starves a pinned process or a container with a quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, and v1
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max" for no quota
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_text().split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


def check_threads(threads: int | None) -> int:
    allowed = allowed_cpus()
    if threads is None:
        return allowed
    if isinstance(threads, bool) or not isinstance(threads, Integral) or not 1 <= threads <= MAX_THREADS:
        raise FewclipError(
            f"threads is {threads!r}", f"give a whole number from 1 to {allowed}, or leave it out"
        )
    if threads > allowed:
        warn(f"{threads} threads on {allowed} allowed CPUs will be slower; give {allowed} or fewer")
    return int(threads)


def check_device(device: str, precision: str) -> str:
    """The device to try first. "auto" stays "auto" only where a GPU is worth trying."""
    if device not in ("auto", *PROVIDERS):
        raise FewclipError(f"unknown device {device!r}", "choose auto, cpu, cuda or tensorrt")
    if device == "cpu" or (device == "auto" and precision == "int8"):
        return "cpu"
    available = onnxruntime().get_available_providers()
    if device == "auto":
        return "auto" if PROVIDERS["cuda"] in available else "cpu"
    if PROVIDERS[device] not in available:
        raise FewclipError(
            f"device {device} is not in this onnxruntime, which has {', '.join(available)}",
            "install the "
            '"gpu" extra in place of "cpu" (on a Jetson, the vendor\'s onnxruntime), or use device cpu',
        )
    if precision == "int8":
        raise FewclipError(
            f"an int8 encoder has no kernels for {device} and would run on the CPU",
            "export with --precision fp16, or use device cpu",
        )
    return device


def tensorrt_options(model: str, size: tuple[int, int], half: bool) -> dict[str, Any]:
    """An engine holds for one model, onnxruntime, TensorRT and GPU; onnxruntime's file names add the GPU."""
    versions = [onnxruntime().__version__]
    for package in ("tensorrt", "tensorrt-cu12", "tensorrt-cu13"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(metadata.version(package))
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = root / "fewclip" / "tensorrt" / "-".join([model, *versions])
    try:
        cache.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FewclipError(
            f"cannot make the engine cache {cache} ({error.strerror})",
            "set XDG_CACHE_HOME to a writable folder",
        ) from error
    batches = {"min": 1, "opt": 1, "max": GPU_BATCH}  # without a range, each new batch size builds an engine
    shape = f"{size[0]}x{size[1]}x3"
    return {
        "trt_fp16_enable": half,  # TensorRT refuses a graph with float16 layers without it
        "trt_layer_norm_fp32_fallback": half,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(cache),
        **{f"trt_profile_{bound}_shapes": f"pixels:{n}x{shape}" for bound, n in batches.items()},
    }


def session_options(threads: int) -> Any:
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # an idle process uses no CPU
    return options


def open_session(
    graph: Path,
    device: str,
    threads: int,
    *,
    tensorrt: dict[str, Any] | None = None,
    prepack: bool = True,
    weights: Mapping[str, Array] | None = None,
) -> tuple[Any, str]:
    """A session and the device that it runs on. Only "auto" may fall back to the CPU, and it says so.

    `weights` take the place of the graph's initializers of those names, and are not copied.
    """
    if device == "auto":
        try:
            return open_session(graph, "cuda", threads, prepack=prepack)
        except FewclipError as error:
            warn(f"running on the CPU: {error}")
            device = "cpu"
    ort = onnxruntime()
    options = session_options(threads)
    options.add_session_config_entry("session.disable_prepacking", str(int(not prepack)))
    lent = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in (weights or {}).items()}
    for name, value in lent.items():
        options.add_initializer(name, value)
    providers: list[Any] = [PROVIDERS["cpu"]]
    if device != "cpu":
        if hasattr(ort, "preload_dlls"):  # finds the CUDA libraries that pip installed; new in 1.21
            with contextlib.redirect_stdout(sys.stderr):  # it prints its complaints, where results go
                ort.preload_dlls()
        providers.insert(0, PROVIDERS["cuda"])
    if device == "tensorrt":
        providers.insert(0, (PROVIDERS["tensorrt"], tensorrt or {}))
    remedy = "run `fewclip doctor`"
    try:
        session = ort.InferenceSession(str(graph), options, providers=providers, enable_fallback=0)
    except Exception as error:  # onnxruntime's errors share no base class
        raise DeviceError(
            f"cannot load {graph} on device {device} ({first_line(error)})", f"{remedy}"
        ) from error
    session.disable_fallback()
    session.lent_weights = weights, lent  # onnxruntime keeps only their addresses
    if PROVIDERS[device] not in session.get_providers():
        raise DeviceError(
            f"device {device} did not load, most likely for a missing driver or library", f"{remedy}"
        )
    return session, device


def run(session: Any, **inputs: Any) -> Any:
    """The graph's first output."""
    return run_all(session, None, **inputs)[0]


def run_all(session: Any, outputs: list[str] | None, **inputs: Any) -> Any:
    """A list of the named outputs, or of all."""
    try:
        return session.run(outputs, inputs)
    except Exception as error:
        raise DeviceError(f"onnxruntime failed ({first_line(error)})", "run `fewclip doctor`") from error
