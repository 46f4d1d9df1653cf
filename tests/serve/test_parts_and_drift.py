"""`watch --parts` from end to end, and the alarms for drift."""

import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image

from fewclip.runtime import Classifier, Example, open_image
from fewclip.serve.drift import Drift
from fewclip.serve.watch import Outlet
from tests.belts import belt_frames, drawn_part
from tests.cli.running import ok, run
from tests.serve.servers import client_of, free_port, running, until
from tests.serve.watchers import Ears, records_of, watch_of
from tests.videos import Camera, write_video

COLOURS = ["navy", "darkred", "darkred", "navy", "darkred"]


@pytest.fixture
def sorter(tiny, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        photos = [drawn_part(seed, colour) for seed in range(10, 16) for colour in COLOURS[:2]]
        Classifier(tiny).fit(photos, COLOURS[:2] * 6).save(tmp_path / "sorter")
    return tmp_path / "sorter"


@pytest.fixture(scope="module")
def frames():
    parts = [drawn_part(seed, colour) for seed, colour in enumerate(COLOURS)]
    return [image for image, *_ in belt_frames(parts, [0.1, 0.05, 0.2, 0.1, 0.1], [0.5, 0, 1, 0.2])]


def test_each_part_gets_one_line_and_the_bare_belt_none(sorter, frames, tmp_path):
    clip = write_video(tmp_path / "belt.mkv", frames)
    done = ok("watch", sorter, clip, "--parts", "--pass", "navy", "--keep", tmp_path / "kept")
    lines = done.json_lines()
    assert ([(line["part"], line["label"]) for line in lines], done.err) == (list(enumerate(COLOURS, 1)), "")
    for line in lines:
        assert (line["verdict"] == "fail") == ("drawn" in line) == (line["label"] == "darkred")
    assert np.array_equal(Image.open(lines[1]["saved"]), frames[lines[1]["frame"]])
    assert "cannot wait" in run("watch", sorter, clip, "--triggered", "--modbus", 5020).err


def test_a_frame_wider_than_the_examples_is_cut_to_their_shape_around_the_part(sorter, tmp_path):
    parts = [drawn_part(seed, colour) for seed, colour in enumerate(COLOURS)]
    wide = [image for image, *_ in belt_frames(parts, [0.1] * 5, [0] * 5, size=192)]
    flags = ["--parts", "--pass", "navy", "--keep", tmp_path / "kept"]
    lines = ok("watch", sorter, write_video(tmp_path / "belt.mkv", wide), *flags).json_lines()
    assert [(line["label"], line["window"][1:]) for line in lines] == [(c, [0, 0.5, 1]) for c in COLOURS]
    kept, taught = (np.asarray(image, int) for image in (Image.open(lines[1]["saved"]), parts[1]))
    assert np.abs(kept - taught).mean() < 8


@pytest.mark.parametrize("at_the_start", [True, False])
def test_a_covered_lens_gives_one_error_and_the_parts_go_on(sorter, frames, at_the_start, tmp_path):
    covered = [Image.new("RGB", frames[0].size)] * 20
    clip = write_video(tmp_path / "belt.mkv", [*frames[: 0 if at_the_start else 2], *covered, *frames])
    error, *lines = ok("watch", sorter, clip, "--parts").json_lines()
    assert ("is blank" in error["error"], "part" in error) == (True, False)
    assert [line["label"] for line in lines] == COLOURS


@pytest.mark.slow
def test_a_live_belts_numbers_run_on_after_a_restart(sorter):
    bare = Image.new("RGB", drawn_part(0).size, drawn_part(0).getpixel((0, 0)))
    with Camera(bare) as camera:
        for number, colour in enumerate(COLOURS[:2], 1):
            camera.image, stop = bare, threading.Event()
            put_down = Outlet()
            put_down.on_available = lambda _, colour=colour: setattr(camera, "image", drawn_part(0, colour))
            records = records_of(sorter, camera.url, stop=stop, outlet=put_down, parts=True)
            line = next(records)
            stop.set()
            assert (line["part"], line["label"], list(records)) == (number, colour, [])


def test_a_trigger_that_nothing_answers_gets_an_error_with_its_id(sorter, tmp_path):
    (folder := tmp_path / "in").mkdir()
    drawn_part(0).save(folder / "before.png")
    watch = watch_of(sorter, folder, triggered=True, timeout=0.3, passing=["navy"])
    watch.ask("A-1")
    with closing(watch.records(threading.Event())) as records:
        lines = {line["id"] == "A-1": line for line in islice(records, 2)}
    assert (lines[False]["verdict"], lines[True]["verdict"]) == ("pass", "fail")
    assert "within 0.3 s" in lines[True]["error"]


@pytest.mark.slow
@pytest.mark.parametrize(("delay", "passed_over"), [(None, 1), (0, 0)])
def test_the_frame_on_its_way_answers_a_trigger_only_if_the_delay_is_given(sorter, delay, passed_over):
    """The camera sends a frame only when it is let. The first after the trigger was taken before it."""
    turns = threading.Semaphore(10**6)
    with Camera(drawn_part(0)) as camera:
        take, stop = camera.take, threading.Event()
        camera.take = lambda: (take(), turns.acquire(timeout=60))[0]
        watch = watch_of(sorter, camera.url, triggered=True, delay=delay, timeout=60)
        watch.outlets.append(ears := Ears())
        with ThreadPoolExecutor(1) as pool, closing(watch.records(stop)) as records:
            line = pool.submit(next, records)
            until(lambda: ears.available)
            turns = threading.Semaphore(0)
            time.sleep(1)
            on_its_way = camera.sent
            watch.ask("A-1")
            for _ in range(1 + passed_over):
                turns.release()
                time.sleep(0.5)
            assert line.result()["frame"] == on_its_way + passed_over
        turns.release(10**6)


@pytest.mark.slow
def test_watch_tells_prometheus_of_each_sources_answers_and_drift(bundle, shots):
    red, port = open_image(shots / "red" / "0.png"), free_port()
    with (
        Camera(red) as lit,
        Camera(red.point(lambda value: value // 4)) as dark,
        running("watch", bundle, f"a={lit.url}", f"b={dark.url}", "--changes", "--metrics", port) as watch,
        client_of(f"http://127.0.0.1:{port}") as client,
    ):
        assert watch.stderr.readline().startswith("warning: drift: ")
        listening = [c.laddr for c in psutil.Process(watch.pid).net_connections() if c.status == "LISTEN"]
        assert listening == [("127.0.0.1", port)]
        for expected in (
            'fewclip_drift{cause="dark",source="b"} 1.0',
            'fewclip_drift{cause="dark",source="a"} 0.0',
            'fewclip_answers_total{answer="red",source="a"',
            'fewclip_available{source="a"} 1.0',
        ):
            until(lambda expected=expected: expected in client.get("/metrics").text)
        lit.refusing = True
        lit.hang_up()
        until(lambda: 'fewclip_available{source="a"} 0.0' in client.get("/metrics").text)
        done = run("watch", bundle, dark.url, "--metrics", port)
        assert (done.status, "cannot serve metrics" in done.err) == (1, True)
        watch.terminate()
        assert watch.wait() == 0


def drift_of(reject=0.05, known=True):
    exposures = np.random.default_rng(0).normal((0.5, 0.1), (0.02, 0.008), (8, 2))
    examples = [Example("", "", "", None, *(exposure if known else ())) for exposure in exposures]
    (drift := Drift()).follow(
        SimpleNamespace(
            version="1", examples=examples, settings={"reject": reject, "range": None, "crop": (0, 0, 1, 1)}
        )
    )
    return drift


def told(drift, count, exposure=(0.5, 0.1), unknown=0.05):
    """What is said over so many frames, by frame."""
    rng, said = np.random.default_rng(1), {}
    for number in range(count):
        drift.see(exposure * rng.normal(1, (0.04, 0.08)))
        drift.hear({"unknown": rng.random() < unknown})
        said[number] = drift.news()
    return {number: message for number, message in said.items() if message}


def test_a_steady_stream_raises_no_alarm():
    assert told(drift_of(), 10_000, unknown=0.1) == {}


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("dark", {"exposure": (0.25, 0.1)}),
        ("bright", {"exposure": (0.8, 0.1)}),
        ("blurred", {"exposure": (0.5, 0.04)}),
        ("grainy", {"exposure": (0.5, 0.5)}),
        ("rejects", {"unknown": 0.8}),
    ],
)
def test_each_cause_is_told_once_within_50_frames_and_so_is_its_end(cause, change):
    assert told(drift := drift_of(), 100) == {}
    (frame,) = told(drift, 300, **change)
    assert (frame < 50, drift.causes) == (True, {cause})
    assert list(told(drift, 100).values()) == ["the drift has ended"]


def test_examples_of_an_early_release_allow_any_light():
    assert told(drift_of(known=False), 100, (0.1, 0.9)) == {}
