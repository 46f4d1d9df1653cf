"""A frozen file in bare onnxruntime, against the bundle that it came from."""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from benchmarks.datasets import BUILD, encoder_folder, load_sets
from fewclip.adapters.gaussian_process import sparse
from fewclip.adapters.heads.mater import REDUCTIONS
from fewclip.adapters.heads.registry import ADAPTERS
from fewclip.export import freeze
from fewclip.runtime import Classifier, Encoder, FewclipError
from fewclip.runtime.encoder.preprocess import to_pixels
from fewclip.runtime.views.regions import cut
from tests.cameras import frame_of, grid, write_frames
from tests.cli.running import ok, run
from tests.conftest import COLOURS, picture

EXAMPLE = Path(__file__).parents[3] / "examples" / "classify_frozen.mjs"
NO_MATRIX = ("tip-adapter", "tip-x", "clip-adapter")
IMAGES = [picture(colour, [7, i]) for colour in (*COLOURS, (230, 220, 30), (9, 9, 9)) for i in range(3)]


def frozen(classifier, folder, **how):
    classifier.save(folder / "bundle", slim=True)
    freeze(folder / "bundle", output=folder / "frozen.onnx", **how)
    shutil.rmtree(folder / "bundle")
    session = onnxruntime.InferenceSession(folder / "frozen.onnx", providers=["CPUExecutionProvider"])
    return session, {
        key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()
    }


def check(classifier, folder):
    session, metadata = frozen(classifier, folder)
    pixels = np.stack(IMAGES)
    probabilities, novelty = session.run(["probabilities", "novelty"], {"pixels": pixels})
    classifier.save(folder / "live", force=True)  # opened on onnxruntime, as the kernels round otherwise
    expected = Classifier.load(folder / "live", device="onnxruntime").predict(list(pixels))
    assert metadata["labels"] == classifier.labels
    assert probabilities == pytest.approx(
        np.array([[p.scores[x] for x in classifier.labels] for p in expected]), abs=0.01
    )
    assert novelty == pytest.approx([p.novelty for p in expected], abs=0.02)
    return metadata, novelty, expected


@pytest.mark.parametrize("adapter", NO_MATRIX)
def test_an_adapter_without_a_frozen_form_is_refused(tiny, shots, tmp_path, adapter):
    with pytest.raises(FewclipError, match=f"{adapter} cannot be frozen; fit with"):
        frozen(Classifier(tiny, adapter=adapter).fit(shots), tmp_path)
    assert not (tmp_path / "frozen.onnx").exists()


@pytest.mark.parametrize(
    "settings",
    [{}, {"depth": 1}, {"depth": 2}, {"views": True}, {"adapter": "mater"}, {"labels": ["dog"]}],
    ids=str,
)
def test_pooled_features_and_cut_towers(tiny, shots, other_photos, tmp_path, settings):
    check(Classifier(tiny, **settings).fit(shots, unlabelled=other_photos), tmp_path)


def test_a_cut_tower_leaves_the_later_blocks_out(tiny, shots, tmp_path):
    sizes = []
    for depth in (1, 2, 3):
        frozen(Classifier(tiny, depth=depth).fit(shots), tmp_path)
        sizes.append(len(onnx.load(tmp_path / "frozen.onnx").graph.node))
    assert sizes[0] < sizes[1] < sizes[2]


@pytest.mark.parametrize("adapter", [adapter for adapter in ADAPTERS if adapter not in NO_MATRIX])
@pytest.mark.parametrize("bare", [[], ["dog"]], ids=["all taught", "one by name"])
def test_every_adapter(tiny, shots, tmp_path, adapter, bare):
    metadata, novelty, expected = check(
        Classifier(tiny, bare, adapter=adapter, reject=0.2).fit(shots), tmp_path
    )
    assert (novelty > metadata["threshold"]).tolist() == [p.unknown for p in expected]
    assert 0 < sum(p.unknown for p in expected) < len(expected)


