import errno
import json
import os
import threading
from contextlib import closing
from itertools import islice, takewhile
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from fewclip.runtime import Classifier, FewclipError, Inspector, LiveBundle, open_image
from fewclip.runtime.streams import camera_folder
from fewclip.serve.changes import Changes
from fewclip.serve.saved_frames import SavedFrames
from tests.cameras import frame_of, grid, write_frames
from tests.cli.running import ok, run
from tests.conftest import picture
from tests.good_parts import part
from tests.serve.servers import running
from tests.serve.watchers import Ears, records_of
from tests.videos import Camera, noisy, write_video

pytestmark = pytest.mark.slow

RED = np.asarray(picture("red", [0, 0, 0]))  # one of the shots
STRANGE = Image.fromarray(np.kron(np.indices((5, 6)).sum(0) % 2 * 255, np.ones((8, 8))).astype("u1")).convert(
    "RGB"
)


def watch(bundle, images, say=pytest.fail, saved_folder=None, saved_cap=100, **settings):
    settings["saved"] = (
        [SavedFrames(saved_folder, say, saved_cap)] if saved_folder else settings.get("saved", ())
    )
    return records_of(bundle, write_video(bundle.parent / "clip.mkv", images), say, **settings)


def test_each_frame_gets_the_answer_of_its_picture_with_the_crop(tiny, shots, other_photos, tmp_path):
    classifier = Classifier(tiny, crop=(0.5, 0, 0.5, 0.5)).fit(shots)
    classifier.save(tmp_path / "bundle")
    images = [open_image(path) for path in sorted(other_photos.glob("*/*"))]
    records = list(watch(tmp_path / "bundle", images))
    for number, (record, p) in enumerate(zip(records, classifier.predict(images), strict=True)):
        expected = {
            "frame": number,
            "time": number / 10,
            "label": p.label,
            "unknown": False,
            "version": p.version,
        }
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
    smoother = Changes(window)
    records = [{"label": answer.lower(), "unknown": not answer.islower()} for answer in answers]
    assert {i: answers[i] for i, record in enumerate(records) if smoother.line_for(record, False)} == changes


@pytest.mark.parametrize(
    ("separate", "frames", "printed"),
    [
        (False, ".....F.....", "p    F  p  "),
        (False, "..FFF.F..F...", "p F   F  F  p"),
        (False, "FFEEF...", "F E F  p"),
        (True, ".FFEE...", "pFFEEp  "),
    ],
)
def test_only_passes_are_smoothed(separate, frames, printed):
    records = {".": {"verdict": "pass"}, "F": {"verdict": "fail"}, "E": {"verdict": "fail", "error": "cut"}}
    smoother = Changes(5)
    assert (
        "".join(f.replace(".", "p") if smoother.line_for(records[f], separate) else " " for f in frames)
        == printed
    )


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

    records = watch(bundle, [STRANGE] * 3, (said := []).append, saved_folder=tmp_path / "unknown")
    monkeypatch.setattr(os, "fsync", full)
    records = list(records)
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
        records = records_of(inspector, camera.url, say=print, outlet=(ears := Ears()))
        assert "error" not in next(records)
        camera.refusing = True
        camera.hang_up()
        assert next(r for r in records if "error" in r)["verdict"] == "fail"
        assert ears.available == [True, False]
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
    monkeypatch.setattr(camera_folder, "PATIENCE", 0.5)
    bundle, folder = request.getfixturevalue(kind), tmp_path / "incoming"
    folder.mkdir()
    STRANGE.save(folder / "a.jpg")
    records = records_of(bundle, folder, window=5, saved=[SavedFrames(folder / "saved", print, 9)])
    first, expected = next(records), LiveBundle(bundle).current().predict(folder / "a.jpg").as_json()
    assert Path(first.pop("saved")).read_bytes() == (folder / "a.jpg").read_bytes()
    assert first.keys() == {"frame", "time", "path", "id", *expected}
    assert (first["path"], first["time"]) == (str(folder / "a.jpg"), (folder / "a.jpg").stat().st_mtime)
    (folder / "b.jpg").write_bytes((folder / "a.jpg").read_bytes()[:-20])
    second = next(records)
    assert (second["frame"], "b.jpg is cut short" in second["error"]) == (1, True)
    assert second.get("verdict") == ("fail" if kind == "inspector" else None)


def test_a_folder_that_would_feed_itself_is_refused(bundle, tmp_path):
    (tmp_path / "in").mkdir()
    with pytest.raises(FewclipError, match="itself writes"):
        records_of(bundle, tmp_path / "in", saved=[SavedFrames(tmp_path / "in", print, 9)])
    with pytest.raises(FewclipError, match="not a folder"):
        records_of(bundle, tmp_path / "mistyped", new_only=True)


