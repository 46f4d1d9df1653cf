"""Each family's text tower and tokens against its own library, on seeded random weights."""

from dataclasses import replace

import numpy as np
import open_clip
import pytest
import transformers

from fewclip.base.errors import FewclipError
from fewclip.export import export
from fewclip.export.checkpoints import vocabulary
from fewclip.runtime.encoder.engines import sessions
from tests import checkpoints
from tests.checkpoints import AWKWARD_TEXTS
from tests.conftest import picture
from tests.export.references import reference

pytestmark = pytest.mark.slow
VITS = ["siglip", "transformers-clip", "open-clip", "plain-gelu"]
CLEAN_TEXTS = ["a photo of a cat", "dog", "", "the red fox " * 30]


@pytest.mark.parametrize("family", VITS)
def test_texts_match_the_reference_alone_and_together(family, checkpoint, exported):
    encoder, texts = exported(family, "fp32"), CLEAN_TEXTS if family == "siglip" else AWKWARD_TEXTS
    theirs = reference(checkpoint(family)).texts(texts)
    np.testing.assert_allclose(encoder.encode_text(texts), theirs, atol=1e-5)
    np.testing.assert_allclose(np.concatenate([encoder.encode_text(t) for t in texts]), theirs, atol=1e-5)


@pytest.mark.parametrize("family", ["transformers-clip", "open-clip"])
@pytest.mark.parametrize("text", AWKWARD_TEXTS, ids=lambda text: ascii(text[:16]))
def test_token_ids_match_the_reference(family, text, checkpoint, exported):
    theirs = reference(checkpoint(family)).ids([text])[0].tolist()
    assert exported(family, "fp32").towers.text.tokenize(text) == theirs[1 : theirs.index(49407)]


@pytest.mark.parametrize("family", [*VITS, "mobileclip"])
def test_the_gradient_matches_autograd(family, checkpoint, exported):
    tower, theirs = exported(family, "fp32").towers.text, reference(checkpoint(family))
    texts = [*CLEAN_TEXTS[:2], CLEAN_TEXTS[3], "a bird", "an image of the blue dog"]
    first = int(family != "siglip")
    cotangent = np.random.default_rng(0).normal(size=(len(texts), 24 if first else 64)).astype(np.float32)
    wanted = theirs.gradients(texts, cotangent)
    gradients = tower.backward([tower.embed(text) for text in texts], cotangent)
    for ours, whole in zip(gradients, wanted, strict=True):
        assert np.linalg.norm(ours - whole[first : first + len(ours)]) < 1e-4 * np.linalg.norm(ours)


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


def clipa(folder, **text):
    """As CLIPA, with BERT's tokenizer. This one keeps capitals, so that the cleaning shows."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "Sea", "_", "Lion", *checkpoints.WORDS.split()]
    tokenizer = transformers.BertTokenizer({piece: i for i, piece in enumerate(pieces)}, do_lower_case=False)
    shape = {"context_length": 16, "vocab_size": len(pieces), "pool_type": "last", "no_causal_mask": True}
    config = checkpoints.open_clip_config(text=shape | {"hf_tokenizer_name": "bert"} | text)
    tokenizer.save_pretrained(checkpoints.write_open_clip(folder, config))
    return folder


@pytest.mark.parametrize(
    "settings", [{}, {"strip_sep_token": True}, {"clean": "whitespace_underscore"}], ids=str
)
def test_open_clips_tokenizer_settings_are_followed(settings, tmp_path):
    folder, texts = clipa(tmp_path / "clipa", tokenizer_kwargs=settings), ["Sea_Lion", "a cat", "dog " * 40]
    theirs = replace(reference(folder), ids=open_clip.get_tokenizer(f"local-dir:{folder}"))
    encoder = export(folder, output=tmp_path / "encoder", precision="fp32")
    np.testing.assert_allclose(encoder.encode_text(texts), theirs.texts(texts), atol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        {"tokenizer_mode": "clips"},
        {"tokenizer_kwargs": {"clean": "new"}},
        {"tokenizer_kwargs": {"language": "de"}},
    ],
    ids=str,
)
def test_other_tokenizer_settings_are_refused(text, tmp_path):
    with pytest.raises(FewclipError, match=r"tokenizer has \w+='(clips|new|de)'"):
        export(clipa(tmp_path / "clipa", **text), output=tmp_path / "encoder")


def test_other_tokens_than_the_checkpoints_own_fail_the_check(tmp_path, monkeypatch):
    monkeypatch.setitem(vocabulary._OPEN_CLIP_CLEANING, "whitespace", ["lower"])
    with pytest.raises(FewclipError, match="own tokenizer: others for 'Sea_Lion'; nothing was written"):
        export(clipa(tmp_path / "clipa"), output=tmp_path / "encoder")
