import errno
import os
import threading
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from fewclip.runtime import Classifier, FewclipError, Inspector, LiveBundle
from fewclip.runtime.images.image import open_image
from fewclip.runtime.streams import arrivals
from fewclip.serve.changes import LabelChanges, VerdictChanges
from fewclip.serve.watch import Settings, Watch
from tests.conftest import picture
from tests.good_parts import part, write_inspector
from tests.videos import Camera, write_video

pytestmark = pytest.mark.slow

PATIENCE = 30
RED = np.asarray(picture("red", [0, 0, 0]))  # one of the shots
STRANGE = Image.fromarray(np.kron(np.indices((5, 6)).sum(0) % 2 * 255, np.ones((8, 8))).astype("u1")).convert(
    "RGB"
)


@pytest.fixture
def bundle(tiny, shots, tmp_path):
    Classifier(tiny, reject=0.1).fit(shots).save(tmp_path / "bundle")
    return tmp_path / "bundle"


@pytest.fixture
def inspector(tiny2, tmp_path):
    return write_inspector(tiny2, tmp_path / "part")


def records_of(bundle, source, say=pytest.fail, stop=None, hear=lambda _: None, **settings):
    watched = Watch(LiveBundle(bundle, threads=1, say=say), str(source), Settings(**settings), say)
    deadline = threading.Timer(PATIENCE, (stop := stop or threading.Event()).set)  # a failing test ends
    deadline.daemon = True
    deadline.start()
    return watched.records(stop, hear)


def watch(bundle, images, say=pytest.fail, **settings):
    return records_of(bundle, write_video(bundle.parent / "clip.mkv", images), say, **settings)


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
    smoother = LabelChanges(window)
    records = [{"label": answer.lower(), "unknown": not answer.islower()} for answer in answers]
    assert {i: answers[i] for i, record in enumerate(records) if smoother.is_news(record)} == changes


@pytest.mark.parametrize(
    ("separate", "frames", "printed"),
    [
        (False, ".....F.....", "p    F  p  "),
        (False, "..FFF.F..F...", "p F   F  F  p"),
        (False, "FFEEF...", "F E F  p"),
        (True, ".FFEE...", "pFFEE  p"),
    ],
)
def test_only_passes_are_smoothed(separate, frames, printed):
    records = {".": {"verdict": "pass"}, "F": {"verdict": "fail"}, "E": {"verdict": "fail", "error": "cut"}}
    smoother = VerdictChanges(5, separate)
    assert "".join(f.replace(".", "p") if smoother.is_news(records[f]) else " " for f in frames) == printed


def test_unknown_frames_are_kept_whole_and_teach(tiny, shots, tmp_path):
    Classifier(tiny, reject=0.1, crop=(0, 0, 0.9, 0.9)).fit(shots).save(bundle := tmp_path / "bundle")
    clip, folder = [Image.fromarray(RED), STRANGE], tmp_path / "new" / "unknown"
    known, unknown = watch(bundle, clip, saved_folder=folder)
    assert ("saved" in known, unknown["unknown"]) == (False, True)
    assert list(map(str, folder.iterdir())) == [unknown["saved"]]
    assert np.array_equal(Image.open(unknown["saved"]), STRANGE)
    with Classifier.edit(bundle) as classifier:
        classifier.add(folder, "chequered")
    assert [(r["label"], r["unknown"]) for r in watch(bundle, clip)] == [("red", False), ("chequered", False)]


def test_the_cap_holds_across_runs_and_saving_resumes(bundle, tmp_path):
    folder, said = tmp_path / "unknown", []
    assert len(list(watch(bundle, [STRANGE] * 2, saved_folder=folder, saved_cap=3))) == 2
    records = watch(bundle, [STRANGE] * 4, said.append, saved_folder=folder, saved_cap=3)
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
    records = list(watch(bundle, [STRANGE] * 3, said.append, saved_folder=tmp_path / "unknown"))
    assert [(record["unknown"], "saved" in record) for record in records] == [(True, False)] * 3
    assert len(said) == 1
    assert "No space left" in said[0]
    assert not list((tmp_path / "unknown").iterdir())


def test_saving_that_could_never_work_is_refused_at_the_start(bundle, tmp_path):
    with pytest.raises(FewclipError, match="cannot write"):
        next(watch(bundle, [Image.fromarray(RED)], saved_folder=bundle / "manifest.json"))
    with Classifier.edit(bundle) as classifier:
        classifier.reject = None
    with pytest.raises(FewclipError, match="never says unknown.*--reject"):
        next(watch(bundle, [STRANGE], saved_folder=tmp_path / "unknown"))


