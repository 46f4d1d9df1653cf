import shutil
from dataclasses import replace

import numpy as np
import pytest

from fewclip.runtime import Classifier, Inspector, LiveBundle, live_bundle
from fewclip.runtime.bundle.manifest import read_manifest
from tests.conftest import picture
from tests.folders import contents
from tests.good_parts import write_inspector

RED = np.asarray(picture("red", [0, 0, 0]))  # one of the shots


@pytest.fixture
def bundle(tiny, shots, tmp_path):
    Classifier(tiny, reject=0.1).fit(shots).save(tmp_path / "bundle")
    return tmp_path / "bundle"


def test_a_changed_bundle_answers_the_next_frame_with_the_same_tower(bundle):
    said = []
    live = LiveBundle(bundle, say=said.append)
    encoder = live.current().encoder
    assert live.current().predict(RED).label == "red"
    with Classifier.edit(bundle) as classifier:
        classifier.rename("red", "crimson")
    assert [live.current().predict(RED).label for _ in range(2)] == ["crimson"] * 2
    assert live.current().encoder is encoder
    assert said == [f"reloaded {bundle}"]


def test_a_bundle_with_another_model_brings_its_own_tower(bundle):
    live = LiveBundle(bundle, say=lambda _: None)
    old = read_manifest(bundle)
    (bundle / old.model).rename(bundle / "model-000000000000")
    (bundle / "manifest.json").write_bytes(replace(old, model="model-000000000000").to_bytes())
    assert live.current().predict(RED).label == "red"
    assert live.current().encoder.towers.files == bundle / "model-000000000000"


@pytest.mark.parametrize("damage", ["cut manifest", "no folder", "no state yet", "no classes"])
def test_a_damaged_bundle_is_named_once_and_its_repair_is_picked_up(bundle, damage, monkeypatch, tmp_path):
    monkeypatch.setattr(live_bundle, "RELOAD_RETRY", 0)
    said = []
    live = LiveBundle(bundle, say=said.append)
    live.current().predict(RED)
    with Classifier.edit(shutil.copytree(bundle, tmp_path / "next")) as classifier:
        classifier.rename("red", "crimson")

    if damage == "cut manifest":
        (bundle / "manifest.json").write_text("{")
    elif damage == "no folder":
        shutil.rmtree(bundle)
    elif damage == "no state yet":
        shutil.copy(tmp_path / "next" / "manifest.json", bundle)
    else:
        Classifier(classifier.encoder).save(bundle, force=True)
    assert [live.current().predict(RED).label for _ in range(3)] == ["red"] * 3
    assert len(said) == 1
    assert said[0].startswith("warning: keeping the earlier bundle: ")

    shutil.copytree(tmp_path / "next", bundle, dirs_exist_ok=True)
    assert live.current().predict(RED).label == "crimson"


def test_a_bundle_made_slim_or_whole_brings_its_own_tower(bundle, tiny):
    """The model's name is the same, but its files are not."""
    live = LiveBundle(bundle, say=lambda _: None)
    for slim in (True, False):
        Classifier.load(bundle, tiny).save(bundle, slim)
        with live.edit() as classifier:
            classifier.add(picture("green", int(slim)), f"new {slim}")
        assert read_manifest(bundle).slim == slim
        assert live.current().encoder.has_text != slim


def test_a_bundle_of_the_other_kind_is_not_picked_up(bundle, tiny, tmp_path):
    live = LiveBundle(bundle, say=(said := []).append)
    Inspector.load(write_inspector(tiny, tmp_path / "part")).save(bundle, force=True)
    assert live.current().predict(RED).label == "red"
    assert len(said) == 1 and "inspector" in said[0]


def test_a_change_shows_only_once_it_is_saved(bundle):
    live, before = LiveBundle(bundle, say=pytest.fail), contents(bundle)
    encoder = live.current().encoder
    with pytest.raises(ZeroDivisionError), live.edit() as classifier:
        classifier.rename("red", "lost")
        raise ZeroDivisionError
    assert contents(bundle) == before
    with live.edit() as classifier:
        classifier.rename("red", "crimson")
        assert live.current().predict(RED).label == "red"
    assert live.current().predict(RED).label == Classifier.load(bundle).predict(RED).label == "crimson"
    assert live.current().encoder is encoder
