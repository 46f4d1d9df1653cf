"""How well an inspector finds defects, for each tower, on `inspection/`, screws, weaves and drawn parts.

The first 16 training photos are taught as 16 groups of 1, 4 of 4 and one of 16. Rates are from all 24.
"""

import time
import warnings

import numpy as np
import xxhash
from PIL import Image

from benchmarks.datasets import cached, encoder_folder, parser
from benchmarks.inspection_scenes import BOTTLE_FAULTS, FAULTS, board, bottle, disturbed
from benchmarks.printing import print_table, print_targets
from fewclip.runtime import Encoder, FewclipWarning, Inspector
from fewclip.runtime.datasets.folders import find_images, labelled_images
from fewclip.runtime.images.image import open_image
from fewclip.runtime.inspector.report import auroc

SHOTS, REJECT, NAMED = (1, 4, 16), 0.1, 3
FIXED = ("bottle", "kolektor", "tile", "transistor")
SPOILT = ("kolektor",)  # also taught with a defective photo among the good
TARGETS = {"dinov2-int8": (92, 96, 98), "resnet18-int8": (83, 91, 94), "siglip-int8": (82, 88, 91)}
COLUMNS = [
    "Caught",
    "False rejects",
    "Moved and relit",
    "Peak on defect",
    "Taught: AUROC gained",
    "False rejects",
    "Named",
]


def caching_encoder(name, threads):
    """An encoder whose patch graph runs once for each input, however often it is taught."""
    encoder = Encoder(encoder_folder(name), threads=threads)
    tower, manifest = encoder.towers.patches, encoder.towers.manifest
    graph = [manifest.files[file] for file in ("patches.onnx", *manifest.graphs["patches.onnx"])]

    def run_once(pixels, run=tower.run):
        key = graph, pixels.shape, xxhash.xxh3_128_hexdigest(pixels)
        return cached(key, lambda: run(pixels)[0].astype(np.float16)).astype(np.float32), None

    tower.run = run_once
    return encoder


class Parts:
    """One set's good photos, and its test photos with their labels."""

    def __init__(self, encoder, train, test, labels, masks=None):
        self.encoder, self.train, self.test, self.masks = encoder, train, test, masks
        self.labels = np.array(labels)
        self.good = self.labels == "good"
        self._read = {}  # the test photos' frames and views, for the latest framing

    @classmethod
    def named(cls, encoder, name, data):
        if name in ("boards", "juice"):
            draw, faults = (board, FAULTS) if name == "boards" else (bottle, BOTTLE_FAULTS)
            labels = ["good"] * 20 + [*faults] * 5
            test = [draw([1, i], None if label == "good" else label) for i, label in enumerate(labels)]
            return cls(encoder, [draw([0, i]) for i in range(24)], test, labels)
        if name == "weaves":
            test, labels = labelled_images(data / "textile" / "test")
            train = list(find_images(data / "textile" / "train" / "flawless fabric"))
            return cls(encoder, train, test, ["good" if "flawless" in label else label for label in labels])
        folder = data / ("cameras" if name == "screw" else "inspection") / name
        train = list(find_images(folder / "train" / "good"))
        return cls(encoder, train, *labelled_images(folder / "test"), folder / "masks")

    def fit(self, start=0, count=None):
        return Inspector(self.encoder, REJECT).fit(self.train[start:][:count])

    def results(self, inspector):
        """Its answers for the test photos, which are read once for all that frame them alike."""
        reader = inspector.fitted.reader
        if (key := (reader.framing.template, *reader.framing.shapes)) not in self._read:
            self._read = {key: [(frame, reader.views(frame)) for frame in map(reader.open, self.test)]}
        return [inspector.fitted.judge(frame, views) for frame, views in self._read[key]]

    def auroc(self, results, among=slice(None)):
        scores, good = np.array([result.score for result in results])[among], self.good[among]
        return 100 * auroc(scores[good], scores[~good])

    def mean_auroc(self, shots):
        return np.mean([self.auroc(self.results(self.fit(start, shots))) for start in range(0, 16, shots)])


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


