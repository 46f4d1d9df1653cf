"""timm's image models, which have no text, and int8 convolutions, on seeded random weights."""

from collections import Counter

import numpy as np
import onnx
import pytest
import timm
import torch

from fewclip.export import export
from fewclip.export.convnet import traced_tower
from fewclip.runtime import Classifier, FewclipError
from fewclip.runtime.encoder.engines import sessions
from tests import checkpoints
from tests.conftest import picture
from tests.export.references import reference

PHOTOS = [
    picture(c, 0, size) for c, size in {"red": (301, 173), "green": (173, 301), "blue": (20, 31)}.items()
]
pytestmark = pytest.mark.slow


def worst_cosine(encoder, folder):
    return (encoder.encode_image(PHOTOS) * reference(folder).images(PHOTOS)).sum(axis=1).min()


def operators_as_run(encoder, folder):
    """How many of each operator are left once onnxruntime has fused the graph."""
    options = sessions.session_options(1)
    options.optimized_model_filepath = str(folder / "fused.onnx")
    sessions.onnxruntime().InferenceSession(encoder.towers.files / "image.onnx", options)
    fused = onnx.load(folder / "fused.onnx", load_external_data=False)
    return Counter(node.op_type for node in fused.graph.node)


@pytest.mark.parametrize("family", ["timm-resnet", "timm-vit"])
def test_fp32_matches_timm(family, checkpoint, exported):
    theirs = reference(checkpoint(family)).images(PHOTOS)
    assert np.abs(theirs[0] - theirs[1]).max() > 0.01
    np.testing.assert_allclose(exported(family, "fp32").encode_image(PHOTOS), theirs, atol=1e-5)


@pytest.mark.parametrize("share", [0.9, 1.0])
def test_squashing_follows_timms_crop_pct(share, tmp_path):
    folder = checkpoints.write_timm(tmp_path / "vit", "vit", crop_mode="squash", crop_pct=share)
    encoder = export(folder, output=tmp_path / "encoder", precision="fp32")
    np.testing.assert_allclose(encoder.encode_image(PHOTOS), reference(folder).images(PHOTOS), atol=1e-5)


def test_pooled_features_are_the_mean_and_spread_of_timm_s_stages(checkpoint, exported):
    folder, encoder = checkpoint("timm-resnet"), exported("timm-resnet", "fp32")
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    with torch.no_grad():
        pixels = torch.stack(list(map(reference(folder).pixels, PHOTOS)))
        maps = model.forward_intermediates(pixels, indices=[1, 2, 3], intermediates_only=True)
    theirs = torch.cat([part for m in maps for part in (m.mean((2, 3)), m.std((2, 3), correction=0))], dim=1)
    assert encoder.depths == [1, 2, 3, 4]
    ours = encoder.encode_features(PHOTOS, centre_crop=True)
    np.testing.assert_allclose(ours[:, encoder.dim :], theirs, atol=1e-4)


def test_a_tower_without_text_learns_from_photos_and_refuses_names(exported, shots, other_photos):
    encoder, paths = exported("timm-resnet", "int8"), sorted(other_photos.glob("*/*"))
    answers = Classifier(encoder).fit(shots).predict(paths)
    assert np.mean([a.label == p.parent.name for a, p in zip(answers, paths, strict=True)]) > 0.8
    for needs_names in (
        lambda: encoder.encode_text("a cat"),
        lambda: Classifier(encoder, ["a", "b"]).predict(paths),
    ):
        with pytest.raises(FewclipError, match="no text tower.*photos"):
            needs_names()


@pytest.mark.parametrize("family", ["timm-resnet", "timm-mobilenet2", "resnet"])
def test_every_convolution_runs_fused_in_int8(family, checkpoint, exported, tmp_path):
    encoder = exported(family, "int8")
    assert worst_cosine(encoder, checkpoint(family)) >= 0.995
    operators = operators_as_run(encoder, tmp_path)
    assert operators["QLinearConv"] > 10 and not any(
        operators[name] for name in ("Conv", "FusedConv", "Relu")
    )


def test_int8_kernels_cannot_saturate_without_vnni(exported):
    tensors = onnx.load(exported("timm-resnet", "int8").towers.files / "image.onnx").graph.initializer
    kernels = [onnx.numpy_helper.to_array(t) for t in tensors if t.data_type == t.INT8 and len(t.dims) == 4]
    rows = [kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1).astype(int) for kernel in kernels]
    assert 100 < max(np.abs(w[:, :-1:2] + w[:, 1::2]).max() for w in rows) <= 2**15 // 255


def test_an_int8_vector_does_not_depend_on_its_batch(exported):
    session, _ = sessions.open_session(exported("timm-resnet", "int8").towers.files / "image.onnx", "cpu", 1)
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    pixels = np.stack([PHOTOS[0].resize((64, 64)), 0 * noise, noise])
    alone = np.concatenate([sessions.run(session, pixels=one[None]) for one in pixels])
    np.testing.assert_allclose(sessions.run(session, pixels=pixels), alone, atol=1e-5)


def test_a_sensitive_trunk_keeps_its_first_layers_in_fp32(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(traced_tower, "_CLOSE", 1.1)
    said = []
    encoder = export(checkpoint("timm-resnet"), output=tmp_path / "encoder", say=said.append)
    assert "too sensitive for int8, kept in fp32: the first 6 layers" in said
    assert worst_cosine(encoder, checkpoint("timm-resnet")) >= 0.995
    operators = operators_as_run(encoder, tmp_path)
    assert (operators["Conv"] + operators["FusedConv"], operators["QLinearConv"]) == (4, 9)


def test_a_tower_that_int8_would_spoil_stays_in_fp32(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(traced_tower, "_FAITHFUL", 1.1)
    said = []
    encoder = export(checkpoint("timm-resnet"), output=tmp_path / "encoder", say=said.append)
    assert encoder.towers.manifest.precision == "fp32" and any("keeping fp32" in line for line in said)


@pytest.mark.parametrize(
    ("family", "precision"), [("timm-convnext", "fp32"), ("timm-swin", "int8"), ("timm-mobilenet", "fp32")]
)
def test_other_towers_get_int8_matrices_if_they_have_any(family, precision, checkpoint, exported):
    encoder = exported(family, "int8")
    assert encoder.towers.manifest.precision == precision
    assert worst_cosine(encoder, checkpoint(family)) >= 0.995
