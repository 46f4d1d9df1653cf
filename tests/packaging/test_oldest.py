"""Every dependency at the floor that pyproject.toml declares, onnxruntime too, on the oldest Python."""

import json
import shutil

import numpy as np
import pytest

from benchmarks.datasets import encoder_folder
from fewclip.runtime import Classifier, Encoder
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.images.image import open_image
from tests.conftest import fewclip, picture
from tests.packaging.installs import OLDEST_PYTHON, ROOT, Environment, check_main_job, compare_bundle
from tests.videos import write_video

pytestmark = pytest.mark.platforms

OLDEST_ONNXRUNTIME = "1.17.0"
RUN_FROZEN = """
import json, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
probabilities, novelty = session.run(["probabilities", "novelty"], {"pixels": numpy.load(sys.argv[2])})
labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
print(json.dumps([[labels[row.argmax()] for row in probabilities], novelty.tolist()]))
"""


@pytest.fixture(scope="module")
def oldest(wheel, tmp_path_factory):
    environment = Environment.make(tmp_path_factory.mktemp("oldest"), OLDEST_PYTHON)
    floors = ("--resolution", "lowest-direct", "--only-binary", ":all:", "-r", ROOT / "pyproject.toml")
    environment.install(*floors, "--extra=cpu", "--extra=video", "--extra=freeze")
    return environment.install("--no-deps", wheel)


@pytest.mark.parametrize("adapter", ["auto", "mater", "defo"])
def test_the_main_job(oldest, adapter, tiny, shots, other_photos):
    check_main_job(oldest, adapter, tiny, shots, other_photos)


def test_the_other_commands(oldest, tiny, shots, other_photos, tmp_path):
    bundle, photo = tmp_path / "bundle", other_photos / "red" / "0.png"
    oldest.fewclip("fit", tiny, shots, "-o", bundle, "--reject", "0.1")
    oldest.fewclip("add", bundle, photo, "--label", "red")
    oldest.fewclip("rename", bundle, "red", "crimson")
    oldest.fewclip("remove", bundle, "--label", "blue")
    assert json.loads(oldest.fewclip("info", bundle, "--json"))["classes"] == {"crimson": 7, "green": 6}
    assert "crimson" in oldest.fewclip("explain", bundle, photo)
    oldest.fewclip("evaluate", bundle, "--report", tmp_path / "report.html")
    assert "crimson" in (tmp_path / "report.html").read_text()
    assert f"onnxruntime {OLDEST_ONNXRUNTIME}\n" in oldest.fewclip("doctor", bundle)
    video = write_video(tmp_path / "clip.mkv", [open_image(photo)])
    assert json.loads(oldest.fewclip("watch", bundle, video))["label"] == "crimson"
    oldest.fewclip("freeze", bundle, "-o", tmp_path / "frozen.onnx")
    assert b"crimson" in (tmp_path / "frozen.onnx").read_bytes()


@pytest.mark.real
@pytest.mark.parametrize("kind", ["int8", "fp32", "fp16", "fast"])
def test_a_real_bundle(oldest, kind, teach, real_photos):
    answer, cosines = compare_bundle(oldest, teach(encoder_folder(kind)), real_photos)
    assert answer["onnxruntime"] == OLDEST_ONNXRUNTIME
    assert cosines.min() >= {"int8": 0.995, "fast": 0.98}.get(kind, 0.9999)


@pytest.mark.real
def test_defo_trains_on_the_real_gradient_graph(oldest, real_photos, tmp_path):
    real = encoder_folder("fp32")  # int8 rounds differently in each onnxruntime, and Adam amplifies that
    for label, path in real_photos.items():
        (tmp_path / "shots" / label).mkdir(parents=True)
        shutil.copy(path, tmp_path / "shots" / label)
    (tmp_path / "templates.txt").write_text("a photo of a {}")
    fit = ("fit", real, tmp_path / "shots", "--adapter", "defo", "--slim", "--option", "steps=2")
    fit += ("--templates", tmp_path / "templates.txt", "-o")
    oldest.fewclip(*fit, tmp_path / "there")
    fewclip(*fit, tmp_path / "here", check=True)
    there, here = (Classifier.load(tmp_path / name).fitted.learned for name in ("there", "here"))
    assert (there.projection * here.projection).sum(axis=1).min() >= 0.99


@pytest.mark.real
def test_a_frozen_file(oldest, real, teach, real_photos, tmp_path):
    bundle, frozen = teach(real), tmp_path / "frozen.onnx"
    fewclip("freeze", bundle, "-o", frozen, check=True)
    images, rules = (
        [*map(open_image, real_photos.values()), picture("blue", 0)],
        Encoder(real).towers.manifest.image,
    )
    np.save(tmp_path / "pixels.npy", [preprocess.to_pixels(image, rules) for image in images])
    labels, novelty = json.loads(oldest.python("-c", RUN_FROZEN, frozen, tmp_path / "pixels.npy"))
    assert labels[:3] == list(real_photos)
    assert novelty[3] > max(novelty[:3])
