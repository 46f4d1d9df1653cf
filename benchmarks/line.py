"""`fewclip watch` on a line: a belt of screws, a trigger, an idle camera, drift, kills and a long run."""

import json
import multiprocessing
import os
import random
import socket
import struct
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import contextmanager
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from PIL import ImageFilter

from benchmarks.datasets import encoder_folder, parser
from benchmarks.printing import cpu_description, print_table, print_targets
from fewclip import cli
from fewclip.runtime import Classifier, Inspector, open_image
from fewclip.runtime.views.exposure import light_and_sharpness
from fewclip.serve.drift import Drift
from tests.belts import belt_frames
from tests.conftest import COLOURS, picture
from tests.serve.brokers import Mosquitto, Subscriber
from tests.serve.servers import encoded, free_port, running, until
from tests.videos import Camera, noisy

# A small model lets a small leak show, and makes many starts quick.
TINY = Path(__file__).parents[1] / "tests" / "released" / "v2" / "encoder"
SIDE, VGA = 640, (640, 480)


def screws(data, part):
    return [
        open_image(path).resize((SIDE, SIDE)) for path in sorted((data / "cameras/screw" / part).glob("*/*"))
    ]


def colours_bundle(encoder, scratch):
    classifier = Classifier(encoder, reject=0.1)
    for colour in COLOURS:
        classifier.add([picture(colour, [*COLOURS[colour], seed]) for seed in range(8)], colour)
    classifier.save(scratch / "bundle", slim=True)
    return scratch / "bundle"


def belt(options, scratch):
    """Each screw has its own speed, from 3 to 15% of the frame in a frame, and a gap of up to a frame."""
    inspector, photos = (
        Inspector(encoder_folder("resnet18-int8")).fit(screws(options.data, "train")),
        screws(options.data, "test"),
    )
    inspector.save(scratch / "bundle")
    rng = np.random.default_rng(0)
    order = np.resize(rng.permutation(len(photos)), options.parts)
    verdicts = {index: inspector.predict(photos[index]).verdict for index in set(order)}
    frames = belt_frames(
        [photos[i] for i in order],
        *rng.uniform((0.03, 0), (0.15, 1), (options.parts, 2)).T,
        size=options.width,
    )
    nearest = []
    with (scratch / "belt.mjpeg").open("wb") as video:
        for frame, index, _ in frames:
            frame.save(video, "JPEG", quality=90)
            nearest.append(index)
    start = time.perf_counter()
    with running("watch", scratch / "bundle", scratch / "belt.mjpeg", "--parts", stderr=None) as watch:
        lines = list(map(json.loads, watch.stdout))
    seconds, found = time.perf_counter() - start, {nearest[line["frame"]]: line["verdict"] for line in lines}
    agreeing = sum(found.get(place) == verdicts[index] for place, index in enumerate(order))
    print(f"{len(nearest):,} frames; photos: {Counter(map(verdicts.get, order))}; {Counter(found.values())}")
    return [
        ("Lines", len(lines), "at most", options.parts),
        ("Parts with a line", len(found), "at least", options.parts),
        ("Parts with their photo's verdict, %", 100 * agreeing / options.parts, "at least", 95),
        ("Frames a second, start-up included", len(nearest) / seconds, "at least", 30),
    ]


def looping_camera(frames, rate):
    """It sends frames that were encoded beforehand, so that it takes little of the CPU. `taken` has when."""
    camera, following = Camera(None, pause=1 / rate), cycle(frames)
    camera.taken = []
    camera.take = lambda: camera.taken.append(time.perf_counter()) or next(following)
    return camera


def still_frames(count, size=VGA):
    rng, scene = np.random.default_rng(0), picture("red", 0, size)
    return [encoded(noisy(scene, rng, 3), "JPEG") for _ in range(count)]


