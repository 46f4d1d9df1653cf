"""A slim bundle's size and memory, the command's start-up, and a folder against the bare tower."""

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
from fewclip.runtime.encoder import towers_of
from fewclip.runtime.inputs.images import open_image
from fewclip.runtime.towers import preprocess

CLASSES, SHOTS = 10, 16
BARE_RUNS = 20
TINY = Path(__file__).parents[1] / "tests" / "released" / "v1" / "encoder"
FLAT = 1.05  # of the peak: paths and the allocator's slack may grow, pixels and answers may not


def write_bundle(encoder, path):
    """Size and speed depend on the number of examples and not on what they show, so they are seeded."""
    classifier = Classifier(encoder, templates=["{}"])
    rng, dim = np.random.default_rng(0), classifier.encoder.dim
    vectors = rng.normal(size=(CLASSES, 1, dim)) + rng.normal(size=(CLASSES, SHOTS, dim))
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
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
    pixels = preprocess.to_pixels(open_image(photo), towers_of(encoder).manifest.image)[None]
    seconds = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        towers_of(encoder).image.run(pixels)
        seconds.append(time.perf_counter() - start)
    return seconds[1:]


def main():
    options = parser(__doc__)
    options.add_argument("--encoder", type=Path, help="another encoder than the default in int8")
    options.add_argument("--runs", type=int, default=5, help="turns of each timed job")
    options.add_argument("--files", type=int, default=100, help="JPEGs in the timed folder")
    options.add_argument("--long", type=int, nargs=2, default=[300, 3000], help="JPEGs in the long folders")
    options.add_argument(
        "--long-encoder", type=Path, default=TINY, help="for the long folders; the tests' tiny one is quick"
    )
    arguments = options.parse_args()

    # A child's peak memory starts at its parent's, so this process never opens a model.
    with tempfile.TemporaryDirectory() as name, own_process() as helper:
        scratch = Path(name)
        bundle, long_bundle = scratch / "bundle", scratch / "long-bundle"
        helper.submit(write_bundle, arguments.encoder or encoder_folder(), bundle).result()
        helper.submit(write_bundle, arguments.long_encoder, long_bundle).result()
        size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file()) / 1e6
        photo = write_jpegs(scratch / "timed", arguments.data, arguments.files)[0]

        starts, folders, bare = [], [], []
        for _ in range(arguments.runs):
            starts.append(predict(bundle, photo))
            folders.append(predict(bundle, photo.parent))
            bare += helper.submit(bare_tower, bundle, photo, BARE_RUNS).result()

        peaks = []
        for count in arguments.long:
            write_jpegs(scratch / f"long-{count}", arguments.data, count)
            peaks.append(predict(long_bundle, scratch / f"long-{count}")[1])

    (start, start_peak), inference = np.median(starts, axis=0), np.median(bare)
    folder_seconds, folder_peak = np.median(folders, axis=0)
    each = (folder_seconds - (start - inference)) / arguments.files
    print(f"{cpu_description()}; a slim bundle of {CLASSES} classes of {SHOTS}; JPEGs of 640 x 480\n")
    print_table(
        ["Run", "ms an image", "Peak memory, MB"],
        [
            ["The bare tower, batch 1", 1000 * inference, ""],
            ["`fewclip predict` on one photo, from process start", 1000 * start, start_peak],
            [f"`fewclip predict` on {arguments.files} files, less start-up", 1000 * each, folder_peak],
            *(
                [f"{count} files, {'tiny' if arguments.long_encoder == TINY else 'given'} encoder", "", peak]
                for count, peak in zip(arguments.long, peaks, strict=True)
            ),
        ],
    )
    print_targets(
        [
            ("Slim bundle on disk, MB", size, "at most", 110),
            ("Its peak memory, MB", max(start_peak, folder_peak), "at most", 350),
            ("Process start beyond one inference, s", start - inference, "at most", 1),
            ("A folder's time an image over the bare tower's", each / inference, "at most", 1),
            ("Peak memory of the longer folder over the shorter's", peaks[1] / peaks[0], "at most", FLAT),
        ]
    )


if __name__ == "__main__":
    main()
