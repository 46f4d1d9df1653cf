"""Relabel, merge and update."""

import copy
import shutil

import numpy as np
import pytest

from fewclip.runtime import Classifier, Encoder, FewclipError, FewclipWarning
from tests.conftest import picture

DARK, GREY = picture((20, 20, 20), 0), picture((128, 128, 128), 1)


@pytest.fixture(scope="module")
def taught(tiny, shots):
    return Classifier(Encoder(tiny)).fit(shots)


@pytest.fixture
def base(taught):
    return copy.copy(taught)


def labelled(classifier):
    return {example.id: example.label for example in classifier.examples}


def state_file(bundle):
    return shutil.copy(next(bundle.glob("state-*")), bundle.parent / "new.safetensors")


def test_examples_move_by_id_path_or_folder_without_their_files(tiny, shots, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classifier = Classifier(tiny).fit(shutil.copytree(shots, "shots"))
    shutil.rmtree("shots")
    first, vectors = classifier.examples[0], classifier.vectors
    classifier.relabel([first.id, "./shots/green/1.png", tmp_path / "shots/green/2.png"], "odd")
    assert [e.source for e in classifier.examples if e.label == "odd"] == [
        first.source,
        "shots/green/1.png",
        "shots/green/2.png",
    ]
    classifier.relabel("shots/red/", "green")
    assert classifier.labels == ["blue", "green", "odd"] and np.array_equal(classifier.vectors, vectors)
    assert classifier.thumbnail(first.id) and classifier.predict(shots / "red/0.png").label == "green"


def test_two_classes_join_and_a_declared_one_goes(base, shots):
    base.declare(["red"])
    base.relabel(label="red", to="blue")
    assert base.labels == ["blue", "green"] and len(base.examples) == 18
    assert base.predict(shots / "red/0.png").label == "blue"


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (["nowhere.png", "red"], {}, "no example with the id or path 'nowhere.png'"),
        (["", "red"], {}, "no example"),
        ([[3], "red"], {}, "no example"),
        ([], {"label": "pink", "to": "red"}, "no class 'pink'"),
        ([], {"label": "red", "to": "bleu"}, "no class 'bleu' to join"),
        ([], {"to": "red"}, "relabel takes"),
        (["x"], {}, "relabel takes"),
    ],
)
def test_a_bad_relabel_changes_nothing(base, taught, arguments, keywords, message):
    with pytest.raises(FewclipError, match=message):
        base.relabel(*arguments, **keywords)
    assert base.examples == taught.examples


def test_a_merge_joins_what_two_devices_learned_and_a_second_adds_nothing(base, tmp_path):
    other = copy.copy(base)
    ours, theirs = base.add(DARK, "dark"), other.add(GREY, "grey")
    other.add(DARK, "dark")  # the same photo, under an id of its own
    other.declare(["fox"])
    other.save(tmp_path / "other")
    assert base.merge(tmp_path / "other") == theirs
    assert [e.id for e in base.examples[18:]] == ours + theirs
    assert set(base.labels) == {"red", "green", "blue", "dark", "grey", "fox"}
    assert base.predict(GREY).label == "grey" and base.thumbnail(theirs[0]) == other.thumbnail(theirs[0])
    assert base.merge(other) == base.merge(base) == []


def test_a_merge_undoes_no_correction(base):
    other, (removed, moved, *_) = copy.copy(base), base.examples
    base.remove(removed.id)
    base.relabel(moved.id, "red")
    before = labelled(base)
    with pytest.warns(FewclipWarning) as caught:
        base.merge(other)
    assert labelled(base) == before
    assert ["stay out" in str(w.message) for w in caught] == [True, False]


def test_a_merge_cuts_deeper_features_and_refuses_what_was_read_otherwise(base, tiny, shots):
    cut = Classifier(base.encoder, depth=2)
    assert len(cut.merge(base)) == 18
    assert cut.vectors == pytest.approx(Classifier(base.encoder, depth=2).fit(shots).vectors, abs=5e-3)
    cut.add(DARK, "dark")
    with pytest.raises(FewclipError, match="lack the features of depth 3"):
        base.merge(cut)
    with pytest.raises(FewclipError, match="--crop"):
        base.merge(Classifier(base.encoder, crop=(0, 0, 0.5, 1)).fit(shots))


def test_an_update_brings_corrections_and_keeps_what_the_device_learned(base, tmp_path):
    base.save(tmp_path / "device", slim=True)
    with Classifier.edit(tmp_path / "device") as device:
        own = device.add(DARK, "dark")
    base.remove(base.examples[0].id)
    base.relabel(base.examples[0].id, "red")
    base.add(GREY, "grey")
    base.declare(["fox"])
    base.reject = 0.1
    base.save(tmp_path / "office")
    for _ in range(2):
        with Classifier.edit(tmp_path / "device") as device:
            assert device.update(state_file(tmp_path / "office")) == own
        device = Classifier.load(tmp_path / "device")
        assert labelled(device) == labelled(base) | {own[0]: "dark"}
        assert device.reject == 0.1 and device.names["fox"] == ("fox",) and not device.encoder.has_text
        assert [p.label for p in device.predict([DARK, GREY])] == ["dark", "grey"]


def test_an_update_after_a_new_fit_drops_the_examples_that_it_replaced(base, other_photos, tmp_path):
    device = copy.copy(base)
    own = device.add(DARK, "dark")
    base.fit(other_photos).save(tmp_path / "office")
    device.update(tmp_path / "office")
    assert labelled(device) == labelled(base) | {own[0]: "dark"}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-100], "no whole state file"),
        (lambda content: content[:-100] + bytes([content[-100] ^ 1]) + content[-99:], "checksum"),
        (lambda _: b"", "no whole state file"),
    ],
)
def test_a_state_file_that_travelled_badly_is_refused(base, taught, tmp_path, spoil, message):
    base.save(tmp_path / "office")
    path = state_file(tmp_path / "office")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(FewclipError, match=message):
        base.update(path)
    assert base.examples == taught.examples
