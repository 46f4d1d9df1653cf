"""Choose a rotated ViT's int8 weights, and what must stay in float32, from probe images."""

from dataclasses import dataclass

import numpy as np
import torch

from fewclip.base.arrays import Array
from fewclip.export.checkpoints.weights import Block, Linear, Vit
from fewclip.export.int8_weights import Quantised, round_by_gptq
from fewclip.export.probes import normalised, probe_images, texture_images
from fewclip.export.vit.vit_torch import dense, run_vit
from fewclip.runtime.bundle.manifest import ImageRules

NORM_STEP = 4.5 / 127  # a rotated norm's output is unit Gaussian: 7 values in a million lie further out
GELU_ZERO, GELU_FLOOR = 16, 0.17  # no GELU falls below -0.17, so nearly all codes go to positive values
_TOLERATED_LOSS = 1.75e-4  # of cosine, for one layer: about 4% of all that the tower may lose
_PROBES = 12  # of each sort
_SPARED_SHARE = 4  # of a sensitive MLP's neurons, one in this many stays in float32: those that peak highest


@dataclass(frozen=True)
class Plan:
    """A layer that is not among `layers` stays in float32."""

    embed: Quantised  # takes pixels about 128
    layers: dict[Linear, Quantised]
    halves: dict[Linear, list[tuple[Linear, Linear]]]  # by its second layer, an MLP as the sum of two


def _rounding_error(x: torch.Tensor, after_gelu: bool) -> torch.Tensor:
    """What a scale for each token, as in the int8 graph, does to `x`."""
    if after_gelu:
        steps = (x.amax(-1, keepdim=True) / (255 - GELU_ZERO)).clamp(min=GELU_FLOOR / GELU_ZERO)
    else:
        steps = (x.abs().amax(-1, keepdim=True) / 127).clamp(min=1e-9)
    return (x / steps).round() * steps - x


def _quantise_embedding(vit: Vit, probes: Array, rules: ImageRules) -> Quantised:
    """Pixels are 8-bit already, so with the normalisation in the weights they need no rounding."""
    side, channels = vit.patch, torch.from_numpy(probes - np.float32(128))
    patches = channels.unfold(1, side, side).unfold(2, side, side).movedim(3, -1).reshape(-1, len(vit.embed))
    scales = np.tile(np.float32(255) * np.array(rules.std, np.float32), side * side)
    return round_by_gptq(vit.embed / scales[:, None], patches.T @ patches)


def _survey(
    vit: Vit, images: torch.Tensor, merges: dict[int, int]
) -> tuple[dict[Linear, torch.Tensor], dict[Linear, torch.Tensor]]:
    """For each layer, its inputs' summed outer products, and its inputs in order of their peaks."""
    moments: dict[Linear, torch.Tensor] = {}
    peaks: dict[Linear, torch.Tensor] = {}

    def watch(x: torch.Tensor, layer: Linear) -> torch.Tensor:
        rows = x.flatten(0, 1)
        moments[layer], peaks[layer] = rows.T @ rows, rows.amax(dim=0)
        return dense(x, layer)

    run_vit(vit, images, merges, watch)
    return moments, {layer: values.argsort(stable=True) for layer, values in peaks.items()}


def _losses(
    vit: Vit, images: torch.Tensor, merges: dict[int, int], calm: dict[Linear, torch.Tensor]
) -> dict[Linear, Array]:
    """The cosine lost by rounding all of a layer's inputs, and by rounding only the `calm` ones of an MLP."""
    losses = {layer: np.zeros(2) for block in vit.stack.blocks for layer in (block.out, block.down)}
    watched: dict[Linear, torch.Tensor] = {}

    def watch(x: torch.Tensor, layer: Linear) -> torch.Tensor:
        if layer in losses:
            watched[layer] = x
        return dense(x, layer)

    generator = torch.Generator().manual_seed(0)
    for image in images:
        vector = run_vit(vit, image[None].requires_grad_(), merges, watch)
        # Along a random direction, the expected square of a small shift is its squared length,
        # which is twice the cosine that it costs. One backward pass gives every layer's shift.
        direction = torch.randn(vector.shape, generator=generator)
        gradients = torch.autograd.grad(vector, list(watched.values()), direction)
        for (layer, x), gradient in zip(watched.items(), gradients, strict=True):
            for case, inputs in enumerate((slice(None), calm.get(layer, slice(None)))):
                error = _rounding_error(x.detach()[..., inputs], layer in calm)
                losses[layer][case] += float((error * gradient[..., inputs]).sum()) ** 2 / 2 / len(images)
    return losses


def _measured_loss(vit: Vit, images: torch.Tensor, merges: dict[int, int], rounded: Linear) -> float:
    """The cosine lost by rounding one MLP's neurons, from a run with and a run without it."""

    def layer_of_block(x: torch.Tensor, layer: Linear) -> torch.Tensor:
        return dense(x + _rounding_error(x, True) if layer is rounded else x, layer)

    cosines = (run_vit(vit, images, merges) * run_vit(vit, images, merges, layer_of_block)).sum(dim=1)
    return 1 - float(cosines.mean())


def _neurons(block: Block, chosen: Array) -> tuple[Linear, Linear]:
    """One of two MLPs whose outputs add up to the block's."""
    up, down = block.up, block.down
    return Linear(up.weight[:, chosen], up.bias[chosen]), Linear(down.weight[chosen], down.bias / 2)


def quantise_vit(vit: Vit, rules: ImageRules, merges: dict[int, int]) -> Plan:
    """All in int8, less what is measured to be too sensitive to rounding."""
    probes = np.concatenate(
        [make(_PROBES, rules.height, rules.width, seed=0) for make in (probe_images, texture_images)]
    )
    images, blocks = normalised(probes, rules), vit.stack.blocks
    moments, order = _survey(vit, images, merges)
    calm = {b.down: order[b.down][: -(len(b.down.weight) // _SPARED_SHARE)] for b in blocks}
    halves = {}
    # Without the textures, which are easy and would thin out what flat images lose.
    losses, first = _losses(vit, images[:_PROBES], merges, calm), blocks[0].down
    if losses[first][0] <= _TOLERATED_LOSS:
        # On a plain ground the first MLP's rounding can outweigh all that tells the tokens apart, and
        # then costs far more than a gradient shows. Every third probe has such a ground.
        losses[first][0] = _measured_loss(vit, images[2:_PROBES:3], merges, first) / 3
    for layer, (whole, in_part) in losses.items():
        if whole <= _TOLERATED_LOSS:
            continue
        moment = moments.pop(layer)
        if in_part <= _TOLERATED_LOSS and layer in calm:
            block, chosen = next(b for b in blocks if b.down is layer), calm[layer]
            halves[layer] = [_neurons(block, x.numpy()) for x in (chosen, order[layer][len(chosen) :])]
            (up, down), (other_up, _) = halves[layer]
            moments[up] = moments[other_up] = moments.pop(block.up)
            moments[down] = moment[chosen][:, chosen]
    layers = {layer: round_by_gptq(layer.weight, moment) for layer, moment in moments.items()}
    return Plan(_quantise_embedding(vit, probes, rules), layers, halves)
