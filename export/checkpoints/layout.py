"""What each way of storing a checkpoint has to give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fewclip.base.errors import FewclipError
from fewclip.export.checkpoints.vocabulary import Vocabulary
from fewclip.runtime.bundle.manifest import ImageRules, TextRules


@dataclass(frozen=True)
class Checkpoint:
    """An open_clip model, or one in its shape, and how its inputs are made. Not every model has text."""

    model: Any
    image: ImageRules
    vocabulary: Vocabulary | None = None
    source: str = ""  # a hub id, or a name without the path of this computer
    revision: str | None = None

    @property
    def text(self) -> TextRules | None:
        return self.vocabulary.rules if self.vocabulary else None


@dataclass(frozen=True)
class Outline:
    """What a checkpoint's small files tell: enough to refuse it before its weights are fetched."""

    empty: Checkpoint  # its model lies on torch's "meta" device, and has shapes but no values
    load: Callable[[], Any]  # gives the model with its weights
    weights: Sequence[str] = ()  # patterns of the files that `load` can read, best first


def check_resizing(mode: str, height: int, width: int) -> None:
    """Refuse padding, and a crop to anything but a square. `mode` is open_clip's word or timm's."""
    if mode != "squash" and (mode not in ("shortest", "center") or height != width):
        raise FewclipError(
            f"resizing by {mode!r} to {width}x{height} is not supported",
            "use a checkpoint that squashes, or crops to a square",
        )
