"""Image towers other than plain ViTs (ResNet, ConvNeXt, MobileCLIP), read by tracing them in torch."""

import contextlib
import copy
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from open_clip.modified_resnet import ModifiedResNet
from timm.utils import reparameterize_model

from fewclip.base.errors import FewclipError, first_line
from fewclip.export.checkpoints.files import quiet
from fewclip.runtime.bundle.manifest import ImageRules

OPSET = 18  # the lowest that torch's exporter writes; onnxruntime has read it since 1.14
IMAGES, FEATURES = "images", "features"
FINEST_STRIDE = 4  # a map that is finer than this belongs to the stem


@dataclass(frozen=True)
class Stage:
    """The last map of one resolution."""

    block: int  # counted from 1
    module: str  # the name of the part of the tower that gives it
    stride: int
    channels: int
    channels_last: bool

    @property
    def value(self) -> str:
        """Its name among the traced model's outputs."""
        return f"stage{self.block}"


class _FirstQueryPool(torch.nn.Module):
    """CLIP's attention pool keeps only its first token, so this multiplies no other token by a matrix."""

    def __init__(self, pool: Any) -> None:
        super().__init__()
        heads, width = pool.num_heads, pool.q_proj.in_features
        self.positions, self.query, self.out = pool.positional_embedding, pool.q_proj, pool.c_proj
        keys, values = (p.weight.reshape(heads, -1, width) for p in (pool.k_proj, pool.v_proj))
        self.keys = keys * (width // heads) ** -0.5  # their bias cancels in the softmax
        self.values, self.bias = values.mT.contiguous(), pool.v_proj.bias

    def forward(self, x: torch.Tensor) -> Any:
        """(n, width, rows, columns) gives (n, d)."""
        x = x.permute(0, 2, 3, 1).flatten(1, 2)
        x = torch.cat([x.mean(dim=1, keepdim=True), x], dim=1) + self.positions
        queries = self.query(x[:, 0]).unflatten(1, (len(self.keys), -1))
        sought = (queries.transpose(0, 1) @ self.keys).transpose(0, 1)  # (n, heads, width)
        found = (sought @ x.mT).softmax(dim=-1) @ x
        return self.out((found.transpose(0, 1) @ self.values).transpose(0, 1).flatten(1) + self.bias)


class Tapped(torch.nn.Module):
    """A tower that gives its features, and then each of its stages' maps as (n, rows, columns, channels)."""

    def __init__(self, visual: Any, stages: list[Stage]) -> None:
        super().__init__()
        self.visual, self.stages = copy.deepcopy(visual), stages
        reparameterize_model(self.visual, inplace=True)  # MobileCLIP's parallel branches become one
        self.visual.requires_grad_(False)
        if isinstance(visual, ModifiedResNet):
            self.visual.attnpool = _FirstQueryPool(self.visual.attnpool)
            self.visual.layer1[0].downsample[0] = torch.nn.Identity()  # an average of one place

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Takes normalised (n, 3, height, width)."""
        features, maps = _watched(self.visual, [stage.module for stage in self.stages], images)
        last = (
            m if s.channels_last else m.permute(0, 2, 3, 1) for s, m in zip(self.stages, maps, strict=True)
        )
        return features, *last


def _watched(visual: Any, modules: list[str], images: torch.Tensor) -> tuple[torch.Tensor, list[Any]]:
    """The tower's output and that of each named module, which is None if it was never called."""
    seen: dict[Any, Any] = {}
    parts = [visual.get_submodule(name) for name in modules]
    with contextlib.ExitStack() as hooks:
        for part in parts:
            hooks.enter_context(part.register_forward_hook(lambda m, _, output: seen.update({m: output})))
        return visual(images), [seen.get(part) for part in parts]


def _last_modules(visual: Any) -> dict[int, str]:
    """By stride, the module that ends a resolution, as the model itself describes it."""
    if isinstance(visual, ModifiedResNet):
        return {2 << i: f"layer{i}" for i in range(1, 5)}
    described = getattr(getattr(visual, "trunk", None), "feature_info", ())
    return {e["reduction"]: f"trunk.{e['module']}" for e in described if e["reduction"] >= FINEST_STRIDE}


def find_stages(visual: Any, rules: ImageRules) -> list[Stage]:
    """The stages before the last. A tower that keeps one resolution, or gives no maps, has none."""
    earlier = sorted(_last_modules(visual).items())[:-1]
    blank = torch.zeros(1, 3, rules.height, rules.width)
    maps = _watched(visual, [module for _, module in earlier], blank)[1]
    if not all(isinstance(found, torch.Tensor) and found.ndim == 4 for found in maps):
        return []
    last = getattr(getattr(visual, "trunk", None), "output_fmt", None) == "NHWC"
    return [
        Stage(block, module, stride, found.shape[3 if last else 1], last)
        for block, ((stride, module), found) in enumerate(zip(earlier, maps, strict=True), 1)
    ]


def trace(tower: Tapped, rules: ImageRules) -> onnx.ModelProto:
    """From `IMAGES` to `FEATURES` and each stage's `value`, with batch norms folded into convolutions."""
    example = torch.zeros(2, 3, rules.height, rules.width)  # a batch of 1 would be baked in
    try:
        with quiet():
            program = torch.onnx.export(
                tower.eval(),
                (example,),
                dynamo=True,
                opset_version=OPSET,
                input_names=[IMAGES],
                output_names=[FEATURES, *(stage.value for stage in tower.stages)],
                dynamic_shapes=({0: torch.export.Dim("count")},),
                verbose=False,
            )
    except Exception as error:
        raise FewclipError(
            f"torch cannot export this image tower ({first_line(error)})",
            "use a ViT, ResNet, MobileNet, EfficientNet or ConvNeXt checkpoint",
        ) from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this computer's paths
    return model
