"""Bring what an earlier release saved up to today's format, as it is read. No other code knows the versions.

Each step takes the form of one version to that of the next. docs/format.md lists what they add.
"""

import json
from typing import Any

import numpy as np
import xxhash

from fewclip.base.arrays import Array
from fewclip.runtime.datasets.labels import INVISIBLE

FORMAT_VERSION = 3
Keys = dict[str, Any]


def current_manifest(body: Keys) -> Keys:
    """The keys of a manifest.json of any version."""
    if body["version"] < 2:
        slim, graphs = "text.onnx" not in body["files"], {"image.onnx": ["image.weights"]}
        body = body | {"slim": slim, "kind": body["state"] and "classifier", "graphs": graphs}
    if body["version"] < 3 and not body.get("blocks"):  # its model files are of format 1, whoever saved them
        body = body | {"reduced_decode": False}
    return body


def _with_earlier_defaults(settings: Keys) -> Keys:
    """An option that was not given keeps the value that it was fitted with."""
    options = settings["options"]
    paper = {"centring": 1.0, "power": 1.0, "features": "vector"} if options.get("alpha") == "auto" else {}
    earlier = {
        "mater": {"alpha": 2.0, **paper},
        "mater-text": {"text_scale": 1.0},
        "defo": {"recipe": "quick"},
    }
    return settings | {"options": earlier.get(settings["adapter"], {}) | options}


def _state_from_1(header: Keys) -> Keys:
    return {"kind": "classifier", "graph": "image.onnx", "groups": [], "cut": None, "levels": None} | header


def _inspector_from_2(header: Keys, arrays: dict[str, Array]) -> None:
    """The joint scales, which later photos fill, replace that of the whole. Its defects only give names."""
    header |= {"shared": False, "shapes": [], "set_aside": []}
    regions = header["settings"]["regions"].items()  # a name that does not show is spelt out
    shown = {ascii(name) if INVISIBLE.fullmatch(name) else name: box for name, box in regions}
    header["settings"] = header["settings"] | {"regions": shown}
    defects = [
        key
        for key, label in zip(*map(header["examples"].get, ("id", "label")), strict=True)
        if label != "good"
    ]
    for key, look in zip(defects, arrays.pop("looks", ()), strict=True):
        kept = {
            "region": np.array([0]),
            "score": np.array([0.0]),
            "shows": np.zeros(7, bool),
            "look": np.pad(look, (0, 3 + 12)),  # nothing of its palette and texture
            "patches": look[:0],
            "joint": look[:0],
        }
        arrays |= {f"defect.{key}.{name}": array for name, array in kept.items()}
    if "shot_rows" not in arrays:
        return
    for name in [name for name in arrays if name.endswith(".2")]:
        arrays |= {f"{name[:-1]}{scale}": arrays[name][:0] for scale in range(2, 7)}
    for name in [name for name in arrays if name.startswith("novelty.")]:
        arrays[name.replace("novelty", "doubts")] = np.zeros_like(arrays[name])
    arrays["shot_rows"] = np.pad(arrays["shot_rows"], ((0, 0), (0, 4)), "edge")
    arrays["held_out"] = np.pad(arrays["held_out"][..., :2], ((0, 0), (0, 0), (0, 5)), constant_values=np.nan)
    # The signatures were of features that all the photos share. Centred, they differ as today's do.
    signatures = arrays["signatures"].astype(np.float32)
    arrays["signatures"] = (10 * (signatures - 0.99 * signatures.mean(axis=0))).astype(np.float16)
    del arrays["added"]
    shapes, counts = np.unique(arrays["shapes"], axis=0, return_counts=True)
    if counts.max() > max(1, counts.sum() / 2):
        header["shapes"] = shapes[counts.argmax(), :, ::-1].tolist()


def _state_from_2(header: Keys, arrays: dict[str, Array]) -> Keys:
    header = dict(header)
    labels = header.pop("labels", None)
    if labels is None:
        labels = [header["classes"][target]["label"] for target in arrays.pop("targets")]
    header["examples"] = {"id": header.pop("ids"), "label": labels, "source": header.pop("sources")}
    # Copies of one bundle get one version, and so are known to be related.
    version = xxhash.xxh3_64_hexdigest(json.dumps(header, sort_keys=True).encode())[:12]
    first = {"summary": "saved by an earlier release", "version": version, "time": None}
    header["journal"] = [first | {"removed": header.pop("removed", [])}]
    if header["kind"] == "inspector":
        _inspector_from_2(header, arrays)
    if header["kind"] == "classifier":  # its examples were read as the checkpoint does
        header |= {"centred": True, "sweep": None, "settings": _with_earlier_defaults(header["settings"])}
        header["grown"] = [100.0, 1e-3, 2.0] if header.get("grown") else None  # the rule of DeFo's layer
    return header


def current_state(header: Keys, arrays: dict[str, Array]) -> Keys:
    """The header of a state file of any version. Its `arrays` are changed in place."""
    if "format" not in header:
        header = _state_from_2(_state_from_1(header), arrays)
    return header
