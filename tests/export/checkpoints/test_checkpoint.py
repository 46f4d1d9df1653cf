"""Finding and opening checkpoints, and refusing those that would give wrong vectors."""

import json
import os
import shutil
import socket

import huggingface_hub
import numpy as np
import open_clip
import pytest
import torch
from safetensors.torch import load_file, save_file

from fewclip.base.errors import FewclipError, FewclipWarning
from fewclip.export import export
from fewclip.export.checkpoints.checkpoint import open_checkpoint
from fewclip.export.checkpoints.weights import read_vit
from tests import checkpoints
from tests.conftest import fewclip, picture
from tests.export.references import reference


@pytest.fixture
def weights(monkeypatch, checkpoint):
    """A file of weights for the architectures Tiny and Tiny-quickgelu, which is also the tag `openai`."""
    path = checkpoint("open-clip") / "open_clip_model.safetensors"
    for name, quick in (("Tiny", False), ("Tiny-quickgelu", True)):
        config = checkpoints.open_clip_config(quick_gelu=quick)
        monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, name, config)
    tag = {**open_clip.get_pretrained_cfg("RN50", "openai"), "url": "", "hf_hub": "", "file": str(path)}
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tiny", {"openai": tag})
    return path


@pytest.fixture
def copy(checkpoint, tmp_path):
    return lambda family: shutil.copytree(checkpoint(family), tmp_path / family)


def refused(model, tmp_path, message, **keywords):
    with pytest.raises(FewclipError, match=message) as caught:
        export(model, output=tmp_path / "out" / "encoder", **keywords)
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "out").exists() and not list(tmp_path.glob(".*"))


def test_an_architecture_with_a_file_exports_without_its_path(weights, checkpoint, tmp_path):
    encoder = export(f"Tiny-quickgelu:{weights}", output=tmp_path / "encoder", precision="fp32")
    photos = [picture("red", 0, (301, 173))]
    theirs = reference(checkpoint("open-clip")).images(photos)
    np.testing.assert_allclose(encoder.encode_image(photos), theirs, atol=1e-5)
    assert encoder.towers.manifest.source == "Tiny-quickgelu:open_clip_model.safetensors"


def test_openai_weights_get_quick_gelu_even_under_the_plain_name(weights):
    assert read_vit(open_checkpoint("Tiny:openai").model).stack.activation == "quick"
    with pytest.warns(FewclipWarning, match="weights from OpenAI need Tiny-quickgelu:"):
        assert read_vit(open_checkpoint(f"Tiny:{weights}").model).stack.activation == "erf"


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_openai_s_own_torchscript_files_are_refused(weights, tmp_path):
    torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(tmp_path / "Tiny.pt")
    refused(f"Tiny:{tmp_path / 'Tiny.pt'}", tmp_path, "export Tiny:openai instead")


def test_a_clip_without_a_tokenizer_file_gets_the_same_ids(copy, checkpoint):
    folder = copy("transformers-clip")
    (folder / "tokenizer.json").unlink()
    text = "A café's rolled_in scale, 猫"
    theirs = reference(checkpoint("transformers-clip")).ids([text])[0].tolist()
    assert (
        open_checkpoint(str(folder)).vocabulary.tokenizer.encode(text.lower()).ids
        == theirs[1 : theirs.index(49407)]
    )


def test_pickled_half_precision_weights_open_too(copy):
    folder = copy("transformers-clip")
    state = {key: value.half() for key, value in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    torch.save(state, folder / "pytorch_model.bin")
    table = open_checkpoint(str(folder)).model.text.token_embedding.weight
    torch.testing.assert_close(table, state["text_model.embeddings.token_embedding.weight"].float())


def edit_json(path, change):
    config = json.loads(path.read_text())
    change(config)
    path.write_text(json.dumps(config))


def edit_weights(folder, change):
    state = {key: value.clone() for key, value in load_file(folder / "model.safetensors").items()}
    change(state)
    save_file(state, folder / "model.safetensors")


HARMS = {
    "has neither": lambda f: (f / "config.json").unlink(),
    "type 'bert' is not supported": lambda f: edit_json(
        f / "config.json", lambda c: c.update(model_type="bert")
    ),
    "activation 'relu'": lambda f: edit_json(
        f / "config.json", lambda c: c["text_config"].update(hidden_act="relu")
    ),
    "download the weights too": lambda f: (f / "model.safetensors").unlink(),
    "has no tokenizer.json": lambda f: (f / "tokenizer.json").unlink(),
    "and a tokenizer of": lambda f: edit_json(
        f / "tokenizer.json", lambda t: t["model"]["vocab"].append(["zz", 0])
    ),
    "NaN or infinity in logit_scale": lambda f: edit_weights(f, lambda s: s["logit_scale"].fill_(np.nan)),
    "cannot open the checkpoint.*state_dict": lambda f: edit_weights(
        f, lambda s: s.pop("text_model.head.bias")
    ),
    "cannot open the checkpoint.*header": lambda f: os.truncate(f / "model.safetensors", 1000),
    "cannot open the checkpoint.*Expecting": lambda f: (f / "config.json").write_text("{"),
}


@pytest.mark.parametrize("message", HARMS)
def test_a_broken_or_foreign_folder_is_refused(message, copy, tmp_path):
    folder = copy("siglip")
    HARMS[message](folder)
    refused(folder, tmp_path, message)


def test_what_the_graphs_cannot_express_is_refused(checkpoint, tmp_path):
    config = checkpoints.open_clip_config(text={"ls_init_value": 0.1})
    refused(checkpoints.write_open_clip(tmp_path / "a", config), tmp_path, "text tower is not supported")
    padded = checkpoints.write_open_clip(
        tmp_path / "b", checkpoints.open_clip_config(), resize_mode="longest"
    )
    refused(padded, tmp_path, "resizing by 'longest'")
    refused(checkpoint("resnet"), tmp_path, "no plain ViT", fast=True)


def test_a_wrong_name_is_refused(weights, tmp_path):
    refused("ViT-Z:openai", tmp_path, "no architecture 'ViT-Z'")
    refused("RN50:opnai", tmp_path, "its tags are: openai")
    refused(weights, tmp_path, "is one file; .*ARCH:")
    refused(weights.parent, tmp_path, "choose int8, fp32 or fp16", precision="int4")


@pytest.fixture
def offline_hub(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.mark.parametrize("name", ["nobody/nothing", "./no/such/folder", "RN50:openai"])
def test_an_unreachable_checkpoint_is_refused(name, offline_hub, tmp_path):
    refused(name, tmp_path, "cannot be fetched from the hub|that it can be reached")


def test_a_cached_model_exports_quietly_while_the_hub_is_down(checkpoint, tmp_path):
    """A CLIP ResNet, as it wakes the most libraries: open_clip, torch's exporter and onnxruntime."""
    revision, repository = "0123456789" * 4, tmp_path / "hub" / "models--someone--tiny"
    shutil.copytree(checkpoint("resnet"), repository / "snapshots" / revision)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }
        environment = {**os.environ, **hub, "no_proxy": "127.0.0.1"}
        done = fewclip("export", "someone/tiny", "-o", tmp_path / "out", env=environment)
    assert (done.returncode, done.stdout) == (0, "")
    first_words = " ".join(line.split()[0] for line in done.stderr.splitlines())
    assert first_words == "exporting tokens text text tuning too image pooled patches saved"
    manifest = json.loads((tmp_path / "out" / "manifest.json").read_text())
    assert (manifest["source"], manifest["revision"]) == ("someone/tiny", revision)
