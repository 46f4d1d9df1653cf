"""The two promises: released programs keep working, and released folders keep opening.

Nothing under released/v*/ may be changed or made again. A new format version gets a folder of its own.
"""

import dataclasses
import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer

from fewclip import export, runtime
from fewclip.cli import app
from fewclip.runtime import Classifier, Encoder, Inspector, results
from fewclip.runtime.inspector import results as inspection_results
from tests.cli.running import data
from tests.folders import contents

RELEASED = Path(__file__).parent / "released"
V1, V2 = RELEASED / "v1", RELEASED / "v2"
PHOTOS = sorted((V1 / "photos").iterdir())
CLASSIFIERS = ["v1/whole", "v1/slim", "v2/whole", "v2/slim"]


def expected_of(folder):
    return json.loads((folder / "expected.json").read_text("utf-8"))


def signature(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
        default = parameter.default
        shown = "" if default is parameter.empty else "=..." if callable(default) else f"={default!r}"
        if parameter.name != "self":
            yield f"{name}({where}: {parameter.name}{shown})"


def surface():
    for module in (runtime, export):
        yield from (f"{module.__name__}.{name}" for name in module.__all__)
    functions = filter(inspect.isfunction, (getattr(runtime, name) for name in runtime.__all__))
    owners = Encoder, Classifier, Inspector, runtime.LiveBundle
    for function in (export.export, export.freeze, *functions, *owners):
        yield from signature(function.__name__, function)
    for owner in owners:
        for name, member in inspect.getmembers(owner):
            if not name.startswith("_"):
                yield f"{owner.__name__}.{name}"
                yield from signature(f"{owner.__name__}.{name}", member) if callable(member) else ()
    for module in (results, inspection_results):
        for name, result in inspect.getmembers(module, dataclasses.is_dataclass):  # and so their JSON keys
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(result))
    for name, command in typer.main.get_command(app).commands.items():
        yield f"fewclip {name}"
        yield from (f"fewclip {name} {flag}" for p in command.params for flag in p.opts if flag[0] == "-")
    for bundle in (V1 / "whole", V2 / "inspector"):
        for command in (["info", bundle, "--examples"], ["predict", bundle, PHOTOS[0]]):
            yield from (f"fewclip {command[0]} --json: {key}" for key in data(*command))


def test_the_public_surface_is_the_listed_one():
    assert set(surface()) == set((RELEASED / "surface.txt").read_text().splitlines())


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


def test_an_inspector_opens_whole_and_gives_its_answers():
    inspector, expected = opened("v2/inspector")
    for result, answer in zip(inspector.predict(PHOTOS), expected["answers"], strict=True):
        assert (result.verdict, result.defect) == (answer["verdict"], answer["defect"])
        assert result.score == pytest.approx(answer["score"], rel=0.1)


@pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")
@pytest.mark.parametrize("name", [*CLASSIFIERS, "v2/inspector"])
def test_a_bundle_goes_on_learning(name, tmp_path):
    with runtime.edit(shutil.copytree(RELEASED / name, tmp_path / "bundle")) as taught:
        taught.add(PHOTOS[-1], "dark")
    answer = runtime.load(tmp_path / "bundle").predict(PHOTOS[-1])
    assert (answer.defect if name == "v2/inspector" else answer.label) == "dark"
