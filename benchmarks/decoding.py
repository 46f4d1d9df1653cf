"""With a small tower, where the time goes from a JPEG to its answer, and what decoding it smaller costs."""

import tempfile
import threading
import time
import warnings
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.datasets import load_sets, parser
from benchmarks.printing import cpu_description, print_table, print_targets
from benchmarks.towers import median_seconds, taught
from fewclip.base.threads import ordered_map
from fewclip.runtime import FewclipWarning
from fewclip.runtime.datasets.folders import find_images, labelled_images
from fewclip.runtime.encoder.preprocess import size_needed, to_pixels
from fewclip.runtime.images.image import open_image
from fewclip.runtime.live_bundle import LiveBundle
from fewclip.serve.settings import WatchSettings
from fewclip.serve.watch import Watch
from tests.videos import write_video

LARGE, TILE = (4000, 3000), (500, 375)
SIZES = ((640, 480), (1920, 1080), LARGE)
QUALITY = 90


def write_mosaic(path, photos, size):
    """Photos side by side at about their own size, so that the file has detail down to its pixels."""
    mosaic = Image.new("RGB", size)
    for x in range(0, size[0], TILE[0]):
        for y in range(0, size[1], TILE[1]):
            mosaic.paste(next(photos), (x, y))
    mosaic.save(path, quality=QUALITY)
    return path


def in_full(classifier, path):
    """The pixels that the checkpoint's own preprocessing gives."""
    with Image.open(path) as image:
        return to_pixels(image, classifier.encoder.towers.manifest.image)


def folder_in_full(classifier, paths):
    """As `predict` runs a folder, with one image on each core, but decoding every pixel."""
    towers = classifier.encoder.towers
    with towers.image.session.use(long_run=True):
        read = ordered_map(lambda p: towers.image.run(in_full(classifier, p)[None]), paths, towers.threads, 4)
        return classifier.predict_embeddings(np.concatenate(list(read)))


def steps(classifier, path, rounds):
    """Milliseconds for one file: decoding, resizing, the tower, the head, and the whole of `predict`."""
    towers = classifier.encoder.towers
    rules = towers.manifest.image
    decode = partial(open_image, path, None, size_needed(rules, [None]))
    resize = partial(to_pixels, decode(), rules)
    run = partial(towers.image.run, resize()[None])
    calls = (
        decode,
        resize,
        run,
        partial(classifier.predict_embeddings, run()),
        partial(classifier.predict, path),
    )
    return [1000 * seconds for seconds in median_seconds(dict(enumerate(calls)), rounds).values()]


def watched(classifier, photos, scratch, size):
    """Milliseconds from one of `watch`'s records to the next, in an H.264 clip that pans across a photo."""
    scene = np.asarray(next(photos).resize(size))
    frames = [Image.fromarray(np.roll(scene, 4 * number, axis=1)) for number in range(40)]
    write_video(clip := scratch / f"{size[0]}.mp4", frames, "libx264", "yuv420p")
    classifier.save(bundle := scratch / f"bundle{size[0]}", slim=True)
    records = Watch(LiveBundle(bundle), str(clip), WatchSettings(), print).records(threading.Event())
    return 1000 * np.median(np.diff([time.perf_counter() for _ in records]))


def report_time(classifier, data, scratch, files):
    photos = cycle([open_image(path).resize(TILE) for path in find_images(data / "photos")])
    samples = {size: write_mosaic(scratch / f"{size[0]}.jpg", photos, size) for size in SIZES}
    print(f"{cpu_description()}; {classifier.encoder.towers.threads} threads\n")
    print_table(
        ["JPEG", "MB", "Decoding, ms", "Resizing", "Tower", "Head", "All of predict"],
        [[f"{w} x {h}", p.stat().st_size / 1e6, *steps(classifier, p, 20)] for (w, h), p in samples.items()],
    )
    print_table(
        ["Video", "watch, ms"], [[size, watched(classifier, photos, scratch, size)] for size in SIZES[:2]]
    )
    distinct = [write_mosaic(scratch / f"large{index}.jpg", photos, LARGE) for index in range(4)]
    paths = [distinct[index % len(distinct)] for index in range(files)]
    ways = {"fewclip": classifier.predict, "in full": partial(folder_in_full, classifier)}
    seconds = median_seconds({name: partial(way, paths) for name, way in ways.items()}, 3)
    print_table([f"{files} JPEGs of 12 megapixels", "Images/s"], [[n, files / s] for n, s in seconds.items()])
    encode = classifier.encoder.encode_image
    exact = classifier.encoder.towers.image.run(np.stack([in_full(classifier, path) for path in distinct]))
    cosines = (encode(distinct) * exact[:, : classifier.encoder.dim]).sum(axis=1)
    print(f"Cosine of a mosaic's vector to that of its full decode: {cosines.min():.4f} at worst\n")
    return [
        ("The folder's speed against a full decode", seconds["in full"] / seconds["fewclip"], "at least", 2.5)
    ]


def report_accuracy(encoder, sets, data, scratch, count):
    """Test photos are enlarged to 12 megapixels, and given a sensor's noise."""
    noise = np.random.default_rng(0).normal(0, 4, (*LARGE[::-1], 3)).round().astype(np.int16)
    path, rows = scratch / "enlarged.jpg", []
    for labelled in sets:
        classifier, (paths, labels) = (
            taught(encoder, labelled),
            labelled_images(data / labelled.name / "test"),
        )
        chosen, features = np.linspace(0, len(paths) - 1, min(count, len(paths))).astype(int), []
        for index in chosen:
            enlarged = np.asarray(open_image(paths[index]).resize(LARGE, Image.Resampling.BILINEAR)) + noise
            Image.fromarray(enlarged.clip(0, 255).astype(np.uint8)).save(path, quality=QUALITY)
            whole = encoder.towers.image.run(in_full(classifier, path)[None])
            features.append([whole[0], encoder.encode_features(path)[0]])
        ways = np.swapaxes(features, 0, 1)
        full, small = (np.array([p.label for p in classifier.predict_embeddings(way)]) for way in ways)
        right = [int((answers == np.array(labels)[chosen]).sum()) for answers in (full, small)]
        cosine = ways[..., : encoder.dim].prod(axis=0).sum(axis=1).mean()
        rows.append([labelled.name, len(chosen), *right, int((full != small).sum()), f"{cosine:.4f}"])
    print_table(
        ["Set", "Photos", "Right in full", "Right by fewclip", "Answers changed", "Mean cosine"], rows
    )
    return [("Right answers lost", sum(row[2] - row[3] for row in rows), "at most", 0)]


def main():
    options = parser(__doc__)
    options.add_argument("--encoder", default="resnet18-int8")
    options.add_argument("--only", choices=["accuracy", "time"])
    options.add_argument("--files", type=int, default=40, help="in the timed folder")
    options.add_argument("--images", type=int, default=50, help="of each set, for accuracy")
    arguments = options.parse_args()
    warnings.simplefilter("ignore", FewclipWarning)
    (encoder, sets), checks = load_sets(arguments.data, arguments.sets, arguments.encoder), []
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "accuracy":
            checks += report_time(taught(encoder, sets[0]), arguments.data, Path(scratch), arguments.files)
        if arguments.only != "time":
            checks += report_accuracy(encoder, sets, arguments.data, Path(scratch), arguments.images)
    print_targets(checks)


if __name__ == "__main__":
    main()
