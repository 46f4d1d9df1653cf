"""How well an inspector finds defects, for each tower, on the sets in `inspection/`.

The first 16 training photos are taught as 16 groups of 1, 4 of 4 and one of 16. Rates are from all 24.
"""

import warnings

import numpy as np
import xxhash
from PIL import Image

from benchmarks.datasets import cached, encoder_folder, parser
from benchmarks.inspection_scenes import FAULTS, board, disturbed
from benchmarks.printing import print_table, print_targets
from fewclip.runtime import Encoder, FewclipWarning, Inspector
from fewclip.runtime.datasets.folders import find_images, labelled_images
from fewclip.runtime.images.image import open_image
from fewclip.runtime.inspector.evaluation import auroc

SHOTS, REJECT, NAMED = (1, 4, 16), 0.1, 3
TARGETS = {"dinov2-int8": (90, 95.5, 97.5), "resnet18-int8": (83, 91, 94), "siglip-int8": (82, 88, 91)}


def caching_encoder(name):
    """An encoder whose patch graph runs once for each input, however often it is taught."""
    encoder = Encoder(encoder_folder(name))
    tower, manifest = encoder.towers.patches, encoder.towers.manifest
    graph, run = (
        [manifest.files[file] for file in ("patches.onnx", *manifest.graphs["patches.onnx"])],
        tower.run,
    )

    def run_once(pixels):
        key, outputs = (graph, pixels.shape, xxhash.xxh3_128_hexdigest(pixels)), []

        def output(place):
            outputs[:] = outputs or run(pixels)
            return outputs[place].astype(np.float16)

        return tuple(
            cached((*key, place), lambda place=place: output(place)).astype(np.float32) for place in (0, 1)
        )

    tower.run = run_once
    return encoder


class Parts:
    """One set, with its test photos read once."""

    def __init__(self, encoder, train, test, labels, masks=None):
        self.encoder, self.train, self.test, self.labels, self.masks = encoder, train, test, labels, masks
        self.good, self.views = np.array(labels) == "good", self.read(test)

    @classmethod
    def in_folder(cls, encoder, folder):
        train = list(find_images(folder / "train" / "good"))
        return cls(encoder, train, *labelled_images(folder / "test"), folder / "masks")

    @classmethod
    def boards(cls, encoder):
        labels = ["good"] * 20 + [*FAULTS] * 5
        test = [board([1, i], None if label == "good" else label) for i, label in enumerate(labels)]
        return cls(encoder, [board([0, i]) for i in range(16)], test, labels)

    def read(self, images):
        reader = Inspector(self.encoder).fitted.reader
        return [reader.views(reader.open(image).pixels) for image in images]

    def fit(self, start=0, count=None):
        return Inspector(self.encoder, REJECT).fit(self.train[start:][:count])

    def inspect(self, inspector, views=None):
        return [inspector.fitted.judge(seen) for seen in views or self.views]

    def auroc(self, results):
        scores = np.array([result.score for result in results])
        return 100 * auroc(scores[self.good], scores[~self.good])

    def mean_auroc(self, shots):
        return np.mean([self.auroc(self.inspect(self.fit(start, shots))) for start in range(0, 16, shots)])


def failing(results, among=slice(None)):
    return 100 * np.array([result.verdict == "fail" for result in results])[among].mean()


def peak_is_on(mask_file, heatmap):
    """Whether the peak's patch, or one beside it, holds a part of the defect."""
    mask = np.asarray(Image.open(mask_file).convert("L")) > 127
    peak, cell = np.unravel_index(heatmap.argmax(), heatmap.shape), np.divide(mask.shape, heatmap.shape)
    (top, left), (bottom, right) = (
        np.round(np.maximum(np.add(peak, step), 0) * cell).astype(int) for step in (-1, 2)
    )
    return mask[top:bottom, left:right].any()


def peaks_on_defects(parts, results):
    if not (parts.masks and parts.masks.is_dir()):
        return np.nan
    files = [parts.masks / path.parent.name / f"{path.stem}.png" for path in parts.test]
    return 100 * np.mean([peak_is_on(files[i], results[i].heatmap) for i in np.flatnonzero(~parts.good)])


def named_rightly(parts, inspector):
    """Of the other defective parts that fail, once a few of each kind have been taught."""
    names = sorted(set(parts.labels) - {"good"})
    if len(names) < 2:
        return np.nan
    taught = [i for name in names for i in np.flatnonzero(np.array(parts.labels) == name)[:NAMED]]
    inspector.add([parts.test[i] for i in taught], [parts.labels[i] for i in taught])
    rest = np.setdiff1d(np.flatnonzero(~parts.good), taught)
    results = zip(rest, parts.inspect(inspector, [parts.views[i] for i in rest]), strict=True)
    return 100 * np.mean([result.defect == parts.labels[i] for i, result in results if result.defect])


def measure(parts):
    inspector = parts.fit()
    results = parts.inspect(inspector)
    moved = [disturbed(open_image(parts.test[i]), i) for i in np.flatnonzero(parts.good)[:20]]
    return [
        *map(parts.mean_auroc, SHOTS),
        failing(results, ~parts.good),
        failing(results, parts.good),
        failing(parts.inspect(inspector, parts.read(moved))),
        peaks_on_defects(parts, results),
        named_rightly(parts, inspector),
    ]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--towers", nargs="+", default=list(TARGETS), help="folders in build/")
    given = arguments.parse_args()
    warnings.simplefilter("ignore", FewclipWarning)
    folders = [f for f in sorted((given.data / "inspection").iterdir()) if f.name in (given.sets or [f.name])]
    header = [
        "AUROC at 1",
        "4",
        "16",
        "Caught",
        "False rejects",
        "Moved and relit",
        "Peak on defect",
        "Named",
    ]
    targets = []
    for name in given.towers:
        encoder = caching_encoder(name)
        rows = {folder.name: measure(Parts.in_folder(encoder, folder)) for folder in folders}
        mean = rows["mean"] = np.nanmean(list(rows.values()), axis=0).tolist()
        rows["drawn boards"] = measure(Parts.boards(encoder))
        print_table([name, *header], [[key, *map(float, row)] for key, row in rows.items()])
        for shots, value, bound in zip(SHOTS, mean, TARGETS.get(name, ()), strict=False):
            targets.append((f"{name}: AUROC at {shots}", value, "at least", bound))
        if name == "dinov2-int8":
            targets += [
                (f"{name}: caught", mean[3], "at least", 92),
                (f"{name}: false rejects", mean[4], "at most", 13),
                (f"{name}: peak on the defect", mean[6], "at least", 90),
            ]
    print_targets(targets)


if __name__ == "__main__":
    main()
