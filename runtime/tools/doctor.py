"""The checks of `fewclip doctor`: what this device has, what really works on it, and how to mend the rest."""

import platform
import re
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module, metadata
from pathlib import Path

import numpy as np

from fewclip.base.errors import FewclipError
from fewclip.base.libraries import install_advice, native_cause, wheels_of
from fewclip.runtime.bundle import archive
from fewclip.runtime.bundle.manifest import read_manifest, verify
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.checked_graph import CheckedGraph, PatchTower
from fewclip.runtime.encoder.encoder import Encoder
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.encoder.engines.library import Unsupported, best_library
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.kinds import load

_CPU_INFO = Path("/proc/cpuinfo")
# As Linux names them. The int8 dot products are what make the default encoder quick.
_DOT_PRODUCTS = ("avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")
_FEATURES = ("avx2", "avx512f", "asimd", *_DOT_PRODUCTS)
_TIMED_RUNS, _TIMED_SECONDS = 10, 3.0
_DEVICE_REMEDIES = {
    "cpu": "uninstall onnxruntime, and install it again",
    "cuda": "install the NVIDIA driver, and the CUDA and cuDNN that this onnxruntime was built for",
    "tensorrt": 'install the "tensorrt" extra (on a Jetson, JetPack\'s TensorRT), or use device cuda',
}


@dataclass(frozen=True)
class Finding:
    """One line of the doctor's output. A remedy without a fault is a note."""

    subject: str
    detail: str
    remedy: str | None = None
    fault: bool = False


def _failed(subject: str, error: FewclipError, remedy: str | None = None, fault: bool = True) -> Finding:
    """`remedy` replaces one that would send the reader to the doctor."""
    return Finding(subject, error.problem, remedy or error.remedy, fault)


def _cpu() -> Finding:
    name, features = platform.processor() or platform.machine(), "features are listed only on Linux"
    with suppress(OSError):
        info = _CPU_INFO.read_text()
        if named := re.search(r"^model name\s*: (.+)", info, re.MULTILINE | re.IGNORECASE):
            name = named[1]
        found = [feature for feature in _FEATURES if feature in info.split()]
        slow = "" if set(found) & set(_DOT_PRODUCTS) else " (no int8 dot product, so int8 gains less)"
        features = (" ".join(found) or "no wide vectors") + slow
    return Finding("cpu", f"{name}; {sessions.allowed_cpus()} allowed; {features}")


def _kernels(wanted: str) -> Finding:
    try:
        return Finding("kernels", f"int8 towers run on the {best_library().name} build")
    except Unsupported as error:
        return Finding(
            "kernels", "not in use, so onnxruntime runs int8 towers", str(error), wanted == "kernels"
        )


def _library(module: str) -> Finding:
    """The CPU and GPU wheels of onnxruntime, and of FAISS, write the same files."""
    wheels = wheels_of(module)
    listed = " and ".join(f"{name} {version}" for name, version in sorted(wheels.items()))
    if len(wheels) > 1:
        remedy = f"run: pip uninstall {' '.join(sorted(wheels))}; then, {install_advice()}"
        return Finding(module, f"{listed} overwrite each other", remedy, True)
    try:
        version = import_module(module).__version__
    except Exception as error:  # a half-removed wheel, or one for another numpy, fails in many ways
        # NVIDIA's wheel for a Jetson cannot be had again from the extras, so it is never removed.
        stale = [name for name in wheels if name != "onnxruntime-gpu" or platform.machine() != "aarch64"]
        remedy = f"run: pip uninstall {' '.join(stale)}; then, " * bool(stale) + install_advice()
        return Finding(module, f"it does not load ({native_cause(error)})", remedy, True)
    return Finding(module, listed or version)


def _cudnn() -> Iterator[Finding]:
    """torch for CUDA 13 brings a cuDNN whose files take the place of the one for CUDA 12."""
    names = {wheel.metadata["Name"] or "" for wheel in metadata.distributions()}
    found = sorted(name for name in names if re.fullmatch(r"nvidia.cudnn.cu\d+", name))
    if len(found) > 1:
        remedy = f'run: pip uninstall torch {" ".join(found)}; then install ".[gpu,export]" in one command'
        yield Finding("cudnn", f"{' and '.join(found)} overwrite each other", remedy, True)


