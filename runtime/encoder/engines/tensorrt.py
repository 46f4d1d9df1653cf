"""Load TensorRT, and choose the options of onnxruntime's provider for it."""

import contextlib
import ctypes.util
import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

from fewclip.base.errors import FewclipError


def load_tensorrt() -> str:
    """Its version, or "" if there is none. pip's libraries are on no search path until they are imported."""
    with contextlib.suppress(ImportError, OSError):
        return str(import_module("tensorrt").__version__)
    system = re.search(r"\d+", ctypes.util.find_library("nvinfer") or "")  # JetPack's, seen from a venv
    return system[0] if system else ""


def provider_options(engine: str, size: tuple[int, int], half: bool, batch: int) -> dict[str, Any]:
    """The cache is for one `engine` name and TensorRT. onnxruntime adds the graph and the GPU."""
    version = load_tensorrt()
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = root / "fewclip" / "tensorrt" / "-".join(filter(None, [engine, version]))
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
    batches = {"min": 1, "opt": 1, "max": batch}  # without a range, each new batch size builds an engine
    return {
        "trt_fp16_enable": flag,
        "trt_layer_norm_fp32_fallback": flag,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(cache),
        **{
            f"trt_profile_{bound}_shapes": f"pixels:{n}x{size[0]}x{size[1]}x3" for bound, n in batches.items()
        },
    }
