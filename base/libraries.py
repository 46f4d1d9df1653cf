"""onnxruntime and FAISS: how to install them without harm, and how to quote their errors."""

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from fewclip.base.errors import FewclipError, first_line

_TEGRA = Path("/etc/nv_tegra_release")


def wheels_of(module: str) -> dict[str, str]:
    """The version of each installed wheel that writes this module. Its CPU and GPU wheels both do."""
    return {
        wheel.name: wheel.version
        for wheel in metadata.distributions()
        if (wheel.metadata["Name"] or "").lower().startswith(module)
        and f"{module}/__init__.py" in (wheel.read_text("RECORD") or "")
    }


def install_advice() -> str:
    """The "cpu" extra would overwrite a GPU's wheels, so it is named only where there are none."""
    wheels = {name.lower().replace("_", "-") for name in (*wheels_of("onnxruntime"), *wheels_of("faiss"))}
    extra = 'in the fewclip checkout, run: pip install ".[{}]"'.format
    if _TEGRA.exists() or ("onnxruntime-gpu" in wheels and platform.machine() == "aarch64"):
        return f"keep or install NVIDIA's onnxruntime-gpu wheel for your JetPack and, {extra('jetson')}"
    if any("gpu" in name for name in wheels):
        return extra("gpu")
    if others := sorted(wheels - {"onnxruntime", "faiss-cpu"}):
        return f"run: pip install {' '.join(others)} faiss-cpu"
    return extra("cpu")


@contextmanager
def needs_runtime() -> Iterator[None]:
    """As `needs`, for onnxruntime and FAISS."""
    try:
        yield
    except ImportError as error:
        raise FewclipError(
            f"this needs onnxruntime and FAISS ({first_line(error)})", install_advice()
        ) from error


def native_cause(error: object) -> str:
    """A C++ library's error in one line. It starts with where it was raised, and its cause comes late."""
    text = re.sub(r"\[with [^\]]*\]|\S*[/\\](?=[\w.]+\.(cc|cpp|cu|h):\d)", "", str(error))
    text = " ".join(text.replace("*", " ").split()) or type(error).__name__
    return text if len(text) <= 1200 else f"{text[:400]} ... {text[-800:]}"
