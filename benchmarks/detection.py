"""The detector's F1 and counts from a few frames, its times and its size, beside a trained rival."""

import copy
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.datasets import BUILD, encoder_folder, parser
from benchmarks.detection_scenes import scene
from benchmarks.inspection_budget import megabytes
from benchmarks.printing import cpu_description, print_table, print_targets
from fewclip.runtime import Detector, Encoder, FewclipWarning, labelled_frames

SHOTS = (1, 4, 16)
TARGETS = {1: (94, 62), 4: (98, 84), 16: (99, 94)}  # on chess: F1 for any class, and for the right one
#: The arguments of `scene` but for the seed, the numbers of taught frames, and the number of test frames.
DRAWN = {
    "pills, 70 a frame": (("pills", 70, 20, (640, 480)), (1, 4), 6),
    "nuts, washers and bolts, 35": (("parts", 35, 20, (640, 480)), (1, 4), 8),
    "overlapping cells, 24": (("cells", 24, 48, (640, 480)), (1, 4), 12),
    "pills, 300 in 1600 x 1200": (("pills", 300, 16, (1600, 1200)), (1,), 2),
}


def camera(folder):
    """Pairs of a frame and its boxes."""
    return [(frame.path, [(box.label, box.box) for box in frame.boxes]) for frame in labelled_frames(folder)]


def fitted(encoder, frames, **settings):
    return Detector(encoder, **settings).fit(*zip(*frames, strict=True))


def unboxed(frames, share):
    rng = np.random.default_rng(0)
    return [(image, [box for box in boxes if rng.random() >= share]) for image, boxes in frames]


def cases(data, only):
    """A name, the taught frames and the test frames."""
    chess, parking = (
        [camera(data / "cameras" / name / part) for part in ("train", "test")]
        for name in ("chess", "parking")
    )
    if not only or "chess" in only:
        yield from (("chess", chess[0][:count], chess[1]) for count in SHOTS)
    if not only or "unboxed" in only:
        yield "chess, 30% unboxed", unboxed(chess[0][:4], 0.3), chess[1]
    if not only or "parking" in only:
        yield "parking spaces, other days", *parking
    for name, ((kind, *rest), shots, tests) in DRAWN.items() if not only or "drawn" in only else ():
        frames = [scene(kind, 100 + seed, *rest) for seed in range(max(shots) + tests)]
        yield from ((name, frames[:count], frames[-tests:]) for count in shots)


def accuracy(encoder, data, only):
    rows, targets = [], []
    for name, taught, test in cases(data, only):
        detector = fitted(encoder, taught)
        report = detector.evaluate(*zip(*test, strict=True))
        figures = [100 * x for x in (report.f1_any_class, report.f1, report.average_precision)]
        error = 100 * report.count_error * report.frames / report.boxes
        rows.append([name, len(taught), detector.size, *figures, error])
        for what, value, bound in zip(
            ("any class", "class"), figures, TARGETS.get(len(taught), ()), strict=False
        ):
            targets += [(f"F1 by {what}, from {len(taught)}", value, "at least", bound)] * (name == "chess")
    print_table(["Set", "Frames", "Size", "F1, any class", "F1", "AP", "Count error, %"], rows)
    print_targets(targets)


def seconds(work, *arguments, rest=0):
    """BLAS's threads spin for a while after teaching, so the next run may `rest` first."""
    time.sleep(rest)
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def after_200(tower, encoder, frames):
    """Fitted on first use. The 16 frames come again and again, each time moved by some pixels."""
    folder = BUILD / "detectors" / f"{tower}-200"
    if not folder.exists():
        moved = []
        for number in range(200):
            (path, boxes), step = frames[number % len(frames)], number // len(frames)
            image = Image.open(path).rotate(0, translate=(step, 0))
            moved.append((image, [(label, (x + step / image.width, *rest)) for label, (x, *rest) in boxes]))
        fitted(encoder, moved).save(folder)
    return folder