@pytest.mark.parametrize("reduction", REDUCTIONS[1:])
def test_maters_options(tiny, shots, tmp_path, reduction):
    check(
        Classifier(tiny, adapter="mater", options={"reduction": reduction, "alpha": 5}).fit(shots), tmp_path
    )


@pytest.mark.parametrize("adapter", ["auto", "mater-text"])
@pytest.mark.parametrize("taught", [False, True])
def test_unlabelled_images(tiny, shots, other_photos, tmp_path, adapter, taught):
    classifier = Classifier(tiny, list(COLOURS), adapter=adapter)
    assert (
        check(classifier.fit(shots if taught else None, unlabelled=other_photos), tmp_path)[0]["threshold"]
        is None
    )


def test_one_class(tiny, shots, tmp_path):
    check(Classifier(tiny).fit(shots / "red", "red"), tmp_path)


def test_weights_in_a_file_with_a_second_link(exported, shots, tmp_path):
    shutil.copytree(exported("resnet", "fp32").towers.files.parent, tmp_path / "encoder")
    shutil.copytree(tmp_path / "encoder", tmp_path / "backup", copy_function=os.link)
    classifier = Classifier(tmp_path / "encoder").fit(shots)
    assert classifier.encoder.towers.manifest.graphs["image.onnx"]
    freeze(classifier, output=tmp_path / "frozen.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "frozen.onnx").run(
        ["probabilities"], {"pixels": np.stack(IMAGES)}
    )
    assert [classifier.labels[i] for i in found.argmax(axis=1)[:3]] == [
        p.label for p in classifier.predict(IMAGES[:3])
    ]


def test_the_large_path(tiny, shots, tmp_path, monkeypatch):
    monkeypatch.setattr(sparse, "EXACT_UP_TO", 8)
    check(Classifier(tiny, ["dog"]).fit(shots), tmp_path)


@pytest.mark.parametrize(("family", "precision"), [("resnet", "fp32"), ("open-clip", "fp16")])
@pytest.mark.parametrize("centre_crop", [False, True])
def test_other_towers(exported, shots, tmp_path, family, precision, centre_crop):
    classifier = Classifier(exported(family, precision), centre_crop=centre_crop).fit(shots)
    resize = check(classifier, tmp_path)[0]["resize"]
    assert resize["shortest_edge"] == (resize["width"] if centre_crop else None)


@pytest.mark.parametrize("frame", [None, (32, 32)])
def test_a_caller_may_still_crop_and_resize(tiny, shots, tmp_path, frame):
    classifier = Classifier(tiny, crop=(0.1, 0.2, 0.7, 0.6)).fit(shots)
    expected = check(classifier, tmp_path)[1]
    session, metadata = frozen(classifier, tmp_path, frame=frame)
    pixels = [
        to_pixels(cut(image, metadata["crop"]), classifier.encoder.towers.manifest.image) for image in IMAGES
    ]
    assert session.run(["novelty"], {"pixels": np.stack(pixels)})[0] == pytest.approx(expected, abs=0.02)
    assert session.get_inputs()[0].shape[1:3] == ([32, 32] if frame else ["height", "width"])


@pytest.mark.parametrize(
    "layout", [(1, 1), (2, 1), (6, 4), (30, 2)], ids=["one", "crops", "one pass", "tiles"]
)
def test_each_region_of_each_frame(tiny, tmp_path, layout):
    classifier = Classifier(tiny, ["red", "blue"], regions=grid(*layout))
    session, metadata = frozen(classifier.fit(write_frames(tmp_path / "train", *layout, [0, 1])), tmp_path)
    frames = np.stack(
        [frame_of(*layout, seed)[0].resize((50 * layout[0], 45 * layout[1])) for seed in (8, 9)]
    )
    expected = [answer.regions.values() for answer in classifier.predict(frames)]
    probabilities, novelty = session.run(None, {"pixels": frames})
    assert [region["name"] for region in metadata["regions"]] == list(grid(*layout))
    assert probabilities[..., 0] == pytest.approx(
        np.array([[p.scores["red"] for p in f] for f in expected]), abs=0.02
    )
    assert novelty == pytest.approx(np.array([[p.novelty for p in f] for f in expected]), abs=0.05)


