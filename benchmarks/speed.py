"""fewclip's image towers beside their rivals, on the same weights and threads, taking turns at each image."""

import resource
import sys
import tempfile
import time
from concurrent.futures import wait
from contextlib import ExitStack
from importlib.metadata import version
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks import rivals
from benchmarks.datasets import TOWERS, encoder_folder, parser, set_folders
from benchmarks.printing import cpu_description, print_table, print_targets
from fewclip.runtime import Encoder
from fewclip.runtime.bundle.manifest import IMAGE_GRAPH
from fewclip.runtime.datasets.folders import find_images, labelled_images
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.images.image import open_image

INT8, FAST, NO_KERNELS = "fewclip int8", "fewclip int8 --fast", "fewclip int8 on onnxruntime"
DEFAULT = "siglip"
WARM_UP = 2
PAUSE = 0.05  # seconds for the last contender's threads to stop spinning
LEAST_GAIN = {"b32": 3, "dinov2": 2, "resnet18": 7}  # against the default tower
KERNELS_GAIN = {"siglip": (1.5, 1.9), "resnet18": (1.3, 1.5), "rn50": (1.3, 1.5)}  # without VNNI, and with


class Ours:
    def __init__(self, folder, device, threads):
        encoder = Encoder(folder, device, threads)
        self._towers, self.many = encoder.towers, encoder.encode_image
        self.size = self._towers.manifest.size_of(IMAGE_GRAPH)

    def one(self, pixels):
        return self._towers.image.run(pixels[None])[0, : self._towers.dim]


def _load(kind, *arguments):
    global contender
    contender = kind(*arguments)


def _timed(method, argument):
    start = time.perf_counter()
    result = getattr(contender, method)(argument)
    return time.perf_counter() - start, result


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


def take_turns(processes, method, inputs):
    """Each contender's seconds and results on each of its tower's inputs. Who goes first rotates."""
    keys, seconds, results = list(processes), {}, {}
    for turn in range(len(inputs[DEFAULT])):
        for key in keys[turn % len(keys) :] + keys[: turn % len(keys)]:
            time.sleep(PAUSE)
            elapsed, result = processes[key].submit(_timed, method, inputs[key[0]][turn]).result()
            seconds.setdefault(key, []).append(elapsed)
            results.setdefault(key, []).append(result)
    return seconds, results


def gain(seconds, key, over):
    """How many times as quick: the median over the turns, which cancels the machine's slow spells."""
    return np.median(np.divide(seconds[over], seconds[key]))


def worst_cosine(ours, exact, sets):
    """The mean on the worst set."""
    cosines = (np.array(ours) * exact).sum(axis=1)
    return min(cosines[np.array(sets) == one].mean() for one in set(sets))


def report(tower, seconds, rates, footprints, vectors, sets):
    """Print a tower's table, and return its targets."""
    keys, ours = [key for key in seconds if key[0] == tower], (tower, INT8)
    exact = vectors.get((tower, rivals.TORCH)) or vectors[tower, rivals.FP32]
    cosines = {key: worst_cosine(vectors[key], exact, sets) for key in keys}
    print_table(
        [tower, "Median, ms", "95th percentile", "Time over fewclip int8's", "Folder, images/s"]
        + ["Peak MB", "Size, MB", "Cosine to fp32"],
        [
            [key[1], *1000 * np.percentile(seconds[key], [50, 95]), f"{gain(seconds, ours, key):.2f}"]
            + [rates.get(key, ""), *map(round, footprints[key]), f"{cosines[key]:.4f}"]
            for key in keys
        ],
    )
    gains = {name: gain(seconds, ours, (tower, name)) for _, name in keys if name in rivals.RIVALS}
    quickest, vnni = min(gains, key=gains.get), "with VNNI" in cpu_description()
    least = {
        f"against the quickest rival, {quickest}": (gains[quickest], 1.15),
        "mean cosine on the worst set": (cosines[ours], 0.998 if tower == DEFAULT else 0.99),
    }
    if tower in LEAST_GAIN:
        least["against the default tower"] = gain(seconds, ours, (DEFAULT, INT8)), LEAST_GAIN[tower]
    if tower in KERNELS_GAIN:
        least["against onnxruntime"] = gain(seconds, ours, (tower, NO_KERNELS)), KERNELS_GAIN[tower][vnni]
    if tower == DEFAULT and rivals.TORCH in gains:
        least[f"against {rivals.TORCH}"] = gains[rivals.TORCH], 3 if vnni else 1.9
        if (tower, FAST) in keys:
            fast = gain(seconds, (tower, FAST), (tower, rivals.TORCH))
            least[f"--fast against {rivals.TORCH}"] = fast, 3.7 if vnni else 2.6
    return [(f"{tower} {what}", value, "at least", bound) for what, (value, bound) in least.items()]


