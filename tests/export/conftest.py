from functools import cache, partial

import pytest

from fewclip.export import export
from tests import checkpoints

WRITERS = {
    "siglip": checkpoints.write_tiny_siglip,
    "dinov2": checkpoints.write_dinov2,
    "transformers-clip": checkpoints.write_transformers_clip,
    "open-clip": partial(checkpoints.write_open_clip, config=checkpoints.open_clip_config()),
    "plain-gelu": partial(
        checkpoints.write_open_clip,
        config=checkpoints.open_clip_config({**checkpoints.VIT, "image_size": 36}, quick_gelu=False),
        resize_mode="squash",
        interpolation="bilinear",
        mean=[0.1, 0.5, 0.7],
    ),
    "resnet": partial(checkpoints.write_open_clip, config=checkpoints.open_clip_config(checkpoints.RESNET)),
    "siglip2": checkpoints.write_siglip2,
    "mobileclip": checkpoints.write_mobileclip,
    **{f"timm-{kind}": partial(checkpoints.write_timm, kind=kind) for kind in checkpoints.TIMM},
}


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder of a family's seeded checkpoint."""
    return cache(lambda family: WRITERS[family](tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def exported(checkpoint, tmp_path_factory):
    """A family's `Encoder`, exported once for each precision."""

    @cache
    def encoder(family, precision, fast):
        output = tmp_path_factory.mktemp("exported") / "encoder"
        return export(checkpoint(family), output=output, precision=precision, fast=fast)

    return lambda family, precision, fast=False: encoder(family, precision, fast)
