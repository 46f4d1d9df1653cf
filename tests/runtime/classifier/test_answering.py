"""Boxes, deep images, large JPEGs and suggestions."""

import io

import numpy as np
import pytest
from PIL import Image

from fewclip.runtime import Classifier, Encoder, FewclipError, FewclipWarning
from fewclip.runtime.encoder import image_tower
from tests.conftest import COLOURS, picture


@pytest.fixture(scope="module")
def taught(tiny, shots):
    return Classifier(Encoder(tiny)).fit(shots)


def encoded(image, kind, **keywords):
    image.save(file := io.BytesIO(), kind, **keywords)
    return file.getvalue()


def thermal(level, seed):
    """A 16-bit frame that uses a thousand values, high up."""
    return (51_241 + level + np.asarray(picture((128,) * 3, seed).convert("L"), np.uint16)).astype(np.uint16)


def test_boxes_are_the_crops_of_one_decode(taught, monkeypatch):
    parts, frame = [picture(colour, 50) for colour in COLOURS], Image.new("RGB", (144, 80))
    for place, part in enumerate(parts):
        frame.paste(part, (48 * place, 40))
    expected, opener, opened = taught.predict(parts), image_tower.open_image, []
    monkeypatch.setattr(image_tower, "open_image", lambda *how: opened.append(how) or opener(*how))
    boxes = np.array([[-0.02, 0.5, 1 / 3 + 0.02, 0.51], [1 / 3, 0.5, 1 / 3, 0.5], [2 / 3, 0.5, 0.35, 0.5]])
    answers = taught.predict(encoded(frame, "PNG"), boxes=boxes)
    assert [p.label for p in answers] == list(COLOURS) and len(opened) == 1
    assert [p.confidence for p in answers] == pytest.approx([p.confidence for p in expected], abs=1e-5)
    assert taught.predict(frame, boxes=[]) == []


@pytest.mark.parametrize(
    "boxes",
    [
        [(10, 10, 50, 50)],
        [(0, 0, 0, 1)],
        [(0, 0, 1)],
        (0, 0, 1, 1),
        "0,0,1,1",
        [(0, 0, np.nan, 1)],
        [(0, 0, 1, 1)] * 1001,
    ],
)
def test_bad_boxes_are_refused(taught, boxes):
    with pytest.raises(FewclipError, match="box"):
        taught.predict(picture("red", 0), boxes=boxes)


def test_the_examples_set_one_scale_for_every_later_deep_image(tiny, tmp_path):
    frames = [thermal(level, seed) for level in (0, 700) for seed in range(4)]
    Classifier(tiny).fit(frames, ["cold"] * 4 + ["hot"] * 4).save(tmp_path / "thermal")
    classifier = Classifier.load(tmp_path / "thermal")
    low, high = classifier.settings["range"]
    assert 50_000 < low <= 51_400 and 52_100 <= high < 53_500
    hot = thermal(700, 9)
    shown = ((hot - low) * 255 / (high - low)).round().clip(0, 255).astype(np.uint8)
    rows = classifier.encode([hot, encoded(Image.fromarray(hot), "PNG"), shown])
    assert rows[0] == pytest.approx(rows[1]) and rows[0, :64] @ rows[2, :64] > 0.999
    assert [p.label for p in classifier.predict([thermal(0, 9), hot])] == ["cold", "hot"]
    classifier.add(thermal(300, 0), "warm")
    assert classifier.settings["range"] == (low, high)


def test_a_given_range_keeps_a_dark_frame_dark(tiny):
    dark = np.asarray(picture((20,) * 3, 0).convert("L")) // 4
    rows = Classifier(tiny, range=(0, 4095)).encode([dark.astype(np.uint16) * 16, dark])
    assert rows[0, :64] @ rows[1, :64] > 0.999


def test_a_large_jpeg_is_decoded_smaller_but_gives_its_vector(plain, tiny):
    photo = encoded(picture("red", 0, (1600, 1200)), "JPEG", quality=92)
    whole = Image.open(io.BytesIO(photo)).convert("RGB")
    assert np.array_equal(*Encoder(plain).encode_image([photo, whole]))
    smaller, full = Encoder(tiny).encode_image([photo, whole])
    assert not np.array_equal(smaller, full) and smaller @ full > 0.999


@pytest.mark.parametrize("slim", [False, True])
def test_a_label_that_looks_like_another_is_pointed_out(taught, slim, tmp_path):
    taught.save(tmp_path / "bundle", slim)
    classifier = Classifier.load(tmp_path / "bundle")
    with pytest.warns(FewclipWarning, match="'Red' looks like 'red'"):
        classifier.add(picture("red", 70), "Red")
    with pytest.warns(FewclipWarning, match="'Blues' looks like 'blue'"):
        classifier.rename("green", "Blues")


def test_an_empty_list_puts_no_query_on_the_map(taught):
    assert taught.tangent_map([]) == taught.tangent_map()


def test_settings_make_a_like_classifier(tiny):
    classifier = Classifier(tiny, adapter="mater", options={"alpha": 2}, reject=0.1, crop=(0, 0, 1, 0.5))
    classifier.settings["options"]["alpha"] = 9
    assert Classifier(tiny, **classifier.settings).settings == classifier.settings
    assert classifier.settings["options"] == {"alpha": 2}


def clusters(sizes):
    rng = np.random.default_rng(0)
    kinds = np.repeat(np.arange(len(sizes)), sizes)
    return rng.normal(size=(len(sizes), 320))[kinds] + 0.4 * rng.normal(size=(len(kinds), 320)), kinds


def test_suggestions_find_the_rare_kinds_and_pass_over_what_is_known(tiny):
    (rows, kinds), classifier = clusters([200, 40, 8, 4]), Classifier(tiny)
    assert sorted(kinds[classifier.suggest_embeddings(rows, 4)]) == [0, 1, 2, 3]
    classifier.add_embeddings(rows[[0, 200]], ["a", "b"])
    for pool in (rows, rows[:, :64]):  # a kind fifty times as large is worth a second photo
        assert sorted(kinds[classifier.suggest_embeddings(pool, 3)]) == [0, 2, 3]


def test_a_small_pool_is_suggested_whole_but_for_copies_and_examples(taught, shots):
    pool = [picture("red", 80), shots / "red/0.png", picture("blue", 81), picture("red", 80)]
    assert sorted(taught.suggest(pool)) == [0, 2] and taught.suggest([]) == []
    with pytest.raises(FewclipError, match="n is 0"):
        taught.suggest(pool, 0)
