import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fewclip.runtime import Encoder, FewclipError
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.encoder.image_tower import Reading
from tests.conftest import picture

FRAMES = [np.asarray(picture("green", i)) for i in range(70)]


@pytest.fixture
def encoder(tiny, monkeypatch, tmp_path):
    monkeypatch.setattr(sessions, "allowed_cpus", lambda: 2)
    return Encoder(shutil.copytree(tiny, tmp_path / "encoder"))


@pytest.fixture(scope="module")
def alone(tiny):
    encoder = Encoder(tiny, threads=1)
    return np.concatenate([encoder.encode_image(frame) for frame in FRAMES])


class Watched(Sequence):
    asked = 0

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.asked += 1
        return FRAMES[: self.length][index]


@pytest.mark.parametrize("count", [0, 1, 3, 70])
@pytest.mark.parametrize("kind", [list, iter, lambda frames: np.array(frames).reshape(-1, 40, 48, 3)])
def test_every_kind_of_input_gives_the_same_unit_vectors_in_order(kind, count, encoder, alone):
    vectors = encoder.encode_image(kind(FRAMES[:count]))
    assert (vectors.shape, vectors.dtype) == ((count, encoder.dim), np.float32)
    np.testing.assert_allclose(vectors, alone[:count], atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("count", [5, 70])
def test_a_bad_image_keeps_its_place(count, encoder, alone):
    items = list(encoder.towers.image.stream([FRAMES[0], "missing.jpg", *FRAMES[1:count]], Reading()))
    assert "missing.jpg does not exist" in str(items.pop(1))
    np.testing.assert_allclose(
        np.concatenate([item.vectors[:, : encoder.dim] for item in items]), alone[:count], atol=1e-5
    )


def test_a_camera_with_one_buffer_is_answered_before_its_next_frame(encoder, alone):
    answers, buffer = [], FRAMES[0].copy()

    def camera():
        for index, frame in enumerate(FRAMES):
            assert len(answers) == index
            buffer[:] = frame
            yield buffer

    for item in encoder.towers.image.stream(camera(), Reading()):
        answers.append(item.vectors[:, : encoder.dim])
    np.testing.assert_allclose(np.concatenate(answers), alone, atol=1e-5)


@pytest.mark.parametrize("count", [12, 70])
def test_a_sequence_is_read_only_a_few_images_ahead(count, encoder):
    images = Watched(count)
    stream = encoder.towers.image.stream(images, Reading())
    assert images.asked == 0
    ahead = [images.asked - answered for answered, _ in enumerate(stream, 1)]
    assert len(ahead) == count and 0 < max(ahead) <= 4


def test_threads_may_share_an_encoder(encoder, alone):
    counts = [1, 70, 3, 1, 40, 1] * 2
    with ThreadPoolExecutor(4) as pool:
        for count, vectors in zip(
            counts, pool.map(lambda n: encoder.encode_image(FRAMES[:n]), counts), strict=True
        ):
            np.testing.assert_allclose(vectors, alone[:count], atol=1e-5)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.fixture
def weighty(plain, encoder, tmp_path):
    """An encoder whose image weights have a file of their own, as a real one's do."""
    return Encoder(shutil.copytree(plain, tmp_path / "weighty"))


USES = {
    "image.onnx": lambda encoder: encoder.encode_image(FRAMES[0]),
    "image.weights": lambda encoder: encoder.encode_image(FRAMES),
    "tokenizer.json": lambda encoder: encoder.encode_text("a cat"),
    "tokens.safetensors": lambda encoder: encoder.encode_text("a cat"),
    "text.weights": lambda encoder: encoder.encode_text("a cat"),
    "text-gradient.onnx": lambda e: e.towers.text.backward(
        [e.towers.text.embed("a cat")], np.ones((1, e.dim))
    ),
}


@pytest.mark.parametrize("name", USES)
@pytest.mark.parametrize(("harm", "cause"), [(flip_a_byte, "is damaged"), (lambda p: p.unlink(), "has gone")])
def test_a_file_changed_after_loading_is_refused(name, harm, cause, weighty):
    harm(weighty.towers.files / name)
    with pytest.raises(FewclipError, match=f"{name} {cause}"):
        USES[name](weighty)


def test_a_second_session_checks_the_weights_again(weighty):
    USES["text.weights"](weighty)
    flip_a_byte(weighty.towers.files / "text.weights")
    with pytest.raises(FewclipError, match="text.weights is damaged"):
        USES["text-gradient.onnx"](weighty)


def test_a_file_that_was_only_touched_is_used(encoder, alone):
    (encoder.towers.files / "image.onnx").touch()
    np.testing.assert_allclose(encoder.encode_image(FRAMES[0]), alone[:1], atol=1e-5)


def test_images_need_no_text_tower(encoder):
    encoder.encode_image(FRAMES[0])
    assert "text" not in vars(encoder.towers)
    assert encoder.encode_text([]).shape == (0, encoder.dim)


@pytest.mark.parametrize("text", [None, 3, b"cat", "\udc80"], ids=ascii)
def test_what_is_not_text_is_refused(text, encoder):
    for given in (text, [text]):
        with pytest.raises(FewclipError, match="is not valid text"):
            encoder.encode_text(given)


def test_nearest_words_undo_the_embedding(encoder):
    assert encoder.towers.text.nearest_words(encoder.towers.text.embed("Red FOX!") + 1e-3) == [
        "red",
        "fox",
    ]
