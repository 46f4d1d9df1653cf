"""A classifier on real cameras: a car park's bays, a camera trap's later photos, and a wide frame's edges.

python -m benchmarks.cameras [--towers resnet18 siglip] [--parts parking time frozen trap edges sets]
"""

import statistics
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import SEEDS, cached, encoder_folder, load_set, parser, set_folders
from benchmarks.printing import cpu_description, print_table
from fewclip.adapters.model import Model
from fewclip.export import freeze
from fewclip.runtime import Classifier, Encoder, labelled_images, open_image
from fewclip.runtime.datasets.folders import draw_shots
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.views.region_file import read_regions
from fewclip.runtime.views.tiles import working_shape

REJECT, ROUNDS = 0.05, 9
WIDE, OBJECT = (640, 360), 160  # a frame's size, and the side of what lies somewhere in it


def car_park(data, encoder):
    """Taught on one day, with the frames of four others."""
    lot = data / "cameras" / "parking"
    classifier = Classifier(encoder, regions=read_regions(lot / "train"), reject=REJECT).fit(lot / "train")
    return classifier, lot / "test"


def parking(data, encoder):
    classifier, test = car_park(data, encoder)
    report = classifier.evaluate(test)
    return {
        "Estimate, %": 100 * classifier.evaluate().accuracy,
        "Accuracy, %": 100 * report.accuracy,
        "Unknown, %": 100 * report.unknown_rate,
    }


def timing(data, encoder):
    """A frame's 40 bays against one bay as a photo of its own, in turns, from decoded pixels."""
    lot, test = car_park(data, encoder)
    frame, (bays, labels) = open_image(test / "000.jpg"), labelled_images(test)
    single, bay = Classifier(encoder).fit(bays[80:120], labels[80:120]), open_image(bays[0])
    times = {lot: [], single: []}
    for _ in range(ROUNDS):
        for classifier, image in ((lot, frame), (single, bay)):
            start = time.perf_counter()
            classifier.predict(image)
            times[classifier].append(1000 * (time.perf_counter() - start))
    many, one = (statistics.median(each[1:]) for each in times.values())
    return {"40 bays, ms": many, "One photo, ms": one, "In single photos": many / one}


def _agreement(classifier, paths):
    """The share of labels on which the frozen file, given raw frames, agrees with its bundle."""
    with tempfile.TemporaryDirectory() as folder:
        freeze(classifier, output=Path(folder, "frozen.onnx"))
        session = sessions.onnxruntime().InferenceSession(Path(folder, "frozen.onnx"))
    same = []
    for path, answer in zip(paths, classifier.predict(paths), strict=True):
        probabilities = session.run(None, {"pixels": np.asarray(open_image(path))[None]})[0]
        labels = np.take(classifier.labels, probabilities.argmax(axis=-1).ravel())
        same += list(labels == [part.label for part in answer.regions.values() or [answer]])
    return 100 * np.mean(same)


def frozen(data, encoder):
    lot, test = car_park(data, encoder)
    waste = Classifier(encoder).refit(data / "trashnet" / "train", shots=8)
    return {
        "Bays that agree, %": _agreement(lot, sorted(test.glob("*.jpg"))[::2]),
        "TrashNet photos that agree, %": _agreement(
            waste, labelled_images(data / "trashnet" / "test")[0][::3]
        ),
    }


def trap(data, encoder):
    classifier = Classifier(encoder, reject=REJECT).fit(data / "cameras" / "trap" / "train")
    report = classifier.evaluate(data / "cameras" / "trap" / "test")
    return {
        "Estimate, %": 100 * classifier.evaluate().accuracy,
        "Accuracy, %": 100 * report.accuracy,
        "Unknown, %": 100 * report.unknown_rate,
    }


def edges(data, encoder):
    """NEU's steel samples, each pasted anywhere on a wide frame, from 16 a class."""
    rng, backgrounds = (
        np.random.default_rng(0),
        sorted((data / "cameras" / "parking" / "train").glob("*.jpg")),
    )

    def pasted(path):
        frame = open_image(backgrounds[rng.integers(len(backgrounds))]).resize(WIDE)
        frame.paste(open_image(path).resize((OBJECT, OBJECT)), tuple(rng.integers(np.subtract(WIDE, OBJECT))))
        return frame

    (train, truths), (test, labels) = (labelled_images(data / "neu" / part) for part in ("train", "test"))
    drawn = draw_shots(truths, 16, 0)
    taught, asked = [pasted(train[i]) for i in drawn], [pasted(path) for path in test[::2]]

    def accuracy(change=Image.Image.copy, **settings):
        classifier = Classifier(encoder, **settings).fit(
            list(map(change, taught)), [truths[i] for i in drawn]
        )
        return 100 * classifier.evaluate(list(map(change, asked)), labels[::2]).accuracy

    def probed(size):
        """Only the patch graph takes any shape, so shapes are compared by a probe on its pooled patches."""
        grids = (encoder.towers.patches.run(np.asarray(f.resize(size))[None])[0][0] for f in taught + asked)
        rows = np.array([np.append(grid.mean(axis=(0, 1)), grid.std(axis=(0, 1))) for grid in grids])
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        probe.fit(rows[: len(taught)], [truths[i] for i in drawn])
        return 100 * probe.score(rows[len(taught) :], labels[::2])

    own_shape = working_shape(*WIDE, 224, encoder.towers.manifest.patches.multiple)
    return {
        "Centre crop, %": accuracy(centre_crop=True),
        "Padded, %": accuracy(lambda frame: ImageOps.pad(frame, (max(WIDE),) * 2, color="grey")),
        "Squashed, %": accuracy(),
        "Patches, squashed, %": probed((224, 224)),
        "Patches, at the frame's shape, %": probed(own_shape),
    }


def six_sets(data, encoder):
    """What seeing the whole frame costs on tidy photos: the mean over the sets and over 1, 4 and 16 shots."""
    centre, whole = [], []
    for folder in set_folders(data):
        own = load_set(encoder, folder)
        train, test = (
            cached(
                ("whole", encoder.towers.manifest.model, folder.name, part),
                partial(encoder.encode_features, labelled_images(folder / part)[0]),
            )
            for part in ("train", "test")
        )
        for found, each in ((centre, own), (whole, replace(own, train_features=train, test_features=test))):
            tasks = (each.task(shots, seed) for shots in (1, 4, 16) for seed in range(SEEDS))
            found += [each.accuracy(Model(task).scores(each.test_features)) for task in tasks]
    return {"Checkpoint's view, %": np.mean(centre), "Whole frame, %": np.mean(whole)}


PARTS = {"parking": parking, "time": timing, "frozen": frozen, "trap": trap, "edges": edges, "sets": six_sets}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--towers", nargs="+", default=["resnet18", "dinov2", "siglip"])
    arguments.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    arguments.add_argument("--threads", type=int)
    given = arguments.parse_args()
    print(cpu_description(), end="\n\n")
    encoders = {name: Encoder(encoder_folder(f"{name}-int8"), threads=given.threads) for name in given.towers}
    for part in given.parts:
        rows = {name: PARTS[part](given.data, encoder) for name, encoder in encoders.items()}
        print_table([part, *rows[given.towers[0]]], [[name, *row.values()] for name, row in rows.items()])


if __name__ == "__main__":
    main()
