"""fewclip's image tower beside its rivals, on the same weights and threads, taking turns image by image."""

import resource
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib.metadata import version
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks import rivals
from benchmarks.datasets import encoder_folder, parser, set_folders
from benchmarks.printing import cpu_description, print_table, print_targets
from fewclip.runtime import Encoder
from fewclip.runtime.encoder import towers_of
from fewclip.runtime.engines import sessions
from fewclip.runtime.inputs.folders import find_images, labelled_images
from fewclip.runtime.inputs.images import open_image
from fewclip.runtime.towers.manifest import IMAGE_GRAPH, IMAGE_WEIGHTS

TORCH, INT8, FAST = "torch eager", "fewclip int8", "fewclip int8 --fast"
WARM_UP = 2
PAUSE = 0.1  # seconds for the last contender's threads to stop spinning


class Ours:
    def __init__(self, folder, threads):
        encoder = Encoder(folder, "cpu", threads)
        self.one, self.many = lambda pixels: encoder.encode_image(pixels)[0], encoder.encode_image
        self.size = sum(
            (towers_of(encoder).files / name).stat().st_size for name in (IMAGE_GRAPH, IMAGE_WEIGHTS)
        )


def _load(kind, *arguments):
    global contender
    contender = kind(*arguments)


def _timed(method, argument, clock):
    start = clock()
    result = getattr(contender, method)(argument)
    return clock() - start, result


def megabytes(usage):
    """The peak resident memory in a `resource` record."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def _footprint():
    return megabytes(resource.getrusage(resource.RUSAGE_SELF)), contender.size / 1e6


def write_jpegs(folder, data, count):
    """`count` files of 640 x 480, from the unlabelled photos."""
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{index:05}.jpg" for index in range(count)]
    photos = list(islice(find_images(data / "photos"), count))
    for path, photo in zip(paths, photos, strict=False):
        open_image(photo).resize((640, 480)).save(path, quality=90)
    for path, first in zip(paths[len(photos) :], cycle(paths[: len(photos)]), strict=False):
        path.hardlink_to(first)
    return paths


def take_turns(processes, method, inputs, clock):
    """Each contender's seconds and results on each input. Who goes first rotates."""
    names, seconds, results = list(processes), {}, {}
    for turn, argument in enumerate(inputs):
        for name in np.roll(names, turn).tolist():
            time.sleep(PAUSE)
            elapsed, result = processes[name].submit(_timed, method, argument, clock).result()
            seconds.setdefault(name, []).append(elapsed)
            results.setdefault(name, []).append(result)
    return seconds, results


def report(seconds, folder_seconds, files, footprints, vectors, sets):
    medians = {name: np.median(times) for name, times in seconds.items()}
    print_table(
        ["Image tower", "Median, ms", "95th percentile, ms", "Times torch", "Folder, images/s"]
        + ["Peak memory, MB", "Size, MB"],
        [
            [name, 1000 * medians[name], 1000 * np.percentile(seconds[name], 95)]
            + [f"{medians[TORCH] / medians[name]:.2f}", f"{files / np.median(folder_seconds[name]):.2f}"]
            + [round(amount) for amount in footprints[name]]
            for name in seconds
        ],
    )
    rows = []
    for name in list(seconds)[1:]:
        cosines = (np.array(vectors[name]) * vectors[TORCH]).sum(axis=1)
        parts = [cosines[np.array(sets) == one] for one in dict.fromkeys(sets)]
        rows.append([name, *(f"{part.mean():.4f} / {part.min():.4f}" for part in parts)])
    print_table(["Cosine to torch, mean / worst", *dict.fromkeys(sets)], rows)
    vnni, quickest = "with VNNI" in cpu_description(), min(rivals.RIVALS, key=medians.get)
    print_targets(
        [
            ("int8 against torch eager", medians[TORCH] / medians[INT8], "at least", 3 if vnni else 1.9),
            (
                f"int8 against the quickest rival, {quickest}",
                medians[quickest] / medians[INT8],
                "at least",
                1,
            ),
            ("--fast against torch eager", medians[TORCH] / medians[FAST], "at least", 3.7 if vnni else 2.6),
        ]
    )


def main():
    options = parser(__doc__)
    options.add_argument("--images", type=int, default=8, help="of each set, for latency and cosine")
    options.add_argument("--files", type=int, default=100, help="JPEGs in the folder")
    options.add_argument("--passes", type=int, default=1, help="over the folder")
    options.add_argument("--threads", type=int, default=sessions.allowed_cpus())
    options.add_argument("--cpu-time", action="store_true", help="on a busy machine, with --threads 1")
    arguments = options.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter

    rivals.build(arguments.data)
    kinds = {name: (rivals.Rival, name) for name in rivals.RIVALS}
    kinds |= {INT8: (Ours, encoder_folder()), FAST: (Ours, encoder_folder("fast"))}
    paths = {s.name: labelled_images(s / "test")[0] for s in set_folders(arguments.data, arguments.sets)}
    paths["photos"] = list(find_images(arguments.data / "photos"))
    sample = [(name, path) for name in paths for path in rivals.spread(paths[name], arguments.images)]
    pixels = [rivals.read_pixels(path) for _, path in sample]

    with ExitStack() as stack:
        jpegs = write_jpegs(
            Path(stack.enter_context(tempfile.TemporaryDirectory())), arguments.data, arguments.files
        )
        processes = {
            name: stack.enter_context(
                rivals.own_process(initializer=_load, initargs=(*kind, arguments.threads))
            )
            for name, kind in kinds.items()
        }
        take_turns(processes, "one", pixels[:WARM_UP], clock)
        seconds, vectors = take_turns(processes, "one", pixels, clock)
        folder_seconds, _ = take_turns(processes, "many", [jpegs] * arguments.passes, clock)
        footprints = {name: process.submit(_footprint).result() for name, process in processes.items()}

    packages = ("torch", "transformers", "onnxruntime", "openvino", "nncf", "fewclip")
    print(f"{cpu_description()}; {arguments.threads} threads{'; CPU time' * arguments.cpu_time}")
    print(", ".join(f"{package} {version(package)}" for package in packages))
    print(f"{len(pixels)} images at batch 1; a folder of {len(jpegs)} JPEGs of 640 x 480\n")
    report(seconds, folder_seconds, len(jpegs), footprints, vectors, [name for name, _ in sample])


if __name__ == "__main__":
    main()