def test_stopping_ends_a_file_early(bundle):
    records = watch(bundle, [STRANGE] * 5, stop=(stop := threading.Event()))
    next(records)
    stop.set()
    assert list(records) == []


def test_one_failed_frame_is_printed_and_kept(inspector, tmp_path):
    scratched = part(100, scratched=True)
    records = list(
        watch(inspector, [part(0)] * 4 + [scratched] + [part(0)] * 4, window=5, saved_folder=tmp_path / "x")
    )
    assert [(r["frame"], r["verdict"], "saved" in r) for r in records] == [
        (0, "pass", False),
        (4, "fail", True),
        (7, "pass", False),
    ]
    assert records[1]["score"] == pytest.approx(Inspector.load(inspector).predict(scratched).score, rel=1e-3)
    assert np.array_equal(open_image(records[1]["saved"]), scratched)


def test_a_damaged_frame_is_a_failed_part(inspector, tmp_path):
    clip = write_video(tmp_path / "clip.mov", [part(0)] * 3, "png", "rgb24")
    before, signature, after = clip.read_bytes().rpartition(b"\x89PNG")
    clip.write_bytes(before + bytes(len(signature)) + after)
    records = records_of(inspector, clip, window=5)
    assert [(r["verdict"], "error" in r) for r in islice(records, 2)] == [("pass", False), ("fail", True)]
    with pytest.raises(FewclipError, match="damaged"):
        next(records)


def test_a_lost_camera_is_a_failed_part_and_not_available(inspector):
    with Camera(part(0)) as camera:
        records = records_of(inspector, camera.url, say=print, hear=(heard := []).append)
        assert "error" not in next(records)
        camera.refusing = True
        camera.hang_up()
        assert next(r for r in records if "error" in r)["verdict"] == "fail"
        assert heard == [True, False]
        records.close()


def test_deep_frames_meet_the_bundles_range_unscaled(tiny, tmp_path):
    """These use a hundredth of 16 bits, so that scaling by the format's white would leave them black."""
    frames = [np.asarray(picture("red", seed).convert("L"), np.uint16) * 2 + 100 for seed in range(4)]
    classifier = Classifier(tiny, range=(100, 610)).fit(frames, list("abcd"))
    classifier.save(tmp_path / "bundle")
    with av.open(str(tmp_path / "deep.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 10, width=48, height=40, pix_fmt="gray16le")
        for frame in [*(av.VideoFrame.from_ndarray(frame, "gray16le") for frame in frames), None]:
            container.mux(stream.encode(frame))
    records = list(records_of(tmp_path / "bundle", tmp_path / "deep.mkv"))
    for record, prediction in zip(records, classifier.predict(frames), strict=True):
        assert record["label"] == prediction.label
        assert record["confidence"] == pytest.approx(prediction.confidence, abs=1e-4)


@pytest.mark.parametrize("kind", ["bundle", "inspector"])
def test_a_folders_photos_get_their_lines_and_a_bad_one_its_error(kind, request, tmp_path, monkeypatch):
    monkeypatch.setattr(arrivals, "PATIENCE", 0.5)
    bundle, folder = request.getfixturevalue(kind), tmp_path / "incoming"
    folder.mkdir()
    STRANGE.save(folder / "a.jpg")
    records = records_of(bundle, folder, window=5, saved_folder=folder / "saved")
    first, expected = next(records), LiveBundle(bundle).current().predict(folder / "a.jpg").as_json()
    assert Path(first.pop("saved")).read_bytes() == (folder / "a.jpg").read_bytes()
    assert first.keys() == {"frame", "time", "path", *expected}
    assert (first["path"], first["time"]) == (str(folder / "a.jpg"), (folder / "a.jpg").stat().st_mtime)
    (folder / "b.jpg").write_bytes((folder / "a.jpg").read_bytes()[:-20])
    second = next(records)
    assert (second["frame"], "b.jpg is cut short" in second["error"]) == (1, True)
    assert second.get("verdict") == ("fail" if kind == "inspector" else None)


def test_a_folder_that_would_feed_itself_is_refused(bundle, tmp_path):
    (tmp_path / "in").mkdir()
    with pytest.raises(FewclipError, match="itself writes"):
        records_of(bundle, tmp_path / "in", saved_folder=tmp_path / "in")
    with pytest.raises(FewclipError, match="not a folder"):
        records_of(bundle, tmp_path / "mistyped", new_only=True)