def trigger(options, scratch):
    """The client polls each millisecond. The wait ends when the camera takes the frame that is judged.

    This camera has no lag, so `--delay 0` is true of it. Without that, one frame is passed over.
    """
    bundle, frames = colours_bundle(encoder_folder("resnet18-int8"), scratch), still_frames(200)
    model, pixels, port = Classifier.load(bundle), np.asarray(open_image(frames[0])), free_port()
    table, rows = [], []

    def ask(function, address, value):
        plc.sendall(struct.pack(">HHHBBHH", 1, 0, 6, 1, function, address, value))
        return plc.recv(256)[-1]

    for rate, flags in product((30, 200), (["--delay", "0"], [])):
        times = []
        with (
            looping_camera(frames, rate) as camera,
            running("watch", bundle, camera.url, "--modbus", port, "--frozen", 0, *flags) as watch,
        ):
            until(lambda: camera.sent > 30)
            with socket.create_connection(("127.0.0.1", port)) as plc:
                until(lambda: ask(1, 1, 1))
                for _ in range(options.triggers):
                    start = time.perf_counter()
                    model.predict(pixels)
                    alone = time.perf_counter() - start
                    time.sleep(random.uniform(0.05, 0.05 + 1 / 30))
                    start = time.perf_counter()
                    ask(5, 0, 0xFF00)
                    while not ask(1, 3, 1):
                        time.sleep(0.001)
                    total = time.perf_counter() - start
                    times.append(
                        (alone, total, camera.taken[json.loads(watch.stdout.readline())["frame"]] - start)
                    )
                    ask(5, 0, 0)
                    time.sleep(0.05)
        alone, total, waited = 1000 * np.transpose(times)
        case, own = " ".join([f"{rate} frames a second", *flags]), median(alone)
        over, rest = median(total) - own, median(total - waited) - own
        table.append([case, own, over, median(waited), rest, int((waited < 0).sum())])
        rows.append((f"Trigger to done over the model, {case}, ms", over, "at most", 10))
        rows.append(("The same, less the wait for the frame", rest, "at most", 10))
    header = [
        "Camera",
        "The model, ms",
        "Over it",
        "The wait for the frame",
        "The rest",
        "Frames from before",
    ]
    print_table(header, table)
    return rows


def idle(options, scratch):
    """A camera of 30 frames a second that sees one scene, against one whose every frame differs."""
    bundle, shares = colours_bundle(encoder_folder("int8"), scratch), []
    for frames in (still_frames(200), [encoded(picture("red", seed, VGA), "JPEG") for seed in range(200)]):
        with looping_camera(frames, 30) as camera, running("watch", bundle, camera.url) as watch:
            watch.stdout.readline(), watch.stdout.readline()
            (process := psutil.Process(watch.pid)).cpu_percent()
            time.sleep(5)
            shares.append(process.cpu_percent())
    print(f"An idle camera takes {shares[0]:.0f}% of a core, and a busy one {shares[1]:.0f}%")
    return [("CPU of an idle camera over a busy one's", shares[0] / shares[1], "at most", 0.1)]


