"""What sets the text towers of CLIP, SigLIP 2 and MobileCLIP apart, on seeded random weights."""

import numpy as np
import pytest

from fewclip.runtime.encoder.engines import sessions
from tests.checkpoints import AWKWARD_TEXTS
from tests.conftest import picture
from tests.export.references import reference

pytestmark = pytest.mark.slow


def test_a_causal_tower_runs_on_the_real_length_forwards_and_backwards(exported, monkeypatch):
    tower, lengths, run = exported("open-clip", "fp32").towers.text, [], sessions.run

    def watched(session, **inputs):
        lengths.append(inputs["embeddings"].shape[1])
        return run(session, **inputs)

    monkeypatch.setattr(sessions, "run", watched)
    queries = [tower.embed("a photo of a cat"), tower.embed("dog")]
    tower.backward(queries, tower.forward(queries))
    assert lengths == [7, 7]  # five words, a start and an end, of a context of 77


def test_siglip_2_reads_labels_in_lower_case_and_keeps_their_punctuation(checkpoint, exported):
    theirs, texts = reference(checkpoint("siglip2")), ["A Cat", "DEAD cell", "<A+", ">A-."]
    lowered = theirs.texts([text.lower() for text in texts])
    assert np.abs(theirs.texts(texts) - lowered).max(axis=1).min() > 0.001
    np.testing.assert_allclose(exported("siglip2", "fp32").encode_text(texts), lowered, atol=1e-5)


def test_mobileclip_matches_open_clip(checkpoint, exported):
    encoder, theirs = exported("mobileclip", "fp32"), reference(checkpoint("mobileclip"))
    photos = [picture("red", 0, (301, 173)), picture("blue", 1, (173, 301))]
    assert np.abs(np.subtract(*theirs.images(photos))).max() > 0.001
    np.testing.assert_allclose(encoder.encode_image(photos), theirs.images(photos), atol=1e-5)
    np.testing.assert_allclose(encoder.encode_text(AWKWARD_TEXTS), theirs.texts(AWKWARD_TEXTS), atol=1e-5)
    np.testing.assert_allclose(encoder.encode_text("dog"), theirs.texts(["dog"]), atol=1e-5)


def test_mobileclip_s_gradient_matches_autograd(checkpoint, exported):
    tower, texts = exported("mobileclip", "fp32").towers.text, ["a photo of a cat", "dog"]
    cotangent = np.random.default_rng(0).normal(size=(2, 24)).astype(np.float32)
    wanted = reference(checkpoint("mobileclip")).gradients(texts, cotangent)
    for ours, whole in zip(tower.backward(list(map(tower.embed, texts)), cotangent), wanted, strict=True):
        assert np.linalg.norm(ours - whole[1 : 1 + len(ours)]) < 1e-4 * np.linalg.norm(ours)