def test_each_region_is_smoothed_alone():
    """The left bay changes for good at frame 3, while the right one flickers."""
    changes, lines = Changes(3), {}
    for number, labels in enumerate(zip("aaabbbbb", "aba?aabb", strict=True)):
        regions = {name: {"label": x, "unknown": x == "?"} for name, x in zip("LR", labels, strict=True)}
        record = {"label": labels[1], "regions": regions, "counts": {"a": 9, "b": 9, "unknown": 9}}
        if line := changes.line_for(record, False):
            lines[number] = (
                line["changed"],
                [r["label"] for r in line["regions"].values()],
                line["counts"]["a"],
            )
    assert lines == {0: (["L", "R"], ["a", "a"], 2), 4: (["L"], ["b", "a"], 1), 7: (["R"], ["b", "b"], 0)}


def test_counts_are_smoothed():
    changes = Changes(3)
    records = [{"counts": {"nut": int(n)}, "objects": [], "regions": {}} for n in "44344555"]
    assert [i for i, record in enumerate(records) if changes.line_for(record, False)] == [0, 6]


def test_a_passing_label_gives_a_verdict_for_all_regions(tiny, tmp_path):
    Classifier(tiny, regions=grid(2, 1)).fit(write_frames(tmp_path / "set", 2, 1, range(4))).save(
        tmp_path / "b"
    )
    frames = [frame_of(2, 1, 0)[0], Image.new("RGB", (80, 40))]
    assert [r["verdict"] for r in watch(tmp_path / "b", frames, print, passing=["red"])] == ["fail", "fail"]
    assert [r["verdict"] for r in watch(tmp_path / "b", frames, print, passing=["red", "blue"])] == [
        "pass",
        "fail",
    ]
    with pytest.raises(FewclipError, match="no class 'rad'"):
        watch(tmp_path / "b", frames, passing=["rad"])


def test_kept_frames_stay_within_their_budget_and_the_newest_stay(inspector, tmp_path):
    folder, budget = tmp_path / "kept", 50_000
    (folder / "frames").mkdir(parents=True)
    (folder / "frames" / "mine.png").write_bytes(b"not fewclip's")
    for first in (100, 108):  # a restart counts what is there
        failed = [
            part(seed, scratched=True).point(lambda v, s=seed: v + s % 2 * 20)
            for seed in range(first, first + 8)
        ]
        records = list(watch(inspector, failed, saved=[SavedFrames(folder, pytest.fail, budget=budget)]))
        assert budget / 2 < sum(path.stat().st_size for path in folder.glob("*/failed-*")) <= budget
    assert [Path(records[i]["saved"]).exists() for i in (0, -1)] == [False, True]
    assert np.array_equal(open_image(records[-1]["saved"]), failed[-1])
    assert not np.array_equal(open_image(records[-1]["drawn"]), failed[-1])
    standing = watch(inspector, failed[:1] * 3, saved=[SavedFrames(folder, pytest.fail, budget=budget)])
    assert ["saved" in record for record in standing] == [True, False, False]
    assert len(list(folder.glob("frames/*"))) == len(list(folder.glob("drawn/*"))) + 1


