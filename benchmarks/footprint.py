"""Slim bundles' size and memory, the command's start-up, and a folder of JPEGs."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.datasets import encoder_folder, parser
from benchmarks.printing import cpu_description, print_table, print_targets
from benchmarks.rivals import own_process
from benchmarks.speed import megabytes, write_jpegs
from fewclip.runtime import Classifier
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.images.image import open_image

CLASSES, SHOTS = 10, 16
BARE_RUNS, SMALL = 10, "resnet18-int8"
TINY = Path(__file__).parents[1] / "tests" / "released" / "v1" / "encoder"
FLAT = 1.05  # of the peak: paths and the allocator's slack may grow, pixels and answers may not


def write_bundle(encoder, path):
    """Size and speed depend on the number of examples and not on what they show, so they are seeded."""
    classifier = Classifier(encoder, templates=["{}"])
    rng, dim = np.random.default_rng(0), classifier.encoder.towers.width
    vectors = rng.normal(size=(CLASSES, 1, dim)) + rng.normal(size=(CLASSES, SHOTS, dim))
    labels = [f"class {index}" for index in range(CLASSES) for _ in range(SHOTS)]
    classifier.fit_embeddings(vectors.reshape(-1, dim), labels).save(path, slim=True)


def predict(bundle, path):
    """The seconds and peak megabytes of one `fewclip predict`."""
    command = [sys.executable, "-m", "fewclip.cli", "predict", bundle, path, "--json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"fewclip predict failed on {path}")
    return time.perf_counter() - start, megabytes(usage)


def bare_tower(bundle, photo, runs):
    """The seconds of each of `runs` inferences on ready pixels, in an open session."""
    encoder = Classifier.load(bundle).encoder
    pixels = preprocess.to_pixels(open_image(photo), encoder.towers.manifest.image)[None]
    seconds = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        encoder.towers.image.run(pixels)
        seconds.append(time.perf_counter() - start)
    return seconds[1:]


def measure(encoder, bundle, photo, arguments, helper):
    """A slim bundle's megabytes on disk and in memory, and its seconds: inference, start-up and a file."""
    helper.submit(write_bundle, encoder, bundle).result()
    predict(bundle, photo)  # so that its files are in the cache
    starts, folders, bare = [], [], []
    for _ in range(arguments.runs):
        starts.append(predict(bundle, photo))
        folders.append(predict(bundle, photo.parent))
        bare += helper.submit(bare_tower, bundle, photo, BARE_RUNS).result()
    (start, start_peak), inference = np.median(starts, axis=0), np.median(bare)
    folder_seconds, folder_peak = np.median(folders, axis=0)
    size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file()) / 1e6
    each = (folder_seconds - (start - inference)) / arguments.files
    return size, max(start_peak, folder_peak), inference, start - inference, each


def main():
    options = parser(__doc__)
    options.add_argument("--runs", type=int, default=5, help="turns of each timed job")
    options.add_argument("--files", type=int, default=100, help="JPEGs in the timed folder")
    options.add_argument("--long", type=int, nargs=2, default=[300, 3000], help="JPEGs in the long folders")
    arguments = options.parse_args()

    # A child's peak memory starts at its parent's, so this process never opens a model.
    with tempfile.TemporaryDirectory() as name, own_process() as helper:
        scratch = Path(name)
        photo = write_jpegs(scratch / "timed", arguments.data, arguments.files)[0]
        default, small = (
            measure(encoder_folder(kind), scratch / kind, photo, arguments, helper)
            for kind in ("int8", SMALL)
        )
        helper.submit(write_bundle, TINY, scratch / "tiny").result()
        peaks = []
        for count in arguments.long:
            write_jpegs(scratch / f"long-{count}", arguments.data, count)
            peaks.append(predict(scratch / "tiny", scratch / f"long-{count}")[1])

    print(f"{cpu_description()}; slim bundles of {CLASSES} classes of {SHOTS}; JPEGs of 640 x 480\n")
    print_table(
        ["Tower", "Disk, MB", "Peak memory, MB", "One inference, ms", "Start-up, ms", "In a folder, ms"],
        [
            [name, *row[:2], *(1000 * x for x in row[2:])]
            for name, row in (("Default", default), ("ResNet-18", small))
        ],
    )
    print_targets(
        [
            ("The default tower on disk, MB", default[0], "at most", 110),
            ("Its peak memory, MB", default[1], "at most", 350),
            ("Its start-up beyond one inference, s", default[3], "at most", 0.5),
            ("Its time an image in a folder, over the bare tower's", default[4] / default[2], "at most", 1),
            ("ResNet-18 on disk, MB", small[0], "at most", 15),
            ("Its peak memory, MB", small[1], "at most", 120),
            ("Its start-up beyond one inference, s", small[3], "at most", 0.5),
            ("Peak memory of the longer folder over the shorter's", peaks[1] / peaks[0], "at most", FLAT),
        ]
    )


if __name__ == "__main__":
    main()
