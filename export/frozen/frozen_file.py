"""Join a bundle's image tower and its head in one ONNX file. See docs/freeze.md."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from fewclip.base.errors import FewclipError
from fewclip.export.frozen.head_graph import HeadGraph
from fewclip.export.frozen.inspector_graph import frozen_inspector
from fewclip.runtime.bundle import folder_store
from fewclip.runtime.classifier.fitted import Fitted
from fewclip.runtime.model import Model

_PRODUCER = "fewclip freeze"
_LARGEST = 2**31 - 2**24  # protobuf's limit, less room for the nodes


def _is_frozen(path: Path) -> bool:
    try:
        return bool(onnx.load(path, "protobuf", load_external_data=False).producer_name == _PRODUCER)
    except DecodeError:
        return False


def _metadata(fitted: Fitted) -> dict[str, str]:
    manifest, settings = fitted.towers.manifest, fitted.state.settings
    rules = manifest.image
    values = {
        "labels": fitted.labels,
        "crop": settings.crop,
        "range": fitted.state.levels,
        "resize": {
            "width": rules.width,
            "height": rules.height,
            "interpolation": rules.interpolation,
            "shortest_edge": rules.shortest_edge,
            "centre_rounding": rules.centre_rounding,
        },
        "reject": settings.reject,
        "threshold": fitted.threshold if math.isfinite(fitted.threshold) else None,
        "adapter": settings.adapter,
        "source": manifest.source,
    }
    return {key: json.dumps(value) for key, value in values.items()}


def _join(fitted: Fitted) -> onnx.ModelProto:
    names = fitted.towers.graph, *fitted.towers.manifest.graphs[fitted.towers.graph]
    folder = fitted.towers.checked(*names)
    model = onnx.load(folder / fitted.towers.graph, load_external_data=False)
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    del model.graph.output[:]
    head = HeadGraph(fitted.model, "vectors", "pooled" if fitted.model.task.pooled else None, opset)
    size = fitted.towers.manifest.size_of(fitted.towers.graph)
    if (size := size + sum(array.nbytes for array in head.constants.values())) > _LARGEST:
        raise FewclipError(
            f"the frozen file would take {size / 1e9:.1f} GB, past ONNX's limit of 2 GB",
            "use an int8 encoder, or fewer examples",
        )
    onnx.load_external_data_for_model(model, str(folder))
    tail = head.model().graph
    model.graph.node.extend(tail.node)
    model.graph.initializer.extend(tail.initializer)
    model.graph.output.extend(tail.output)
    if fitted.towers.manifest.batch_shares_scales:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    onnx.helper.set_model_props(model, _metadata(fitted))
    return model


#: What builds each kind's graph. The runtime cannot name these itself, as it works without onnx.
_GRAPHS: dict[str, Callable[[Any], onnx.ModelProto]] = {"classifier": _join, "inspector": frozen_inspector}


def write_frozen(taught: Model, output: Path, force: bool) -> None:
    with folder_store.writing(output):
        if output.is_file() and not force and not _is_frozen(output):
            raise FewclipError(
                f"{output} exists and is no frozen model", "choose another name, or use --force"
            )
    model = _GRAPHS[taught.KIND](taught.fitted)
    model.producer_name = _PRODUCER
    content = model.SerializeToString()
    with folder_store.writing(output):
        output.parent.mkdir(parents=True, exist_ok=True)
    folder_store.write_file(output, content)
