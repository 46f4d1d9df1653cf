import errno
import os
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fewclip.runtime import Classifier, FewclipError, Prediction
from fewclip.runtime.encoder import towers_of
from fewclip.runtime.inputs.images import open_image
from fewclip.runtime.jobs import watching
from fewclip.runtime.towers.manifest import read_manifest
from tests.conftest import picture
from tests.videos import write_video

RED = np.asarray(picture("red", [0, 0, 0]))  # one of the shots
STRANGE = Image.fromarray(np.kron(np.indices((5, 6)).sum(0) % 2 * 255, np.ones((8, 8))).astype("u1")).convert(
    "RGB"
)


@pytest.fixture
def bundle(tiny, shots, tmp_path):
    Classifier(tiny, reject=0.1).fit(shots).save(tmp_path / "bundle")
    return tmp_path / "bundle"


def watch(bundle, images, say=pytest.fail, **changes):
    path = write_video(bundle.parent / "clip.mkv", images)
    settings = {"window": None, "unknown_folder": None, "unknown_cap": 100, "stop": threading.Event()}
    return watching.watch(bundle, str(path), say=say, device="cpu", threads=1, **settings | changes)


def test_each_frame_gets_the_answer_of_its_picture_with_the_crop(tiny, shots, other_photos, tmp_path):
    classifier = Classifier(tiny, crop=(0.5, 0, 0.5, 0.5)).fit(shots)
    classifier.save(tmp_path / "bundle")
    images = [open_image(path) for path in sorted(other_photos.glob("*/*"))]
    records = list(watch(tmp_path / "bundle", images))
    for number, (record, p) in enumerate(zip(records, classifier.predict(images), strict=True)):
        expected = {"frame": number, "time": number / 10, "label": p.label, "unknown": False}
        assert record == pytest.approx(
            expected | {"confidence": p.confidence, "novelty": p.novelty}, abs=1e-4
        )


@pytest.mark.parametrize(
    ("window", "answers", "changes"),
    [
        (5, "aaaabaaabbbbb", {0: "a", 10: "b"}),
        (4, "aaaabababab", {0: "a"}),
        (3, "aaabcbbb", {0: "a", 5: "b"}),
        (3, "aaA?BCaa", {0: "a", 3: "?", 7: "a"}),
        (1, "aabba", {0: "a", 2: "b", 4: "a"}),
    ],
)
def test_smoothing(window, answers, changes):
    """Anything but a small letter is unknown, whichever class is best."""
    smoother = watching.Smoother(window)
    predictions = [Prediction(answer.lower(), 1, {}, not answer.islower(), 0) for answer in answers]
    assert {i: answers[i] for i, p in enumerate(predictions) if smoother.changes(p)} == changes


def test_a_changed_bundle_answers_the_next_frame_with_the_same_tower(bundle):
    said = []
    followed = watching.FollowedBundle(bundle, "cpu", 1, said.append)
    encoder = followed.classifier.encoder
    assert followed.predict(RED).label == "red"
    with Classifier.edit(bundle) as classifier:
        classifier.rename("red", "crimson")
    assert [followed.predict(RED).label for _ in range(2)] == ["crimson"] * 2
    assert followed.classifier.encoder is encoder
    assert said == [f"reloaded {bundle}"]


def test_a_bundle_with_another_model_brings_its_own_tower(bundle):
    followed = watching.FollowedBundle(bundle, "cpu", 1, lambda _: None)
    old = read_manifest(bundle)
    (bundle / old.model).rename(bundle / "model-000000000000")
    (bundle / "manifest.json").write_bytes(replace(old, model="model-000000000000").to_bytes())
    assert followed.predict(RED).label == "red"
    assert towers_of(followed.classifier.encoder).files == bundle / "model-000000000000"


@pytest.mark.parametrize("damage", ["cut manifest", "no folder", "no state yet", "no classes"])
def test_a_damaged_bundle_is_named_once_and_its_repair_is_picked_up(bundle, damage, monkeypatch, tmp_path):
    monkeypatch.setattr(watching, "RELOAD_RETRY", 0)
    said = []
    followed = watching.FollowedBundle(bundle, "cpu", 1, said.append)
    followed.predict(RED)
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
    assert [followed.predict(RED).label for _ in range(3)] == ["red"] * 3
    assert len(said) == 1
    assert said[0].startswith("warning: keeping the earlier bundle: ")

    shutil.copytree(tmp_path / "next", bundle, dirs_exist_ok=True)
    assert followed.predict(RED).label == "crimson"


def test_unknown_frames_are_kept_whole_and_teach(tiny, shots, tmp_path):
    Classifier(tiny, reject=0.1, crop=(0, 0, 0.9, 0.9)).fit(shots).save(bundle := tmp_path / "bundle")
    clip, folder = [Image.fromarray(RED), STRANGE], tmp_path / "new" / "unknown"
    known, unknown = watch(bundle, clip, unknown_folder=folder)
    assert ("saved" in known, unknown["unknown"]) == (False, True)
    assert list(map(str, folder.iterdir())) == [unknown["saved"]]
    assert np.array_equal(Image.open(unknown["saved"]), STRANGE)
    with Classifier.edit(bundle) as classifier:
        classifier.add(folder, "chequered")
    assert [(r["label"], r["unknown"]) for r in watch(bundle, clip)] == [("red", False), ("chequered", False)]


def test_the_cap_holds_across_runs_and_saving_resumes(bundle, tmp_path):
    folder, said = tmp_path / "unknown", []
    assert len(list(watch(bundle, [STRANGE] * 2, unknown_folder=folder, unknown_cap=3))) == 2
    records = watch(bundle, [STRANGE] * 4, said.append, unknown_folder=folder, unknown_cap=3)
    assert ["saved" in next(records) for _ in range(3)] == [True, False, False]
    assert len(list(folder.iterdir())) == 3
    assert said == [f"warning: not saving unknown frames: {folder} holds its cap of 3; move the frames out"]
    folder.rename(tmp_path / "taught")
    assert "saved" in next(records)


def test_a_full_disk_costs_only_the_saved_frames(bundle, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    said = []
    records = list(watch(bundle, [STRANGE] * 3, said.append, unknown_folder=tmp_path / "unknown"))
    assert [(record["unknown"], "saved" in record) for record in records] == [(True, False)] * 3
    assert len(said) == 1
    assert "No space left" in said[0]
    assert not list((tmp_path / "unknown").iterdir())


def test_saving_that_could_never_work_is_refused_at_the_start(bundle, tmp_path):
    with pytest.raises(FewclipError, match="cannot write"):
        next(watch(bundle, [Image.fromarray(RED)], unknown_folder=bundle / "manifest.json"))
    with Classifier.edit(bundle) as classifier:
        classifier.reject = None
    with pytest.raises(FewclipError, match="never says unknown.*--reject"):
        next(watch(bundle, [STRANGE], unknown_folder=tmp_path / "unknown"))


def test_stopping_ends_a_file_early(bundle):
    records = watch(bundle, [STRANGE] * 5, stop=(stop := threading.Event()))
    next(records)
    stop.set()
    assert list(records) == []
