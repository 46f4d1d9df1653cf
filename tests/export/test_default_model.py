"""The default model's real weights."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.datasets import encoder_folder, set_folders
from fewclip.base.errors import FewclipWarning
from fewclip.export import DEFAULT_MODEL
from fewclip.runtime import Classifier, Encoder
from fewclip.runtime.datasets.folders import labelled_images
from tests.checkpoints import AWKWARD_TEXTS
from tests.conftest import picture
from tests.export.plain_avx2 import encode_on_plain_avx2
from tests.export.references import pretrained

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def fp32():
    return Encoder(encoder_folder("fp32"), "cpu")


@pytest.fixture(scope="module")
def theirs():
    return pretrained(DEFAULT_MODEL)


def assert_same(ours, theirs):
    assert (ours * theirs).sum(axis=1).min() >= 0.9999
    np.testing.assert_allclose(ours, theirs, atol=1e-5)  # the wrong GELU passes the cosine


def test_fp32_files_match_transformers(fp32, theirs, tmp_path):
    paths = [tmp_path / "wide.jpg", tmp_path / "tall.png"]
    for path, size in zip(paths, [(301, 173), (173, 301)], strict=True):
        picture("red", 0, size).save(path)
    assert_same(fp32.encode_image(paths), theirs.images(map(Image.open, paths)))


def test_nearest_words_are_never_bytes_or_capitals_that_the_model_cannot_read(fp32):
    tower = fp32.towers.text
    ids = [tower._tokenizer.token_to_id(token) for token in ("▁stripe", "<0x45>", "▁Berlin")]
    stripe, *others = tower.nearest_words(tower._look_up(ids))
    assert stripe == "stripe" and all(word.isalpha() and word.islower() for word in others)


def test_fp32_strings_match_transformers(fp32, theirs):
    for text, ids in zip(AWKWARD_TEXTS, theirs.ids(AWKWARD_TEXTS).tolist(), strict=True):
        assert fp32.towers.text.tokenize(text) == ids[: ids.index(1)], text
    assert_same(fp32.encode_text(AWKWARD_TEXTS), theirs.texts(AWKWARD_TEXTS))


def test_names_that_clean_to_one_prompt_are_warned_of(fp32):
    with pytest.warns(FewclipWarning, match="'<5 mm'.*'>5 mm'"):
        Classifier(fp32, ["<5 mm", ">5 mm"], templates=["{}"])


def test_int8_is_faithful_on_each_set(fp32, real, data):
    int8 = Encoder(real)
    for folder in set_folders(data):
        paths = labelled_images(folder / "test")[0]
        paths = paths[:: len(paths) // 4][:4]
        cosines = (int8.encode_image(paths) * fp32.encode_image(paths)).sum(axis=1)
        assert cosines.mean() >= 0.995 and cosines.min() >= 0.97, folder.name


def test_int8_is_the_same_alone_on_all_cores_and_in_a_folder_on_one(real):
    photo, encoder = np.asarray(picture("blue", 0)), Encoder(real)
    noise = np.random.default_rng(0).integers(0, 256, photo.shape, np.uint8)
    among = Encoder(real, threads=1).encode_image([0 * photo, photo, noise])
    np.testing.assert_allclose(among[1], encoder.encode_image(photo)[0], atol=1e-5)


def test_int8_is_as_faithful_on_plain_avx2(fp32, real, tmp_path):
    picture("green", 0, (301, 173)).save(path := tmp_path / "photo.png")
    plain = encode_on_plain_avx2(real, path)
    exact = fp32.encode_image(path)[0]
    assert exact @ plain >= 0.995
    assert exact @ plain == pytest.approx(exact @ Encoder(real).encode_image(path)[0], abs=5e-4)