@pytest.mark.parametrize("kind", ["bundle", "inspector"])
def test_a_blank_frame_is_an_error_and_a_dark_one_is_not(kind, request):
    rng, ears, bundle = np.random.default_rng(0), Ears(), request.getfixturevalue(kind)
    blanks = [noisy(Image.new("RGB", (48, 40), colour), rng) for colour in ("black", "white", (70, 70, 70))]
    clip = [Image.fromarray(RED), *blanks, STRANGE.point(lambda value: value // 12)]
    records = list(watch(bundle, clip, (said := []).append, outlet=ears))
    assert ["is blank" in record.get("error", "") for record in records] == [False, True, True, True, False]
    assert (records[1].get("verdict"), "label" in records[1]) == (
        "fail" if kind == "inspector" else None,
        False,
    )
    assert (ears.available, len(said)) == ([True, False, True], 2)
    assert not any("error" in record for record in watch(bundle, clip, allow_blank=True))


def test_a_blank_frame_that_was_taught_is_an_answer(bundle):
    with Classifier.edit(bundle) as classifier:
        classifier.add([Image.new("RGB", (48, 40), (grey,) * 3) for grey in (0, 3)], "night")
    night, white = watch(bundle, [Image.new("RGB", (48, 40), c) for c in ("black", "white")], print)
    assert (night["label"], "error" in white) == ("night", True)


def test_a_frozen_stream_is_an_error_until_it_moves_again(bundle):
    with Camera(Image.fromarray(RED)) as camera:
        records = records_of(bundle, camera.url, print, outlet=(ears := Ears()), frozen=0.2)
        assert not any("error" in record for record in islice(records, 60))  # still, with a sensor's noise
        camera.frozen = True
        assert "frozen" in next(record for record in records if "error" in record)["error"]
        camera.frozen = False
        next(record for record in records if "error" not in record), next(records)
        assert ears.available == [True, False, True]
        records.close()


def test_an_unchanged_frame_reuses_its_answer_and_a_small_or_faint_change_does_not(bundle, monkeypatch):
    rng, scene = np.random.default_rng(0), picture("red", 0, (640, 480)).point(lambda value: 40 + value // 2)
    speck, stain, tint = (np.array(scene) for _ in range(3))
    speck[471:474, 631:634] += 70
    stain[100:140, 100:140] += 6
    tint[300:320, 300:320] += np.uint8([16, 248, 0])  # 16 more red and 8 less green, which is as bright
    scenes = (
        [scene] * 3
        + [Image.fromarray(speck)] * 2
        + [scene, Image.fromarray(stain), scene, Image.fromarray(tint)]
    )
    records, judged = watch(bundle, [noisy(image, rng, 4) for image in scenes]), []
    predict = Classifier.predict_iter
    monkeypatch.setattr(Classifier, "predict_iter", lambda *given: judged.append(0) or predict(*given))
    assert [len(judged) for _ in records] == [1, 1, 1, 2, 2, 3, 4, 5, 6]


def test_several_named_sources_share_one_model(bundle, shots, tmp_path):
    clips = {
        c: write_video(tmp_path / f"{c}=1.mkv", [open_image(shots / c / "0.png")] * 3)
        for c in ("red", "blue")
    }
    lines = ok("watch", bundle, f"left={clips['red']}", f"right side={clips['blue']}").json_lines()
    assert (
        sorted((r["source"], r["label"]) for r in lines)
        == [("left", "red")] * 3 + [("right side", "blue")] * 3
    )
    assert "source" not in ok("watch", bundle, clips["red"]).json_lines()[0]
    for names in (("", ""), ("a=", "a="), ("a=", "")):
        assert "own name" in run("watch", bundle, *(f"{name}{clips['red']}" for name in names)).err


def lines_before(last, records):
    return list(takewhile(lambda line: line["path"] != str(last), records))


def test_a_folder_resumes_where_it_stopped(bundle, tmp_path):
    (folder := tmp_path / "in").mkdir()

    def run_until_the_last(*new, **settings):
        for name in new:
            picture("red", ord(name)).save(folder / f"{name}.png")
        with closing(records_of(bundle, folder, parts=True, **settings)) as records:
            picture("red", 0).save(last := folder / "last.png")
            lines = lines_before(last, records)
        last.unlink()
        return [(Path(line["path"]).stem, line["part"]) for line in lines]

    assert run_until_the_last("a", new_only=True) == []
    assert run_until_the_last("b", "c", new_only=True) == [("b", 1), ("c", 2)]
    assert run_until_the_last("d") == [("d", 3)]
    assert run_until_the_last(start_over=True) == list(zip("abcd", range(1, 5), strict=True))
    assert run_until_the_last("e", start_over=True, new_only=True) == []


def test_a_kill_repeats_only_the_photo_in_hand_with_its_id(bundle, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for seed in range(30):
        picture("red", seed).save(folder / os.fsdecode(b"%02d\xe4.png" % seed))
    with running("watch", bundle, folder) as process:
        lines = [process.stdout.readline() for _ in range(5)]
        assert "another `fewclip watch`" in run("watch", bundle, folder).err
        picture("red", 30).save(folder / "30.png")
        process.kill()
        first = [json.loads(line)["id"] for line in [*lines, *process.stdout]]
    picture("red", 31).save(last := folder / "31.png")
    with closing(records_of(bundle, folder, print)) as records:
        second = [line["id"] for line in lines_before(last, records)]
    assert len({*first, *second}) == 31 and set(first) & set(second) <= {first[-1]}


def test_a_state_that_cannot_be_kept_is_named(bundle, tmp_path):
    done = run("watch", bundle, tmp_path, "--state", bundle / "manifest.json")
    assert (done.status, "give --state" in done.err) == (1, True)