def contenders(towers, names, data, fast):
    """By tower and name, what to make in a process. The default tower always runs, as the yardstick."""
    kinds = {(DEFAULT, INT8): (Ours, encoder_folder(), "cpu")}
    for tower in towers:
        rivals.build(tower, data, names)
        kinds |= {(tower, name): (rivals.Rival, tower, name) for name in names}
        for name, device in ((INT8, "cpu"), (NO_KERNELS, "onnxruntime")):
            kinds[tower, name] = Ours, encoder_folder(f"{tower}-int8"), device
    if fast and DEFAULT in towers:
        kinds[DEFAULT, FAST] = Ours, encoder_folder("fast"), "cpu"
    return kinds


def main():
    options = parser(__doc__)
    options.add_argument("--towers", nargs="+", choices=TOWERS, default=list(TOWERS))
    options.add_argument("--images", type=int, default=8, help="of each set, for latency and cosine")
    options.add_argument("--files", type=int, default=100, help="JPEGs in the folder; 0 leaves it out")
    options.add_argument("--no-fast", dest="fast", action="store_false", help="leave out the --fast export")
    options.add_argument(
        "--int8", action="store_true", help="only the int8 rivals, and one in fp32 for the cosines"
    )
    options.add_argument("--threads", type=int, default=sessions.allowed_cpus())
    arguments = options.parse_args()

    names = (rivals.FP32, rivals.INT8, rivals.NNCF) if arguments.int8 else rivals.RIVALS
    kinds, data = contenders(arguments.towers, names, arguments.data, arguments.fast), arguments.data
    paths = {s.name: labelled_images(s / "test")[0] for s in set_folders(data, arguments.sets)}
    paths["photos"] = list(find_images(data / "photos"))
    sets, sample = zip(
        *((name, path) for name in paths for path in rivals.spread(paths[name], arguments.images)),
        strict=True,
    )
    pixels = {
        tower: [rivals.read_pixels(tower, path) for path in sample] for tower in {DEFAULT, *arguments.towers}
    }

    with ExitStack() as stack:
        jpegs = write_jpegs(Path(stack.enter_context(tempfile.TemporaryDirectory())), data, arguments.files)
        processes = {
            key: stack.enter_context(
                rivals.own_process(initializer=_load, initargs=(*kind, arguments.threads))
            )
            for key, kind in kinds.items()
        }
        wait([process.submit(_footprint) for process in processes.values()])  # all load at once
        take_turns(processes, "one", {tower: images[:WARM_UP] for tower, images in pixels.items()})
        seconds, vectors = take_turns(processes, "one", pixels)
        passes, _ = take_turns(processes, "many", dict.fromkeys(pixels, [jpegs] if jpegs else []))
        footprints = {key: process.submit(_footprint).result() for key, process in processes.items()}

    packages = ("torch", "transformers", "onnxruntime", "openvino", "nncf", "fewclip")
    print(f"{cpu_description()}; {arguments.threads} threads")
    print(", ".join(f"{package} {version(package)}" for package in packages))
    print(f"{len(sample)} images at batch 1; a folder of {len(jpegs)} JPEGs of 640 x 480\n")
    rates = {key: len(jpegs) / spent for key, (spent,) in passes.items()}
    print_targets(
        [
            row
            for tower in arguments.towers
            for row in report(tower, seconds, rates, footprints, vectors, sets)
        ]
    )


if __name__ == "__main__":
    main()
