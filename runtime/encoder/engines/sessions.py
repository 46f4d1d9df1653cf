"""onnxruntime sessions: how many threads, which device, and proof that the device was really had."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.base.forks import Lock
from fewclip.base.libraries import native_cause, needs_runtime
from fewclip.runtime.encoder.engines.cpus import allowed_cpus as allowed_cpus
from fewclip.runtime.encoder.engines.tensorrt import load_tensorrt, provider_options

# onnxruntime reads this once, when it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
}
USE_GPU = (
    'uninstall onnxruntime and faiss-cpu, and install the "gpu" extra '
    "(on a Jetson, NVIDIA's onnxruntime-gpu)"
)
MAX_THREADS = 256
GPU_BATCH = 16
_STDOUT = Lock()  # Redirections that overlap would not be undone.


class DeviceError(FewclipError):
    """A graph does not load or run rightly on its device. `fewclip doctor` looks for the cause."""


def onnxruntime() -> Any:
    with needs_runtime():
        import onnxruntime
    return onnxruntime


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
            f"{USE_GPU}, or use device cpu",
        )
    if precision == "int8":
        raise FewclipError(
            f"an int8 encoder has no kernels for {device} and would run on the CPU",
            "export with --precision fp16, or use device cpu",
        )
    return device


def tensorrt_options(model: str, size: tuple[int, int], half: bool) -> dict[str, Any]:
    """For an image graph of this (height, width)."""
    return provider_options(f"{model}-{onnxruntime().__version__}", size, half, GPU_BATCH)


@contextlib.contextmanager
def _off_stdout(complaints: io.StringIO) -> Iterator[None]:
    """onnxruntime prints a GPU's faults where results go, and some versions their own fallback too."""
    try:
        with _STDOUT, contextlib.redirect_stdout(complaints):
            yield
    finally:
        if sys.stderr:
            sys.stderr.write(complaints.getvalue())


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
        providers.insert(0, PROVIDERS["cuda"])
    if device == "tensorrt":
        providers.insert(0, (PROVIDERS["tensorrt"], tensorrt or {}))
    remedy, complaints = "run `fewclip doctor`", io.StringIO()
    try:
        with contextlib.nullcontext() if device == "cpu" else _off_stdout(complaints):
            if device != "cpu" and hasattr(ort, "preload_dlls"):  # finds pip's CUDA libraries; new in 1.21
                ort.preload_dlls()
            if device == "tensorrt":
                load_tensorrt()
            session = ort.InferenceSession(str(graph), options, providers=providers, enable_fallback=0)
    except Exception as error:  # onnxruntime's errors share no base class
        raise DeviceError(
            f"cannot load {graph} on device {device} ({native_cause(error)})", remedy
        ) from error
    session.disable_fallback()
    session.lent_weights = weights, lent  # onnxruntime keeps only their addresses
    if PROVIDERS[device] not in session.get_providers():
        cause = native_cause(complaints.getvalue() or "most likely a driver or a library is missing")
        raise DeviceError(f"device {device} did not load ({cause})", remedy)
    return session, device


def run(session: Any, **inputs: Any) -> Any:
    """The graph's first output."""
    return run_all(session, None, **inputs)[0]


def run_all(session: Any, outputs: list[str] | None, **inputs: Any) -> Any:
    """A list of the named outputs, or of all."""
    try:
        return session.run(outputs, inputs)
    except Exception as error:
        raise DeviceError(f"onnxruntime failed ({native_cause(error)})", "run `fewclip doctor`") from error