def drift(options, scratch):
    """The frames are drawn from the 40 good screws that were not taught. Each has its real answer."""
    inspector = Inspector(encoder_folder("resnet18-int8")).fit(screws(options.data, "train"))
    good = [
        open_image(path).resize((SIDE, SIDE)) for path in (options.data / "cameras/screw/test/good").iterdir()
    ]
    rng, rows = random.Random(0), []

    def first_alarm(photos, count):
        seen = [(light_and_sharpness(photo), inspector.predict(photo).as_json()) for photo in photos]
        (watcher := Drift()).follow(inspector)
        for number, (exposure, answer) in enumerate(rng.choices(seen, k=count), 1):
            watcher.see(exposure), watcher.hear(answer)
            if watcher.causes:
                return number
        return count + 1

    rows.append(("Steady frames without an alarm", first_alarm(good, 10_000) - 1, "at least", 10_000))
    blurred = [photo.filter(ImageFilter.GaussianBlur(SIDE / 200)) for photo in good[:10]]
    covered = [photo.point(lambda value: value // 12) for photo in blurred]
    for lens, photos in (("blurred", blurred), ("covered", covered)):
        rows.append((f"Frames to an alarm behind a {lens} lens", first_alarm(photos, 1000), "at most", 50))
    return rows


def _run_into(pipe, arguments):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.dup2(pipe.fileno(), 1)
    cli.main(arguments)


@contextmanager
def forked(*arguments):
    """The command's process and its output. A fork saves the second that each start spends on imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fewclip.serve.mqtt", *(name for name in sys.modules if name[0] != "_")])
    reader, writer = context.Pipe(duplex=False)
    (process := context.Process(target=_run_into, args=(writer, list(map(str, arguments))))).start()
    writer.close()
    try:
        with reader, os.fdopen(os.dup(reader.fileno())) as output:
            yield process, output
    finally:
        process.kill()
        process.join()


def kills(options, scratch):
    """Each run is killed at a random moment after its first line, and each tenth loses its broker first."""
    bundle, rng, runs, written = colours_bundle(TINY, scratch), random.Random(0), [], []
    (folder := scratch / "in").mkdir()
    saving = [
        "persistence true",
        f"persistence_location {scratch}/",
        "autosave_on_changes true",
        "autosave_interval 1",
    ]

    def write(count):
        for _ in range(count):
            picture("red", len(written)).save(path := folder / f"{len(written)}.jpg")
            written.append(str(path))

    with (
        Mosquitto(scratch, settings=[*saving, "max_queued_messages 0"]) as broker,
        Subscriber(broker, "plc") as plc,
    ):
        plc.client.reconnect_delay_set(1, 1)
        command = (
            "watch",
            bundle,
            folder,
            "--mqtt",
            f"mqtt://{broker.address}/t",
            "--state",
            scratch / "state",
        )
        for number in range(options.kills):
            write(3)
            with forked(*command) as (watch, output):
                lines = [output.readline()]
                write(1)
                time.sleep(rng.uniform(0, 0.05))
                if number % 10 == 5:
                    broker.kill(), broker.start()
                watch.kill()
                runs.append([json.loads(line) for line in [*lines, *output]])
        write(1)
        with forked(*command) as (watch, output):
            runs.append([json.loads(output.readline())])
            while runs[-1][-1]["path"] != written[-1]:
                runs[-1].append(json.loads(output.readline()))
            until(lambda: any(written[-1].encode() in message.payload for message in plc.messages[-3:]))
    printed, heard = [line for run in runs for line in run], plc.json("t")
    repeats = {key for key, count in Counter(line["id"] for line in printed).items() if count > 1}
    print(f"{len(written)} photos; {len(printed)} lines printed, and {len(heard)} heard over MQTT")
    return [
        ("Photos without a line", len({*written} - {line["path"] for line in printed}), "at most", 0),
        ("Photos not heard over MQTT", len({*written} - {line["path"] for line in heard}), "at most", 0),
        (
            "Repeats of any but the photo in hand",
            len(repeats - {run[-1]["id"] for run in runs}),
            "at most",
            0,
        ),
        (
            "Repeats with another id",
            len({line["id"] for line in printed + heard}) - len(written),
            "at most",
            0,
        ),
    ]


def long_run(options, scratch):
    """Every tenth frame is new, a quarter are unknown and are kept, and the bundle changes ten times."""
    bundle, step, sizes = colours_bundle(TINY, scratch), options.frames // 10, []
    scenes = [encoded(picture(colour, 0, (160, 120)), "JPEG") for colour in (*COLOURS, (330, 330, 330))]
    with (scratch / "long.mjpeg").open(
        "wb"
    ) as video:  # more frames than a pipe holds lines, for the last reading
        video.writelines(scenes[number // 10 % 4] for number in range(options.frames + 1000))
    with Mosquitto(scratch) as broker:
        flags = ["--keep", scratch / "kept", "--keep-mb", 5, "--mqtt", f"mqtt://{broker.address}/t"]
        with running(
            "watch", bundle, scratch / "long.mjpeg", *flags, seconds=options.frames, stderr=subprocess.DEVNULL
        ) as watch:
            for number, _ in enumerate(islice(watch.stdout, options.frames), 1):
                if number % step == step // 2:
                    with Classifier.edit(bundle) as classifier:
                        classifier.rename(classifier.labels[0], f"class at {number}")
                if number % step == 0:
                    files = [*scratch.glob("kept/*/*"), *scratch.glob("state/*/*")]
                    disk = sum(path.stat().st_size for path in files if path.exists())
                    sizes.append((psutil.Process(watch.pid).memory_info().rss / 1e6, disk / 1e6))
    print(f"Memory and disk in MB, after each {step:,} frames: {np.round(sizes, 1).tolist()}")
    memory, disk = np.max(sizes, 0) - sizes[0]
    return [
        ("Frames that were measured", step * len(sizes), "at least", 10 * step),
        ("Growth of memory, MB", memory, "at most", 10),
        ("Growth of the disk, MB", disk, "at most", 5),
    ]


def main():
    measures = {measure.__name__: measure for measure in (belt, trigger, idle, drift, kills, long_run)}
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=measures, default=list(measures))
    defaults = {"parts": 200, "width": SIDE, "triggers": 60, "kills": 200, "frames": 100_000}
    for name, default in defaults.items():
        options.add_argument(f"--{name}", type=int, default=default)
    arguments, rows = options.parse_args(), []
    warnings.simplefilter("ignore")
    print(cpu_description())
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_STATE_HOME"] = f"{scratch}/state"
            rows += measures[name](arguments, Path(scratch))
    print_targets(rows)


if __name__ == "__main__":
    main()
