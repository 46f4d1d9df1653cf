import copy
from functools import cache, partial

import pytest
import xxhash

from fewclip.export import export
from fewclip.export.convnet import traced_tower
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
def traced_once():
    """torch takes seconds to trace a tower, and gives the same graph for every precision."""
    trace, graphs = traced_tower.trace, {}

    def remembered(tower, rules):
        weights = b"".join(tensor.contiguous().numpy().tobytes() for tensor in tower.state_dict().values())
        if (key := (xxhash.xxh3_128_digest(weights), str(rules), str(tower))) not in graphs:
            graphs[key] = trace(tower, rules)
        return copy.deepcopy(graphs[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(traced_tower, "trace", remembered)
        yield


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, traced_once):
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
