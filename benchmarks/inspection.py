"""How well an inspector finds defects, for each tower, on `inspection/`, screws, weaves and drawn parts.

The first 16 training photos are taught as 16 groups of 1, 4 of 4 and one of 16. Rates are from all 24,
at reject=0.1 and then at the default.
"""

import time
import warnings
from copy import copy
from dataclasses import replace

import numpy as np
import xxhash
from PIL import Image

from benchmarks.datasets import cached, encoder_folder, parser
from benchmarks.inspection_scenes import BOTTLE_FAULTS, FAULTS, board, bottle, disturbed, substream
from benchmarks.printing import print_table, print_targets
from fewclip.runtime import Encoder, FewclipWarning, Inspector
from fewclip.runtime.datasets.folders import find_images, labelled_images
from fewclip.runtime.images.image import open_image
from fewclip.runtime.inspector.report import auroc
from fewclip.runtime.inspector.settings import DEFAULT_REJECT

SHOTS, REJECT, NAMED, SLIPPED = (1, 4, 16), 0.1, 3, 8
FIXED = ("bottle", "kolektor", "tile", "transistor")
MEAN = "the four fixed sets"
MOVED = {"boards": 60}  # good parts that are moved and relit, where it is not 20
TARGETS = {"dinov2-int8": (92, 96, 98), "resnet18-int8": (83, 91, 94), "siglip-int8": (82, 88, 91)}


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


def failing(results, among=slice(None), threshold=None):
    return (
        100 * np.array([result.score > (threshold or result.threshold) for result in results])[among].mean()
    )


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
    return {
        "Taught: AUROC gained": parts.auroc(after, rest) - parts.auroc(before, rest),
        "Taught: false rejects": failing(after, parts.good),
        "Named": 100 * np.mean(named),
    }


def new_kinds_named(parts, inspector):
    """With only its first kind of defect taught, the share of the other failed defects that get that name."""
    first = parts.labels[~parts.good][0]
    if not len(others := np.flatnonzero(~parts.good & (parts.labels != first))):
        return np.nan
    inspector.add([parts.test[i] for i in np.flatnonzero(parts.labels == first)[:NAMED]], str(first))
    results = inspector.predict([parts.test[i] for i in others])
    return 100 * np.mean([bool(result.defect) for result in results if result.verdict == "fail"])


def caught_at_both_rates(inspector, results, among):
    """At the default rate, and at REJECT."""
    default = inspector.fitted.calibration.threshold(DEFAULT_REJECT)
    return np.array([failing(results, among, default), failing(results, among)])


def caught_beside_a_defect(parts, inspector, results):
    """Of the other defects, before and after a defective photo joins the good ones: the mean over several."""
    bad, caught = np.flatnonzero(~parts.good), []
    for slipped in bad[:: len(bad) // SLIPPED][:SLIPPED]:
        spoilt = Inspector(parts.encoder, REJECT).fit([*parts.train, parts.test[slipped]])
        fits = (inspector, results), (spoilt, parts.results(spoilt))
        caught.append([caught_at_both_rates(*fit, bad[bad != slipped]) for fit in fits])
    return np.mean(caught, axis=0)


def pose_times(parts, inspector):
    """In ms of one core, in turns: to find the pose in a decoded frame, and to inspect that frame."""
    state, times = inspector.fitted, []
    plain = Inspector.holding(replace(state, encoder=Encoder(parts.encoder.towers.files.parent, threads=1)))
    for frame in map(state.reader.decode, parts.test[:21]):
        for work in (state.framing.template.find, plain.predict):
            began = time.process_time()
            work(frame)
            times.append(1000 * (time.process_time() - began))
    return np.median(np.reshape(times, (-1, 2)), axis=0)


def measure(name, parts, shots):
    inspector = parts.fit()
    results, default = parts.results(inspector), inspector.fitted.calibration.threshold(DEFAULT_REJECT)
    good = np.resize(np.flatnonzero(parts.good)[:20], MOVED.get(name, 20))
    moved = inspector.predict([disturbed(open_image(parts.test[i]), [i, n]) for n, i in enumerate(good)])
    coarse = inspector.predict([substream(open_image(parts.test[i])) for i in good[:20]])
    if name == "weaves":
        shifted = np.char.count(parts.labels, "shifted") > 0
        print(f"shifted weaves: % caught at both rates {caught_at_both_rates(inspector, results, shifted)}")
    if name in FIXED:
        clean, spoilt = caught_beside_a_defect(parts, inspector, results).round(1)
        print(f"{name}: % caught at both rates {clean}, and {spoilt} with a defective photo among the good")
    if inspector.fitted.framing.template:
        print(
            "{}: the pose takes {:.1f} ms of an inspection's {:.1f}".format(
                name, *pose_times(parts, inspector)
            )
        )
    row = {f"AUROC at {n}": parts.mean_auroc(n) if name in FIXED else np.nan for n in shots}
    row["AUROC"] = parts.auroc(results)
    for title, threshold in (("", None), ("Default: ", default)):
        row[f"{title}caught"] = failing(results, ~parts.good, threshold)
        row[f"{title}false rejects"] = failing(results, parts.good, threshold)
        row[f"{title}moved and relit"] = failing(moved, threshold=threshold)
    row["Default: on a substream"] = failing(coarse, threshold=default)
    row["Peak on defect"] = peaks_on_defects(parts, results)
    row["New kinds named"] = new_kinds_named(parts, copy(inspector))
    return row | after_teaching(parts, inspector, results)


def targets_of(tower, rows):
    bounds = [
        *((MEAN, f"AUROC at {n}", "at least", least) for n, least in zip(SHOTS, TARGETS[tower], strict=True)),
        *[(MEAN, "caught", "at least", 92)] * (tower == "dinov2-int8"),
        ("screw", "AUROC", "at least", 96),
        ("screw", "Default: caught", "at least", 80),
        ("screw", "Default: false rejects", "at most", 10),
        ("boards", "Default: moved and relit", "at most", 12),
    ]
    return [
        (f"{tower}, {name}: {key}", rows[name][key], *bound)
        for name, key, *bound in bounds
        if key in rows.get(name, ())
    ]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--towers", nargs="+", default=list(TARGETS), help="folders in build/")
    arguments.add_argument("--shots", nargs="*", type=int, default=SHOTS, help="the groups' sizes, if any")
    arguments.add_argument("--threads", type=int)
    given, targets = arguments.parse_args(), []
    warnings.simplefilter("ignore", FewclipWarning)
    for tower in given.towers:
        encoder, rows = caching_encoder(tower, given.threads), {}
        for name in given.sets or [*FIXED, "screw", "weaves", "boards", "juice"]:
            rows[name] = row = measure(name, Parts.named(encoder, name, given.data), given.shots)
            print(tower, name, *(f"{figure:.1f}" for figure in row.values()), flush=True)
        if set(FIXED) <= set(rows):
            rows[MEAN] = {key: np.nanmean([rows[name][key] for name in FIXED]) for key in row}
        targets += targets_of(tower, rows) if tower in TARGETS else []
        print_table([tower, *row], [[name, *map(float, row.values())] for name, row in rows.items()])
    print_targets(targets)


if __name__ == "__main__":
    main()
