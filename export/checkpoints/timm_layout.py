"""timm's image models, which have no text tower."""

from functools import partial
from pathlib import Path

import timm
import torch
from timm.data import resolve_model_data_config

from fewclip.base.errors import FewclipError
from fewclip.export.checkpoints.files import Config
from fewclip.export.checkpoints.layout import Checkpoint, ImageOnly, check_resizing
from fewclip.runtime.bundle.manifest import ImageRules


def outline(folder: Path, config: Config) -> Checkpoint:
    """The vector is what the model's classifier reads."""
    if not timm.is_model(config["architecture"]):
        raise FewclipError(
            f"timm {timm.__version__} has no architecture {config['architecture']!r}", "upgrade timm"
        )
    create = partial(timm.create_model, f"local-dir:{folder}", num_classes=0)
    with torch.device("meta"):
        trunk = create()
    given = resolve_model_data_config(trunk)
    channels, height, width = given["input_size"]
    if channels != 3:
        raise FewclipError(f"this model takes {channels} colour channels", "use a model for RGB images")
    check_resizing(given["crop_mode"], height, width)
    resized = [int(side / given["crop_pct"]) for side in (width, height)]
    edge = None if given["crop_mode"] == "squash" else resized[1]
    squashed = resized if edge is None and given["crop_pct"] < 1 else None
    mean, std = list(given["mean"]), list(given["std"])
    rules = ImageRules(height, width, edge, "even", given["interpolation"], mean, std, squashed)
    return Checkpoint(ImageOnly(trunk), rules, None, lambda: ImageOnly(create(pretrained=True)))
