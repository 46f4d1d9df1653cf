"""Bring what an earlier release saved up to today's format, as it is read. No other code knows the versions.

Each step takes the form of one version to that of the next. docs/format.md lists what they add.
"""

import json
from typing import Any

import xxhash

from fewclip.base.arrays import Array

FORMAT_VERSION = 3
Keys = dict[str, Any]


def current_manifest(body: Keys) -> Keys:
    """The keys of a manifest.json of any version."""
    if body["version"] < 2:
        slim, graphs = "text.onnx" not in body["files"], {"image.onnx": ["image.weights"]}
        body = body | {"slim": slim, "kind": body["state"] and "classifier", "graphs": graphs}
    if body["version"] < 3 and not body.get("blocks"):  # its model files are of format 1, whoever saved them
        body = body | {"reduced_decode": False, "batch_shares_scales": body["precision"] == "int8"}
    return body


def _state_from_1(header: Keys) -> Keys:
    return {"kind": "classifier", "graph": "image.onnx", "groups": [], "cut": None, "levels": None} | header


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
    if header["kind"] == "classifier":  # its examples were read as the checkpoint does
        header |= {"centred": True, "sweep": None}
    return header


def current_state(header: Keys, arrays: dict[str, Array]) -> Keys:
    """The header of a state file of any version. Its `arrays` are changed in place."""
    if "format" not in header:
        header = _state_from_2(_state_from_1(header), arrays)
    return header
