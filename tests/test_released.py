"""Released folders keep opening. test_docs.py runs the program of each release, in released/*.md.

Nothing under released/v*/ may be changed or made again. A new format version gets a folder of its own.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from fewclip import runtime
from fewclip.adapters.heads.queries import Queries
from fewclip.adapters.heads.query_span import SpanRule
from fewclip.runtime import Encoder
from fewclip.runtime.bundle.migrations import current_state
from fewclip.runtime.views.regions import check_regions
from tests.cli.running import data
from tests.folders import contents, manifest_of

RELEASED = Path(__file__).parent / "released"
V1, V2 = RELEASED / "v1", RELEASED / "v2"
PHOTOS = sorted((V1 / "photos").iterdir())
CLASSIFIERS = [
    "v1/whole",
    "v1/slim",
    "v2/whole",
    "v2/slim",
    "v2-e316ce4/auto",
    "v2-e316ce4/mater",
    "v2-e316ce4/defo",
]
INSPECTORS = ["v2/inspector", "v2-e316ce4/inspector"]


def expected_of(folder):
    return json.loads((folder / "expected.json").read_text("utf-8"))


def test_the_samples_stay_small():
    assert sum(map(len, contents(V1).values())) < 1_000_000
    assert sum(map(len, contents(V2).values())) < 2_000_000


@pytest.mark.parametrize("version", [V1, V2], ids=["v1", "v2"])
def test_the_encoder_gives_its_vectors(version):
    encoder, expected = Encoder(version / "encoder"), expected_of(version)
    assert (encoder.encode_image(PHOTOS) * expected["images"]).sum(axis=1).min() > 0.999
    assert encoder.encode_text(list(expected["texts"])) == pytest.approx(
        np.array([*expected["texts"].values()]), abs=1e-4
    )
    pooled = np.array(expected.get("pooled", [[]] * len(PHOTOS)))
    assert encoder.encode_features(PHOTOS)[:, encoder.dim :] == pytest.approx(pooled, abs=0.05)


def opened(name):
    """A sample and its expected answers, once it has shown all that it was saved with."""
    folder = RELEASED / name
    expected, taught = expected_of(folder.parent)[folder.name], runtime.load(folder)
    info = data("info", folder, "--examples")
    info["examples"] = [{key: e[key] for key in ("id", "label", "source")} for e in info["examples"]]
    if threshold := expected["info"].get("threshold"):  # its tail is fitted now
        expected = expected | {"info": expected["info"] | {"threshold": pytest.approx(threshold, rel=0.1)}}
    if "options" in info:  # the defaults that it was fitted with are now written out
        info["options"] = {key: info["options"][key] for key in expected["info"]["options"]}
    assert {key: info[key] for key in expected["info"]} == expected["info"]
    assert all(taught.thumbnail(example.id) for example in taught.examples) == (folder.name == "whole")
    return taught, expected


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_opens_whole_and_gives_its_answers(name):
    classifier, expected = opened(name)
    for prediction, answer in zip(classifier.predict(PHOTOS), expected["answers"], strict=True):
        assert (prediction.label, prediction.unknown) == (answer["label"], answer["unknown"])
        assert prediction.scores == pytest.approx(answer["scores"], abs=0.1)
    assert sorted(" ".join(q.words) for q in classifier.explain(PHOTOS[0]).queries) == expected["words"]


@pytest.mark.parametrize("name", INSPECTORS)
def test_an_inspector_opens_whole_and_gives_its_answers(name):
    inspector, expected = opened(name)
    results, answers = inspector.predict(PHOTOS), expected["answers"]
    assert [result.verdict for result in results] == [answer["verdict"] for answer in answers]
    assert [result.defect for result in results] == ["blue", "blue", None, None]  # the last is not blue
    # The others' scores came from the tower's whole-image vector, which is no longer compared.
    assert results[2].score == pytest.approx(answers[2]["score"], rel=0.1)


@pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")
@pytest.mark.parametrize("name", CLASSIFIERS + INSPECTORS)
def test_a_bundle_goes_on_learning(name, tmp_path):
    with runtime.edit(shutil.copytree(RELEASED / name, tmp_path / "bundle")) as taught:
        taught.add(PHOTOS[-1], "dark")
    answer = runtime.load(tmp_path / "bundle").predict(PHOTOS[-1])
    assert (answer.defect if name in INSPECTORS else answer.label) == "dark"


@pytest.mark.parametrize("name", ["v1/slim", "v2/whole", "v2/inspector"])
def test_a_bundle_can_go_back_to_the_state_that_its_release_saved(name, tmp_path):
    bundle, before = shutil.copytree(RELEASED / name, tmp_path / "bundle"), runtime.load(RELEASED / name)
    with runtime.edit(bundle) as model:
        model.remove(model.examples[-1].id)
    assert manifest_of(bundle)["version"] == 3 and runtime.history(bundle)[0].version == before.version
    restored = runtime.rollback(bundle)
    assert restored.examples == before.examples and runtime.load(bundle).predict(PHOTOS) == before.predict(
        PHOTOS
    )


@pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")
def test_a_saved_inspector_learns_more_good_photos_until_every_scale_counts():
    inspector, photo = runtime.load(V2 / "inspector"), Image.open(PHOTOS[0]).convert("RGB")
    assert inspector.predict(photo).verdict == "fail"
    inspector.add([photo.rotate(angle, fillcolor="blue") for angle in range(0, 360, 40)])
    assert inspector.predict(photo).verdict == "pass" and inspector.fitted.calibration.gains.all()


def stored_state(name):
    """A sample's header and arrays, to be changed into what else its release could save."""
    (state,) = (RELEASED / name).glob("state-*")
    arrays = safetensors.numpy.load_file(state)
    return json.loads(arrays.pop("header").tobytes()), arrays


def test_grown_queries_keep_the_rule_that_their_layer_was_fitted_by():
    header, arrays = stored_state("v2-e316ce4/defo")
    header = current_state(header | {"grown": True}, arrays)
    assert Queries.restore(header, arrays).grown == (100, 1e-3, 2) != SpanRule()


def test_a_region_whose_name_does_not_show_gets_one_that_does():
    header, arrays = stored_state("v2-e316ce4/inspector")
    header["settings"]["regions"] = {"\u200b": [0, 0, 0.5, 1], "cap": [0.5, 0, 0.5, 1]}
    regions = current_state(header, arrays)["settings"]["regions"]
    assert list(check_regions(regions)) == ["'\\u200b'", "cap"]