def after_teaching(parts, inspector, before):
    """Once a few of each defect are taught: the rest's AUROC gained, false rejects and right names."""
    names = sorted(set(parts.labels) - {"good"})
    taught = [i for name in names for i in np.flatnonzero(parts.labels == name)[:NAMED]]
    inspector.add([parts.test[i] for i in taught], parts.labels[taught].tolist())
    after, rest = parts.results(inspector), np.setdiff1d(np.arange(len(parts.test)), taught)
    named = [
        after[i].defect == parts.labels[i] for i in rest if not parts.good[i] and after[i].verdict == "fail"
    ]
    return (
        parts.auroc(after, rest) - parts.auroc(before, rest),
        failing(after, parts.good),
        100 * np.mean(named),
    )


def caught_beside_a_defect(parts, results):
    """Of the other defects, before and after the first defective photo joins the good ones."""
    first, *others = np.flatnonzero(~parts.good)
    spoilt = Inspector(parts.encoder, REJECT).fit([*parts.train, parts.test[first]])
    return failing(results, others), failing(parts.results(spoilt), others)


def measure(name, parts, shots):
    inspector = parts.fit()
    results = parts.results(inspector)
    moved = [disturbed(open_image(parts.test[i]), i) for i in np.flatnonzero(parts.good)[:20]]
    if name == "weaves":
        print(f"shifted weaves caught: {failing(results, np.char.count(parts.labels, 'shifted') > 0):.0f}%")
    if name in SPOILT:
        caught = caught_beside_a_defect(parts, results)
        print(f"{name}: {caught[0]:.0f}% caught, and {caught[1]:.0f}% with a defective photo among the good")
    if template := inspector.fitted.framing.template:
        frames, began = [inspector.fitted.reader.decode(path) for path in parts.test[:20]], time.thread_time()
        found = [template.find(frame) for frame in frames]
        print(
            f"{name}: {1000 * (time.thread_time() - began) / len(found):.1f} ms of one core to find the pose"
        )
    return [
        *map(parts.mean_auroc, shots),
        parts.auroc(results),
        failing(results, ~parts.good),
        failing(results, parts.good),
        failing(inspector.predict(moved)),
        peaks_on_defects(parts, results),
        *after_teaching(parts, inspector, results),
    ]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--towers", nargs="+", default=list(TARGETS), help="folders in build/")
    arguments.add_argument("--shots", nargs="*", type=int, default=SHOTS, help="the groups' sizes, if any")
    arguments.add_argument("--threads", type=int)
    given, targets = arguments.parse_args(), []
    warnings.simplefilter("ignore", FewclipWarning)
    for tower in given.towers:
        encoder, names = (
            caching_encoder(tower, given.threads),
            given.sets or [*FIXED, "screw", "weaves", "boards", "juice"],
        )
        rows = {}
        for name in names:
            rows[name] = measure(name, Parts.named(encoder, name, given.data), given.shots)
            print(tower, name, *(f"{figure:.1f}" for figure in rows[name]), flush=True)
        if set(FIXED) <= set(rows) and tuple(given.shots) == SHOTS:
            mean = rows["the four fixed sets"] = np.nanmean([rows[name] for name in FIXED], axis=0)
            bounds = zip(SHOTS, mean, TARGETS.get(tower, ()), strict=False)
            targets += [
                (f"{tower}: AUROC at {shots}", value, "at least", bound) for shots, value, bound in bounds
            ]
            targets += [(f"{tower}: caught", mean[4], "at least", 92)] * (tower == "dinov2-int8")
        if "screw" in rows:
            targets.append((f"{tower}: screws' AUROC", rows["screw"][-8], "at least", 96))
        if "boards" in rows:
            targets.append((f"{tower}: boards, moved and relit", rows["boards"][-5], "at most", 12))
        header = [tower, *(f"AUROC at {shots}" for shots in (*given.shots, 24)), *COLUMNS]
        print_table(header, [[name, *map(float, row)] for name, row in rows.items()])
    print_targets(targets)


if __name__ == "__main__":
    main()
