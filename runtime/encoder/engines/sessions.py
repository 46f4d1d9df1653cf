"""onnxruntime sessions: how many threads, which device, and proof that the device was really had."""

import contextlib
import ctypes.util
import io
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from numbers import Integral
from pathlib import Path, PurePosixPath
from typing import Any

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.base.libraries import native_cause, needs_runtime
from fewclip.base.threads import Lock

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
#: "cpu" is the kernels where they can run, and onnxruntime otherwise. These insist on one of the two.
ENGINES = ("kernels", "onnxruntime")
MAX_THREADS = 256
GPU_BATCH = 16
_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_STDOUT = Lock()  # Redirections that overlap would not be undone.


class DeviceError(FewclipError):
    """A graph does not load or run rightly on its device. `fewclip doctor` looks for the cause."""


def onnxruntime() -> Any:
    with needs_runtime():
        import onnxruntime
    return onnxruntime


def allowed_cpus() -> int:
    """onnxruntime counts the machine's cores, which starves a pinned process, or one under a quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, and v1
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max" for no quota
                quota, period = (int(word) for name in names for word in (group / name).read_text().split())
                count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


def _groups() -> Iterator[Path]:
    """Our control group and each one above it: a service, its slice or a pod may set the quota."""
    yield from (_CGROUPS, _CGROUPS / "cpu")
    with contextlib.suppress(OSError, ValueError):
        for line in _MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = PurePosixPath(name.lstrip("/"))
                mounts = {_CGROUPS / controllers, _CGROUPS / "cpu"} if controllers else {_CGROUPS}
                yield from (mount / group for mount in mounts for group in (own, *own.parents))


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
    if device not in ("auto", *PROVIDERS, *ENGINES):
        raise FewclipError(
            f"unknown device {device!r}", "choose auto, cpu, cuda, tensorrt, kernels or onnxruntime"
        )
    if device in ("cpu", *ENGINES):
        return device
    if device == "auto" and precision == "int8":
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


def load_tensorrt() -> str:
    """Its version, or "" if there is none. pip's libraries are on no search path until they are imported."""
    with contextlib.suppress(ImportError, OSError):
        return str(import_module("tensorrt").__version__)
    system = re.search(r"\d+", ctypes.util.find_library("nvinfer") or "")  # JetPack's, seen from a venv
    return system[0] if system else ""


def tensorrt_options(model: str, size: tuple[int, int], half: bool) -> dict[str, Any]:
    """For an image graph of this (height, width). onnxruntime adds the graph and the GPU to the cache."""
    from platformdirs import user_cache_path

    version = load_tensorrt()
    name = "-".join(filter(None, [model, onnxruntime().__version__, version]))
    cache = user_cache_path("fewclip") / "tensorrt" / name
    try:
        cache.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FewclipError(
            f"cannot make the engine cache {cache} ({error.strerror})",
            "set XDG_CACHE_HOME to a writable folder",
        ) from error
    # TensorRT 8 refuses float16 layers without the flag. Later ones obey the graph's own types only without
    # it: with it they choose for themselves, and drop the float32 steps that guard against overflow.
    flag = half and version.partition(".")[0] == "8"
    batches = {"min": 1, "opt": 1, "max": GPU_BATCH}  # without a range, each new batch size builds an engine
    return {
        "trt_fp16_enable": flag,
        "trt_layer_norm_fp32_fallback": flag,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(cache),
        **{
            f"trt_profile_{bound}_shapes": f"pixels:{n}x{size[0]}x{size[1]}x3" for bound, n in batches.items()
        },
    }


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
            # It finds pip's CUDA libraries. JetPack 6's onnxruntime is too old to have it, and needs none.
            if device != "cpu" and hasattr(ort, "preload_dlls"):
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
