import json
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from fewclip.runtime import Classifier
from fewclip.runtime.images.image import open_image
from tests.conftest import fewclip, picture
from tests.videos import Camera, write_video


@pytest.fixture
def bundle(tiny, shots, tmp_path):
    Classifier(tiny, reject=0.1).fit(shots).save(tmp_path / "bundle")
    return tmp_path / "bundle"


@contextmanager
def watching(*arguments):
    command = [sys.executable, "-m", "fewclip.cli", "watch", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        (watchdog := threading.Timer(120, process.kill)).start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


@pytest.mark.slow
def test_doctor_passes_a_sound_bundle_and_fails_a_cut_one(bundle):
    sound = fewclip("doctor", bundle)
    assert (sound.returncode, sound.stderr) == (0, "")
    assert {line.split()[0] for line in sound.stdout.splitlines()} == {"ok"}
    (weights,) = bundle.glob("model-*/image.onnx")
    weights.write_bytes(b"")
    cut = fewclip("doctor", bundle)
    fault, remedy = cut.stdout.splitlines()[-2:]
    assert (cut.returncode, fault.split()[:3]) == (1, ["FAULT", "checksums", str(weights)])
    assert remedy.split()[0] == "remedy"


@pytest.mark.slow
def test_watch_prints_each_frame_or_each_change(bundle, shots, tmp_path):
    labels = ["red"] * 4 + ["blue"] + ["red"] * 3 + ["green"] * 4
    clip = write_video(tmp_path / "clip.mkv", [open_image(shots / label / "0.png") for label in labels])
    for flags, expected in [
        ([], list(enumerate(labels))),
        (["--changes"], [(0, "red"), (10, "green")]),
        (["--changes", "--smooth", 3], [(0, "red"), (9, "green")]),
    ]:
        done = fewclip("watch", bundle, clip, *flags)
        assert (done.returncode, done.stderr) == (0, "")
        assert [(r["frame"], r["label"]) for r in map(json.loads, done.stdout.splitlines())] == expected


def test_watch_saves_unknown_frames_up_to_the_cap(bundle, tmp_path):
    clip = write_video(tmp_path / "clip.mkv", [picture((330, 330, 330), 0)] * 4)
    done = fewclip("watch", bundle, clip, "--save-unknown", tmp_path / "unknown", "--max-unknown", 2)
    assert (done.returncode, done.stdout.count('"unknown": true')) == (0, 4)
    assert len(list((tmp_path / "unknown").iterdir())) == 2


@pytest.mark.parametrize("flags", [["--smooth", 3], ["--max-unknown", 3], ["--changes", "--smooth", 0]])
def test_watch_refuses_flags_that_would_do_nothing(flags):
    done = fewclip("watch", "bundle", "clip.mkv", *flags)
    assert (done.returncode, flags[-2] in done.stderr) == (2, True)


@pytest.mark.slow
def test_watch_outlives_a_lost_stream_and_a_changed_bundle(bundle, shots):
    with (
        Camera(open_image(shots / "red" / "0.png")) as camera,
        watching(bundle, f"http://me:s3cret@{camera.address}/?pwd=s3cret", "--changes") as process,
    ):
        labels = (json.loads(line).get("label") for line in process.stdout)
        assert next(labels) == "red"
        camera.hang_up()
        assert process.stderr.readline().startswith(
            ("warning: the http stream ended", "warning: cannot read")
        )
        camera.image = open_image(shots / "blue" / "0.png")
        assert next(labels) is None  # the line with the error
        assert next(labels) == "blue"
        assert fewclip("rename", bundle, "blue", "navy").returncode == 0
        assert next(labels) == "navy"
        process.terminate()
        assert process.wait() == 0
        assert process.stderr.read() == f"the http stream is back\nreloaded {bundle}\n"


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "silent"), [(signal.SIGTERM, True), (signal.SIGINT, False)])
def test_watch_ends_cleanly_on_a_signal(bundle, kind, silent):
    with Camera(picture("red", 0)) as camera, watching(bundle, camera.url) as process:
        process.stdout.readline()
        if silent:
            camera.image = None
        process.send_signal(kind)
        rest = process.stdout.read()
        assert (process.wait(), process.stderr.read()) == (0, "")
        assert all("label" in json.loads(line) for line in rest.splitlines())