def budget(tower, encoder, data):
    taught, test = (camera(data / "cameras" / "chess" / part) for part in ("train", "test"))
    small = fitted(encoder, taught)
    large = Detector.load(folder := after_200(tower, encoder, taught), encoder)
    fit = np.median([seconds(fitted, encoder, taught, rest=0.2) for _ in range(3)])
    adds = [
        np.median([seconds(copy.copy(d).add, *frame, rest=0.2) for frame in test[:5]]) for d in (small, large)
    ]

    times = []
    for path, _ in test:
        pixels = small.fitted.read(path)[1][None]
        works = (encoder.towers.patches.run, pixels), (small.predict, path), (large.predict, path)
        works += ((small.fitted.read, path),)
        times.append([seconds(*work) for work in works])
    tower_alone, *answers, reading = np.median(times, axis=0)
    with tempfile.TemporaryDirectory() as place:
        small.save(Path(place) / "bundle")
        sizes = megabytes(Path(place)), megabytes(folder)
    rows = zip((16, 200), sizes, 1000 * np.array(adds), 1000 * np.array(answers), strict=True)
    print(f"The tower alone, on pixels that are ready for it, takes {1000 * tower_alone:.1f} ms\n")
    print_table(["Frames", "MB", "ms to add one", "ms for a frame"], rows)
    print_targets(
        [
            ("Seconds to teach 16 frames", fit, "at most", 5),
            ("Seconds to add one", adds[0], "at most", 0.5),
            ("A frame's time over the bare tower's", answers[0] / tower_alone, "at most", 1.25),
            (
                "The same, with the tower's reading of the file",
                answers[0] / (tower_alone + reading),
                "at most",
                1.25,
            ),
            ("MB after 200 frames", sizes[1], "at most", 40),
            ("A frame's time after 200, over that after 16", answers[1] / answers[0], "at most", 1.05),
        ]
    )


def rival(data, core_seconds):
    from benchmarks.detection_rival import scores

    taught, test = (camera(data / "cameras" / "chess" / part) for part in ("train", "test"))
    rows = [[count, *figures] for count, figures in scores(taught, test, SHOTS, core_seconds)]
    print(f"The rival on chess, trained for {core_seconds} core-seconds each time\n")
    print_table(["Frames", "Steps", "F1, any class", "F1"], rows)


def picture(encoder, file):
    """Two answers, each of a detector that was taught two other frames."""
    sheet, size = Image.new("RGB", (1612, 600), "white"), (800, 600)
    kit = {"nut": 6, "washer": 6, "bolt": 3}
    for left, kind, count, radius, expect in ((0, "pills", 150, 20, None), (812, "parts", 14, 38, kit)):
        taught = [scene(kind, seed, min(50, 2 * count), radius, size) for seed in (1, 2)]
        frame, _ = scene(kind, 3, count, radius, size)
        sheet.paste(fitted(encoder, taught, expect=expect).predict(frame).draw(frame), (left, 0))
    sheet.quantize(96, Image.Quantize.FASTOCTREE).save(file, optimize=True)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--tower", default="resnet18-int8")
    arguments.add_argument("--parts", nargs="+", default=["accuracy", "budget", "rival"])
    arguments.add_argument("--threads", type=int)
    arguments.add_argument("--rival-seconds", type=int, default=40)
    arguments.add_argument("--picture", type=Path, help="also draw the one in the docs")
    given = arguments.parse_args()
    warnings.simplefilter("ignore", FewclipWarning)
    encoder = Encoder(encoder_folder(given.tower), "cpu", given.threads)
    print(f"{cpu_description()}; {given.tower}\n")
    if given.picture:
        picture(encoder, given.picture)
    if "accuracy" in given.parts:
        accuracy(encoder, given.data, given.sets)
    if "budget" in given.parts:
        budget(given.tower, encoder, given.data)
    if "rival" in given.parts:
        rival(given.data, given.rival_seconds)


if __name__ == "__main__":
    main()
