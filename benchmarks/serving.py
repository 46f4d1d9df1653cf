"""`fewclip serve` under wrk: its time over `predict`, its rate against a folder, its memory, and kills."""

import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.datasets import encoder_folder, parser
from benchmarks.printing import cpu_description, print_table, print_targets
from fewclip.runtime import Classifier
from fewclip.runtime.images.image import open_image
from tests.serve.servers import serving
from tests.serve.test_server import teach_until_killed

TINY = Path(__file__).parents[1] / "tests" / "released" / "v1" / "encoder"
CLIENTS, REQUESTS, KILLS = 8, 20_000, 20
_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open([[%s]], "rb"):read("*a")
inside = 0
function setup(thread) worker = thread end
function response(_, headers) inside = inside + (headers["server-timing"] or "=0"):match("=(.*)") end
function done(summary, latency)
  local e = summary.errors
  local errors = e.connect + e.read + e.write + e.status + e.timeout
  local outside = latency.mean / 1000 - worker:get("inside") / summary.requests
  print("result", summary.requests, summary.duration, latency:percentile(50), outside, errors)
end
"""


def write_bundle(encoder, path):
    """Ten classes of 16. Speed depends on the number of examples and not on what they show."""
    classifier, rng = Classifier(encoder, templates=["{}"]), np.random.default_rng(0)
    width = classifier.encoder.encode_features(np.zeros((8, 8, 3), np.uint8)).shape[1]
    features = rng.normal(size=(10, 1, width)) + rng.normal(size=(10, 16, width))
    labels = [f"class {index}" for index in range(10) for _ in range(16)]
    classifier.fit_embeddings(features.reshape(-1, width), labels).save(path, slim=True)
    return path


def wrk(client, photo, connections, seconds):
    """The requests that were answered, their rate, their median ms, and their mean ms outside `predict`."""
    (script := photo.with_suffix(".lua")).write_text(_SCRIPT % photo)
    flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s", "-s", script]
    printed = subprocess.check_output(["wrk", *flags, f"{client.base_url}/predict"], text=True)
    requests, microseconds, median, outside, errors = map(float, re.search("result(.*)", printed)[1].split())
    if errors:
        sys.exit(f"some requests failed:\n{printed}")
    client.post("/predict", content=photo.read_bytes())  # it waits behind those that wrk left
    return int(requests), 1e6 * requests / microseconds, median / 1000, outside


def predict_ms(classifier, content, seconds):
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        classifier.predict(content)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def folder_rate(classifier, photo, count):
    start = time.perf_counter()
    classifier.predict([photo] * count)
    return count / (time.perf_counter() - start)


def latency(bundle, photo, rounds, name):
    """The server and the API take turns, so that both meet the same machine."""
    classifier, content = Classifier.load(bundle), photo.read_bytes()
    classifier.predict(content)
    with serving(bundle) as (_, client):
        turns = [(predict_ms(classifier, content, 1), *wrk(client, photo, 1, 1)[2:]) for _ in range(rounds)]
    own, http, outside = np.transpose(turns)
    error = np.std(http - own, ddof=1) / np.sqrt(rounds)
    print(f"{name}: {np.median(own):.1f} ms in Python, and {np.median(http):.1f} ms over HTTP\n")
    return [
        (f"{name}: ms over `predict` (standard error {error:.1f})", np.mean(http - own), "at most", 3),
        (f"{name}: ms of a request outside its own `predict`", np.median(outside), "at most", 3),
    ]


def rate(bundle, photo, rounds, seconds):
    classifier = Classifier.load(bundle)
    long_run = 16 * psutil.cpu_count()  # from which a folder gives each image a core
    with serving(bundle) as (_, client):
        count = max(long_run, round(seconds * folder_rate(classifier, photo, long_run)))
        wrk(client, photo, CLIENTS, seconds)  # as that was for the folder, this is to settle on a session
        turns = [
            (folder_rate(classifier, photo, count), wrk(client, photo, CLIENTS, seconds)[1])
            for _ in range(rounds)
        ]
    print_table(["A folder, images/s", f"{CLIENTS} clients"], turns)
    return [("Share of the folder's rate", np.median([http / own for own, http in turns]), "at least", 0.9)]


def memory(bundle, photo):
    """With the tiny encoder, beside which a small leak shows."""
    done, rows = 0, []
    with serving(bundle) as (process, client):
        while done < REQUESTS:
            done += wrk(client, photo, CLIENTS, 10)[0]
            rows.append([f"{done:,}", psutil.Process(process.pid).memory_info().rss / 1e6])
    print_table(["Requests", "Resident MB"], rows[:: max(1, len(rows) // 5)] + rows[-1:])
    return [(f"Growth over {REQUESTS:,} requests, MB", max(mb for _, mb in rows) - rows[0][1], "at most", 10)]


def kills(bundle):
    acknowledged, rng = set(), random.Random(0)
    for number in range(KILLS):
        acknowledged.update(teach_until_killed(bundle, number, rng))
    lost = acknowledged - {example.id for example in Classifier.load(bundle).examples}
    return [(f"Of {len(acknowledged)} acknowledged examples, lost in {KILLS} kills", len(lost), "at most", 0)]


def teaching(encoder, photo):
    """The peak of a server that has answered, and is then taught a class that needs the text tower."""
    bundle = photo.with_name("whole")
    Classifier(encoder, ["cat", "dog"]).save(bundle)
    with serving(bundle) as (process, client):
        client.post("/examples?label=red fox", content=photo.read_bytes()).raise_for_status()
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    shutil.rmtree(bundle)
    return [("Peak of a server that learns a new class, MB", int(peak) * 1024 / 1e6, "at most", 400)]


def main():
    options, parts = parser(__doc__), ["latency", "rate", "memory", "kills", "teaching"]
    options.add_argument("--encoder", type=Path, help="another encoder than the default in int8")
    options.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options.add_argument("--rounds", type=int, default=3, help="turns of each rate")
    options.add_argument("--seconds", type=int, default=10, help="the length of each turn")
    arguments = options.parse_args()
    print(f"{cpu_description()}; a JPEG of 640 x 480\n")
    with tempfile.TemporaryDirectory() as name:
        photo, targets = Path(name, "photo.jpg"), []
        open_image(min((arguments.data / "photos").iterdir())).resize((640, 480)).save(photo, quality=90)
        if {"latency", "rate"} & {*arguments.parts}:
            bundle = write_bundle(arguments.encoder or encoder_folder(), Path(name, "bundle"))
        if "latency" in arguments.parts:
            targets += latency(bundle, photo, 8 * arguments.rounds, "The encoder")
            targets += latency(
                write_bundle(TINY, Path(name, "quick")), photo, 3 * arguments.rounds, "A tiny one"
            )
        if "rate" in arguments.parts:
            targets += rate(bundle, photo, arguments.rounds, arguments.seconds)
        if "memory" in arguments.parts:
            targets += memory(write_bundle(TINY, Path(name, "tiny")), photo)
        if "kills" in arguments.parts:
            targets += kills(write_bundle(TINY, Path(name, "killed")))
        if "teaching" in arguments.parts:
            targets += teaching(arguments.encoder or encoder_folder(), photo)
    print_targets(targets)


if __name__ == "__main__":
    main()
