"""OpenAI's CLIP and timm's ResNet-18 on their real weights, against their own libraries."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.datasets import TOWERS, encoder_folder, set_folders
from fewclip.runtime import Encoder
from fewclip.runtime.datasets.folders import labelled_images
from tests.checkpoints import AWKWARD_TEXTS
from tests.conftest import picture
from tests.export.plain_avx2 import encode_on_plain_avx2
from tests.export.references import from_open_clip, from_timm

pytestmark = pytest.mark.real
PHOTOS = [picture("red", 0, (301, 173)), picture("blue", 1, (173, 302))]
END = 49407
# Named as open_clip names them, so that neither QuickGELU nor the preprocessing comes from the hub's files.
ARCHITECTURES = {"rn50": "RN50-quickgelu", "b32": "ViT-B-32-quickgelu"}


def original(name, architecture=None):
    if name not in ARCHITECTURES:
        return from_timm(f"hf-hub:{TOWERS[name]}")
    return from_open_clip(architecture or ARCHITECTURES[name], pretrained="openai")


@pytest.fixture(scope="module", params=ARCHITECTURES)
def clip(request):
    return Encoder(encoder_folder(f"{request.param}-fp32"), "cpu"), original(request.param)


@pytest.fixture(scope="module", params=["resnet18", "rn50"])
def int8(request):
    return encoder_folder(f"{request.param}-int8"), original(request.param)


def test_clip_s_files_match_open_clip(clip, tmp_path):
    encoder, theirs = clip
    paths = [tmp_path / "wide.jpg", tmp_path / "tall.png"]
    for photo, path in zip(PHOTOS, paths, strict=True):
        photo.save(path)
    np.testing.assert_allclose(encoder.encode_image(paths), theirs.images(map(Image.open, paths)), atol=1e-5)


def test_clip_s_tokens_and_texts_match_open_clip_s_77(clip):
    encoder, theirs = clip
    for text, ids in zip(AWKWARD_TEXTS, theirs.ids(AWKWARD_TEXTS).tolist(), strict=True):
        assert encoder.towers.text.tokenize(text) == ids[1 : ids.index(END)], text
    np.testing.assert_allclose(encoder.encode_text(AWKWARD_TEXTS), theirs.texts(AWKWARD_TEXTS), atol=1e-5)


def test_clip_s_gradient_matches_autograd(clip):
    (encoder, theirs), texts = clip, ["a photo of a cat.", "rolled-in scale"]
    tower = encoder.towers.text
    cotangent = np.random.default_rng(0).normal(size=(2, encoder.dim)).astype(np.float32)
    gradients = tower.backward(list(map(tower.embed, texts)), cotangent)
    for ours, whole in zip(gradients, theirs.gradients(texts, cotangent), strict=True):
        assert np.linalg.norm(ours - whole[1 : 1 + len(ours)]) < 1e-4 * np.linalg.norm(ours)


@pytest.mark.filterwarnings("ignore:QuickGELU mismatch")
def test_plain_gelu_would_be_noticed():
    ours = Encoder(encoder_folder("rn50-fp32"), "cpu").encode_text("a photo of a cat.")
    assert np.abs(ours - original("rn50", "RN50").texts(["a photo of a cat."])).max() > 1e-3


def test_int8_is_faithful_on_each_set(int8, data):
    encoder, theirs = Encoder(int8[0]), int8[1]
    assert encoder.towers.manifest.precision == "int8"
    for folder in set_folders(data):
        paths = labelled_images(folder / "test")[0]
        paths = paths[:: len(paths) // 6][:6]
        cosines = (encoder.encode_image(paths) * theirs.images(map(Image.open, paths))).sum(axis=1)
        assert cosines.mean() >= 0.99 and cosines.min() >= 0.97, folder.name


def test_int8_is_as_faithful_on_plain_avx2(int8, tmp_path):
    folder, theirs = int8
    PHOTOS[0].save(path := tmp_path / "photo.png")
    plain = encode_on_plain_avx2(folder, path)
    assert theirs.images(PHOTOS[:1])[0] @ plain >= 0.97  # the bound for any one image
    assert Encoder(folder).encode_image(path)[0] @ plain >= 0.999  # fp32 layers round otherwise there
