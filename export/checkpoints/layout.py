"""What each way of storing a checkpoint has to give."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fewclip.base.errors import FewclipError
from fewclip.export.checkpoints.files import WEIGHTS
from fewclip.export.checkpoints.vocabulary import Vocabulary
from fewclip.runtime.bundle.manifest import ImageRules, TextRules


@dataclass(frozen=True)
class Checkpoint:
    """An open_clip model, or one in its shape, and how its inputs are made. Not every model has text.

    A layout outlines it from the small files, which is enough to refuse it before its weights are fetched.
    Until then the model lies on torch's "meta" device, and has shapes but no values.
    """

    model: Any
    image: ImageRules
    vocabulary: Vocabulary | None
    load: Callable[[], Any]  # gives the model with its weights
    weights: Sequence[str] = WEIGHTS  # patterns of the files that `load` can read, best first
    source: str = ""  # a hub id, or a name without the path of this computer
    revision: str | None = None

    @property
    def text(self) -> TextRules | None:
        return self.vocabulary.rules if self.vocabulary else None


class ImageOnly(torch.nn.Module):
    """A timm model without its classifier, in the shape of an open_clip model."""

    def __init__(self, trunk: Any) -> None:
        super().__init__()
        self.visual = torch.nn.Sequential(OrderedDict(trunk=trunk, head=torch.nn.Identity()))
        self.logit_scale, self.logit_bias = torch.zeros(()), None  # there are no texts to score

    def encode_image(self, images: torch.Tensor, normalize: bool = False) -> torch.Tensor:
        """(n, 3, height, width) normalised images give (n, d) vectors."""
        vectors: torch.Tensor = self.visual(images)
        return torch.nn.functional.normalize(vectors, dim=-1) if normalize else vectors


def check_resizing(mode: str, height: int, width: int) -> None:
    """Refuse padding, and a crop to anything but a square. `mode` is open_clip's word or timm's."""
    if mode != "squash" and (mode not in ("shortest", "center") or height != width):
        raise FewclipError(
            f"resizing by {mode!r} to {width}x{height} is not supported",
            "use a checkpoint that squashes, or crops to a square",
        )
