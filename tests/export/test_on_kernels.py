"""The kernels find their layers by the shape of an exported graph, which a change could break."""

import pytest

from tests.runtime.encoder.engines.test_kernel_session import assert_as_onnxruntime

VITS = ["siglip", "dinov2", "transformers-clip", "open-clip", "plain-gelu"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "fast"),
    [
        *((family, False) for family in (*VITS, "resnet", "timm-resnet", "timm-mobilenet2")),
        ("siglip", True),
        ("open-clip", True),
    ],
)
def test_every_graph_of_a_vit_or_a_resnet_runs_on_the_kernels(exported, family, fast):
    towers = exported(family, "int8", fast).towers
    rules, patches = towers.manifest.image, towers.manifest.patches
    for name in towers.manifest.graphs:
        sizes = [(rules.height, rules.width)] * 2
        sizes += [(3 * patches.multiple, 11 * patches.multiple)] if name == "patches.onnx" else []
        assert_as_onnxruntime(towers.files / name, sizes, 0.99 if fast else 0.998)