def test_the_metadata_holds_the_crop_and_any_label(tiny, tmp_path):
    labels = ['"a", b', "猫"]
    metadata = frozen(Classifier(tiny, labels, crop=(0.1, 0.2, 0.3, 0.4)), tmp_path)[1]
    assert (metadata["labels"], metadata["crop"]) == (labels, [0.1, 0.2, 0.3, 0.4])


def test_the_command_replaces_only_its_own_files(tiny, tmp_path):
    Classifier(tiny, ["cat", "dog"]).save(bundle := tmp_path / "bundle")
    (output := tmp_path / "model.onnx").write_text("someone's work")
    refused = run("freeze", bundle, "-o", output)
    assert refused.status == 1 and "--force" in refused.err and output.read_text() == "someone's work"
    ok("freeze", bundle, "-o", output, "--force")
    ok("freeze", bundle, "-o", output, "--frame", "640x480")
    assert "1280x720" in run("freeze", bundle, "-o", output, "--frame", "640").err
    with pytest.raises(FewclipError, match="is an encoder"):
        freeze(tiny, output=output)
    with pytest.raises(FewclipError, match="is a folder"):
        freeze(bundle, output=bundle)
    assert b"dog" in output.read_bytes()


def test_javascript_gives_the_same_answers(tiny, shots, tmp_path):
    classifier = Classifier(tiny, reject=0.2).fit(shots)
    frozen(classifier, tmp_path)
    (pixels := np.stack(IMAGES)).tofile(tmp_path / "frames.rgb")
    if not (BUILD / "node" / "node_modules" / "onnxruntime-web").exists():
        install = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--no-package-lock"]
        subprocess.run([*install, "--prefix", BUILD / "node", "onnxruntime-web"], check=True)
    command = [
        "node",
        shutil.copy(EXAMPLE, BUILD / "node"),
        tmp_path / "frozen.onnx",
        tmp_path / "frames.rgb",
        "{}x{}".format(*IMAGES[0].size),
    ]
    answers = map(json.loads, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines())
    for answer, expected in zip(answers, classifier.predict(list(pixels)), strict=True):
        assert (answer["label"], answer["unknown"]) == (expected.label, expected.unknown)
        assert answer["confidence"] == pytest.approx(expected.confidence, abs=0.02)


@cache
def on_onnxruntime(paths):
    """The default tower's vectors, from the engine that runs a frozen file."""
    return Encoder(encoder_folder(), "onnxruntime").encode_image(paths)


@pytest.mark.real
@pytest.mark.parametrize("adapter", ["auto", "mater"])
def test_a_real_bundle(data, tmp_path, adapter):
    encoder, (eurosat,) = load_sets(data, ["eurosat"])
    classifier = Classifier(encoder, adapter=adapter, templates=["{}"])
    classifier.fit_embeddings(eurosat.train, [eurosat.labels[t] for t in eurosat.train_targets])
    session, metadata = frozen(classifier, tmp_path)
    paths = sorted((data / "eurosat" / "test").glob("*/*"))[::5]
    frames = [Image.open(path) for path in paths]
    if adapter == "mater":  # its close calls turn on the resize's last bit, so only its head is compared
        frames = [frame.resize((224, 224), Image.Resampling.BICUBIC) for frame in frames]
    probabilities = session.run(None, {"pixels": np.stack(frames)})[0]
    answers = np.array(metadata["labels"])[probabilities.argmax(axis=1)]
    vectors = on_onnxruntime(tuple(paths))
    assert np.mean(answers == [p.label for p in classifier.predict_embeddings(vectors)]) >= 0.99
