"""Each family's exported towers against the library that its checkpoint belongs to."""

import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

from fewclip.runtime import Encoder
from fewclip.runtime.encoder.engines import sessions
from tests.conftest import picture
from tests.export.references import reference

VITS = ["siglip", "transformers-clip", "open-clip", "plain-gelu"]
FAMILIES = [*VITS, "resnet"]
VARIANTS = [
    *((family, precision, False) for family in ("siglip", "open-clip") for precision in ("fp16", "int8")),
    *((family, "int8", True) for family in ("siglip", "open-clip")),
    ("open-clip", "fp32", False),
    ("resnet", "fp32", False),
]
PHOTOS = [
    picture(colour, i, size)
    for i, (colour, size) in enumerate(
        zip(
            ["red", "green", "blue"] * 2,
            [(301, 173), (173, 301), (302, 173), (64, 64), (20, 31), (99, 64)],
            strict=True,
        )
    )
]

pytestmark = pytest.mark.filterwarnings("ignore:--fast trades")


def cosines(a, b):
    return (a * b).sum(axis=1)


@pytest.mark.parametrize("family", FAMILIES)
def test_fp32_images_match_the_reference_whatever_their_shape(family, checkpoint, exported):
    theirs = reference(checkpoint(family)).images(PHOTOS)
    assert np.abs(theirs[0] - theirs[1]).max() > 0.01  # or else any graph would pass
    np.testing.assert_allclose(exported(family, "fp32").encode_image(PHOTOS), theirs, atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("precision", "least"), [("fp16", 0.999), ("int8", 0.995)])
def test_lower_precisions_stay_close_and_keep_the_space(family, precision, least, checkpoint, exported):
    encoder = exported(family, precision)
    assert cosines(encoder.encode_image(PHOTOS), reference(checkpoint(family)).images(PHOTOS)).min() >= least
    assert encoder.towers.manifest.space == exported(family, "fp32").towers.manifest.space
    types = {t.data_type for t in onnx.load(encoder.towers.files / "image.onnx").graph.initializer}
    assert (onnx.TensorProto.INT8 in types) == (precision == "int8")
    assert precision == "int8" or onnx.TensorProto.FLOAT16 in types
    assert encoder.towers.manifest.precision == precision


@pytest.mark.parametrize("family", ["siglip", "open-clip"])
def test_fast_is_a_nearby_space_of_its_own(family, exported):
    fast, plain = exported(family, "fp32", True), exported(family, "fp32")
    closeness = cosines(fast.encode_image(PHOTOS), plain.encode_image(PHOTOS))
    assert closeness.min() > 0.9
    assert np.abs(fast.encode_image(PHOTOS) - plain.encode_image(PHOTOS)).max() > 1e-4
    assert (
        fast.towers.manifest.space
        == exported(family, "int8", True).towers.manifest.space
        != plain.towers.manifest.space
    )


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a_vector_is_the_same_alone_and_in_batches_of_3_and_7(variant, exported):
    encoder = exported(*variant)
    side = encoder.towers.manifest.image.height
    photos = np.stack([photo.resize((side, side)) for photo in PHOTOS[:5]])
    noise = np.random.default_rng(0).integers(0, 256, photos[:1].shape, np.uint8)
    pixels = np.concatenate([photos[:1], 0 * noise, noise, photos[1:]])
    session, _ = sessions.open_session(encoder.towers.files / "image.onnx", "cpu", 1)
    alone = np.concatenate([sessions.run(session, pixels=one[None]) for one in pixels])
    for count in (3, 7):
        np.testing.assert_allclose(sessions.run(session, pixels=pixels[:count]), alone[:count], atol=1e-5)
    np.testing.assert_allclose(encoder.encode_image(map(Image.fromarray, pixels)), alone, atol=1e-5)


@pytest.mark.parametrize("family", VITS)
def test_int8_weights_cannot_saturate_without_vnni(family, exported):
    tensors = onnx.load(exported(family, "int8").towers.files / "image.onnx").graph.initializer
    matrices = [onnx.numpy_helper.to_array(t).astype(int) for t in tensors if t.data_type == t.INT8]
    assert 100 < max(np.abs(w[::2] + w[1::2]).max() for w in matrices) <= 2**15 // 255


@pytest.mark.parametrize("family", ["open-clip", "resnet"])
def test_weights_outside_the_graph_move_with_the_folder(family, exported, tmp_path):
    encoder = exported(family, "fp32")
    vectors = encoder.encode_image(PHOTOS), encoder.encode_text("a cat")
    assert (
        min((encoder.towers.files / f"{name}.weights").stat().st_size for name in ("image", "text")) > 16384
    )
    moved = shutil.move(encoder.towers.files.parent, tmp_path / "dépôt two")
    try:
        np.testing.assert_array_equal(Encoder(moved).encode_image(PHOTOS), vectors[0])
        np.testing.assert_array_equal(Encoder(moved).encode_text("a cat"), vectors[1])
    finally:
        shutil.move(moved, encoder.towers.files.parent)


@pytest.mark.parametrize(
    "variant", [*VARIANTS, ("resnet", "fp16", False), ("resnet", "int8", False)], ids=str
)
def test_graphs_are_valid_old_enough_for_jetpack_and_hold_no_local_path(variant, exported, tmp_path_factory):
    files = exported(*variant).towers.files
    for path in files.glob("*.onnx"):
        onnx.checker.check_model(path)
        model = onnx.load(path, load_external_data=False)
        assert model.ir_version <= 8
        assert max(opset.version for opset in model.opset_import) <= 18
    for path in (files.parent / "manifest.json", *files.iterdir()):
        content = path.read_bytes()
        for private in (str(tmp_path_factory.getbasetemp()), "site-packages", "traced.py"):
            assert private.encode() not in content, path.name
