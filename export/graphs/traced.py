"""Image towers other than plain ViTs (ResNet, ConvNeXt, MobileCLIP), exported by tracing."""

import shutil
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, first_line
from fewclip.export.graphs.graph import IR_VERSION
from fewclip.runtime.engines import sessions
from fewclip.runtime.towers.manifest import IMAGE_GRAPH, IMAGE_WEIGHTS, ImageRules

_OPSET = 18  # the lowest that torch's exporter writes; onnxruntime has read it since 1.14
_FAITHFUL, _QUICKER = 0.995, 1.1


class _Tower(torch.nn.Module):
    def __init__(self, visual: Any, rules: ImageRules) -> None:
        super().__init__()
        self.visual, self.mean, self.std = visual, torch.tensor(rules.mean), torch.tensor(rules.std)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        images = ((pixels.float() / 255 - self.mean) / self.std).permute(0, 3, 1, 2)
        return torch.nn.functional.normalize(self.visual(images), dim=-1)


def _trace(visual: Any, rules: ImageRules) -> onnx.ModelProto:
    # A batch of 1 would be baked in.
    example = torch.zeros(2, rules.height, rules.width, 3, dtype=torch.uint8)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                _Tower(visual, rules).eval(),
                (example,),
                dynamo=True,
                opset_version=_OPSET,
                input_names=["pixels"],
                output_names=["vectors"],
                dynamic_shapes=({0: torch.export.Dim("images")},),
                verbose=False,
            )
    except Exception as error:
        raise FewclipError(
            f"torch cannot export this image tower ({first_line(error)})",
            "use a ViT, ResNet or ConvNeXt checkpoint",
        ) from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    model.ir_version = IR_VERSION
    graph = model.graph
    del graph.value_info[:], graph.metadata_props[:]
    for part in (*graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]  # stack traces, with this computer's paths
    return model


def _save(model: onnx.ModelProto, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    (folder / IMAGE_WEIGHTS).touch()
    onnx.save(model, folder / IMAGE_GRAPH, save_as_external_data=True, location=IMAGE_WEIGHTS)


def _race(folders: list[Path], probes: Array) -> tuple[list[Array], Array]:
    """Each graph's vectors and median time, taking turns."""
    opened = [sessions.open_session(f / IMAGE_GRAPH, "cpu", sessions.allowed_cpus())[0] for f in folders]
    vectors: list[list[Array]] = [[] for _ in opened]
    times = np.zeros((len(opened), len(probes)))
    for j, probe in enumerate(probes):
        for i, session in enumerate(opened):
            start = time.perf_counter()
            vectors[i].append(sessions.run(session, pixels=probe[None]))
            times[i, j] = time.perf_counter() - start
    return [np.concatenate(v) for v in vectors], np.median(times, axis=1)


def write_traced(
    visual: Any, rules: ImageRules, precision: str, folder: Path, probes: Array, say: Callable[[str], None]
) -> str:
    """Write the image graph and return its precision: int8 is kept only if it is faithful and quicker."""
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = _trace(visual, rules)
    if precision == "fp16":
        model = convert_float_to_float16(model, keep_io_types=True, op_block_list=["ReduceL2", "Clip", "Div"])
        OnnxModel(model).topological_sort()
    _save(model, folder)
    if precision != "int8":
        return precision
    trial = folder / "int8"
    trial.mkdir()
    # 7-bit weights cannot saturate without VNNI. onnxruntime's int8 convolution is slower than its fp32.
    quantize_dynamic(
        folder / IMAGE_GRAPH,
        trial / "whole.onnx",
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        reduce_range=True,
        weight_type=QuantType.QInt8,
    )
    _save(onnx.load(trial / "whole.onnx"), trial)
    (exact, rounded), (slow, quick) = _race([folder, trial], probes)
    cosine = float((exact * rounded).sum(axis=1).min())
    precision = "int8" if cosine >= _FAITHFUL and slow / quick >= _QUICKER else "fp32"
    say(
        f"not a plain ViT: int8 gives cosine {cosine:.4f} at {slow / quick:.2f} times fp32's speed, "
        f"so keeping {precision}"
    )
    if precision == "int8":
        for name in (IMAGE_GRAPH, IMAGE_WEIGHTS):
            (trial / name).replace(folder / name)
    shutil.rmtree(trial)
    return precision