def _devices(wanted: str) -> Iterator[Finding]:
    """A provider is listed even where its libraries are missing, so run a graph on each."""
    listed = sessions.onnxruntime().get_available_providers()
    graph = Path(import_module("onnxruntime.datasets").get_example("sigmoid.onnx"))
    for device, provider in sessions.PROVIDERS.items():
        if provider not in listed:
            remedy = sessions.USE_GPU if device == wanted else None
            yield Finding(device + " device", "not in this onnxruntime", remedy, device == wanted)
            continue
        try:
            session, _ = sessions.open_session(graph, device, 1)
            sessions.run(session, x=np.zeros((3, 4, 5), np.float32))
            yield Finding(device + " device", f"{provider} loads and runs")
        except FewclipError as error:
            # Every GPU wheel lists TensorRT, which is installed apart and used only on request.
            needed = device != "tensorrt" or device == wanted
            yield _failed(device + " device", error, _DEVICE_REMEDIES[device], needed)


def _checksums(folder: Path) -> list[Finding]:
    manifest = read_manifest(folder)
    files = {folder / manifest.model / name: expected for name, expected in manifest.files.items()}
    if manifest.state:
        files[folder / manifest.state] = str(manifest.state_fingerprint)
    faults = []
    for path, expected in files.items():
        try:
            verify(path, expected)
        except FewclipError as error:
            faults.append(_failed("checksums", error))
    return faults or [Finding("checksums", f"the manifest and its {len(files)} files are whole")]


def _reference(graph: CheckedGraph) -> Finding:
    pixels = preprocess.reference_pixels(graph.manifest.image)[None]
    cosine = graph.outputs(["vectors"], pixels)[0][0] @ graph.manifest.reference_of(graph.name)
    subject = "patches" if isinstance(graph, PatchTower) else "reference"
    return Finding(
        subject, f"cosine {cosine:.4f} to the exported vector, on {graph.device}, by {graph.engine}"
    )


def _latency(answer: Callable[[], object], towers: Towers) -> Finding:
    seconds: list[float] = []
    while len(seconds) < _TIMED_RUNS and sum(seconds) < _TIMED_SECONDS:
        start = time.perf_counter()
        answer()
        seconds.append(time.perf_counter() - start)
    return Finding(
        "latency",
        f"{1000 * statistics.median(seconds):.1f} ms an image "
        f"({towers.manifest.precision}, threads {towers.threads}, median of {len(seconds)})",
    )


def _opened(folder: Path, encoder: Encoder) -> Iterator[Finding]:
    """Each graph that may run, and then the time of an answer, which for some kinds depends on the shape."""
    model = load(folder, encoder) if encoder.towers.manifest.state else None
    towers = model.fitted.towers if model else encoder.towers  # it may be cut short
    if towers.graph in towers.manifest.graphs:
        yield _reference(towers.image)
    if towers.has_patches:
        yield _reference(towers.patches)
    pixels = preprocess.reference_pixels(towers.manifest.image)
    if model is None:
        yield _latency(partial(towers.image.run, pixels[None]), towers)
        return
    model.predict(pixels)  # the first fits what a load leaves undone
    yield _latency(partial(model.predict, pixels), towers)
    yield Finding("bundle", f"it answers ({model.summary()})")


def _bundle(path: Path, device: str, threads: int | None) -> Iterator[Finding]:
    try:
        folder = archive.folder_of(path)
        checked = _checksums(folder)
        yield from checked
        if not checked[0].fault:
            yield from _opened(folder, Encoder(folder, device, threads))
    except FewclipError as error:
        circular = isinstance(error, sessions.DeviceError)
        yield _failed("bundle", error, "upgrade onnxruntime, or use another device or precision" * circular)


def diagnose(bundle: Path | None, device: str, threads: int | None) -> Iterator[Finding]:
    """Lazily, so that the last line printed shows where a native library crashed."""
    if device not in sessions.PROVIDERS:
        sessions.check_device(device, "int8")  # refuses an unknown name
    yield Finding(
        "system",
        f"fewclip {metadata.version('fewclip')}, Python {platform.python_version()}, "
        f"numpy {np.__version__}, {platform.platform()}",
    )
    yield _cpu()
    yield _kernels(device)
    yield (runtime := _library("onnxruntime"))
    yield _library("faiss")
    if not runtime.fault:
        if sessions.PROVIDERS["cuda"] in sessions.onnxruntime().get_available_providers():
            yield from _cudnn()
        yield from _devices(device)
    if bundle:
        yield from _bundle(bundle, device, threads)
