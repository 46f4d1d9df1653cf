"""Each tower in int8: its accuracy with `auto`, its time from pixels to answer, and its size."""

import time
import warnings

import numpy as np

from benchmarks.datasets import SEEDS, TOWERS, encoder_folder, load_sets, parser
from benchmarks.printing import cpu_description, print_table, print_targets
from fewclip.adapters.model import Model
from fewclip.runtime import Classifier, Encoder, FewclipWarning
from fewclip.runtime.bundle.manifest import IMAGE_GRAPH
from fewclip.runtime.datasets.folders import find_images
from fewclip.runtime.encoder.preprocess import to_pixels
from fewclip.runtime.images.image import open_image

SHOTS = (0, 1, 4, 16)
LEAST_ACCURACY = {"b32": 88, "dinov2": 91.5, "resnet18": 85}
LEAST_SPEED = {"b32": 3, "dinov2": 2, "resnet18": 7}


def accuracy(labelled, shots):
    """In %, as the mean of the shared draws. Without text or photos there is none."""
    if not shots and not labelled.text.any():
        return np.nan
    models = (Model(labelled.task(shots, seed)) for seed in range(SEEDS if shots else 1))
    return np.mean([labelled.accuracy(model.scores(labelled.test_features)) for model in models])


def taught(encoder, labelled):
    """A classifier that has seen 16 photos of each class."""
    drawn = labelled.draw(16, 0)
    labels = [labelled.labels[target] for target in labelled.train_targets[drawn]]
    return Classifier(encoder).fit_embeddings(labelled.train_features[drawn], labels)


def answering(encoder, photo):
    """A function that answers a photo at the tower's size. Its 10 classes of 16 examples are seeded."""
    rng, width = np.random.default_rng(0), encoder.towers.width
    rows = (rng.normal(size=(10, 1, width)) + rng.normal(size=(10, 16, width))).reshape(-1, width)
    classifier = Classifier(encoder, templates=["{}"]).fit_embeddings(
        rows, [f"class {i // 16}" for i in range(160)]
    )
    pixels = to_pixels(open_image(photo), encoder.towers.manifest.image)
    return lambda: classifier.predict(pixels)


def median_seconds(calls, rounds):
    """For each of the named calls. They take turns, after one round to warm up."""
    seconds = {name: [] for name in calls}
    for _ in range(1 + rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: np.median(times[1:]) for name, times in seconds.items()}


def megabytes(encoder):
    """Of the image tower's files, which are nearly all of a slim bundle."""
    towers = encoder.towers
    names = [IMAGE_GRAPH, *towers.manifest.graphs[IMAGE_GRAPH]]
    return sum((towers.files / name).stat().st_size for name in names) / 1e6


def report_accuracy(loaded):
    rows, checks = [], []
    for tower, (_, sets) in loaded.items():
        table = np.array([[accuracy(labelled, shots) for labelled in sets] for shots in SHOTS])
        rows.append([tower, *table.mean(axis=1), *table[-1]])
        if tower in LEAST_ACCURACY:
            checks.append((f"{tower} at 16 shots", table[-1].mean(), "at least", LEAST_ACCURACY[tower]))
    print(f"Accuracy in %, over {SEEDS} draws: the mean of the sets, and each at 16 shots\n")
    print_table(["Tower", *(f"{shots} shots" for shots in SHOTS), *(s.name for s in sets)], rows)
    return checks


def report_time(towers, photo, rounds):
    loaded = {tower: Encoder(encoder_folder(f"{tower}-int8")) for tower in towers}
    seconds = median_seconds({tower: answering(e, photo) for tower, e in loaded.items()}, rounds)
    first = next(iter(loaded))
    speeds = {tower: seconds[first] / seconds[tower] for tower in loaded}
    print(f"{cpu_description()}; {loaded[first].towers.threads} threads; the median of {rounds}\n")
    print_table(
        ["Tower", "Pixels to answer, ms", f"Speed against {first}", "Image tower, MB"],
        [[tower, 1000 * seconds[tower], speeds[tower], megabytes(e)] for tower, e in loaded.items()],
    )
    aimed = [tower for tower in loaded if tower in LEAST_SPEED and first == "siglip"]
    return [
        (f"{tower}'s speed against siglip", speeds[tower], "at least", LEAST_SPEED[tower]) for tower in aimed
    ]


def main():
    options = parser(__doc__)
    options.add_argument("--towers", nargs="+", choices=TOWERS, default=list(TOWERS))
    options.add_argument("--only", choices=["accuracy", "time"])
    options.add_argument("--rounds", type=int, default=40)
    arguments = options.parse_args()
    warnings.simplefilter("ignore", FewclipWarning)
    checks, data, towers = [], arguments.data, arguments.towers
    if arguments.only != "time":
        checks += report_accuracy(
            {tower: load_sets(data, arguments.sets, f"{tower}-int8") for tower in towers}
        )
    if arguments.only != "accuracy":
        checks += report_time(towers, next(iter(find_images(data / "photos"))), arguments.rounds)
    print_targets(checks)


if __name__ == "__main__":
    main()
