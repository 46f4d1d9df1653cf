"""Teach a classifier up to 16 photos a class, and compare the adapters on the photos that were held out."""

import argparse
import os
import shlex
import sys
import warnings
from collections import Counter
from pathlib import Path

from fewclip.cli import terminal
from fewclip.runtime import Classifier, Encoder, FewclipError
from fewclip.runtime.datasets.folders import draw_shots, labelled_images

SHOTS, HELD_OUT = 16, 50
ADAPTERS = ("zero-shot", "mater-text", "mater", "defo", "auto")
CREDIT = "Fabric inspection: simulated weaves by Megahed et al. (conformal-clip-data, MIT licence)"


def example_set():
    from fewclip.demo.example_set import example_photos

    return [(path, label) for label, paths in example_photos().items() for path in paths]


def read(folder):
    return list(zip(*labelled_images(folder), strict=True))


def draw(photos, count):
    return [photos[i] for i in draw_shots([label for _, label in photos], count, seed=0)]


def hold_out(photos):
    """A third of a small class is held out, and a class of one photo is only taught."""
    taught = []
    for label, count in Counter(label for _, label in photos).items():
        taught += draw([p for p in photos if p[1] == label], min(SHOTS, max(1, 2 * count // 3)))
    chosen = set(taught)
    return taught, [photo for photo in photos if photo not in chosen]


def split(folder):
    """The photos to teach, and those to test on. A folder with train/ and test/ keeps its own split."""
    if folder and (folder / "train").is_dir() and (folder / "test").is_dir():
        taught, rest = draw(read(folder / "train"), SHOTS), read(folder / "test")
    else:
        taught, rest = hold_out(read(folder) if folder else example_set())
    if not rest:
        raise FewclipError(f"{folder} has one photo a class, which leaves none to test on; add more")
    return taught, draw(rest, HELD_OUT)


def show_command(*words):
    command = [Path(sys.executable).with_name("fewclip"), *words]
    terminal.show("  " + shlex.join(os.path.relpath(x) if isinstance(x, Path) else x for x in command))


def compare(encoder_folder, bundle, folder):
    taught, held_out = split(folder)
    encoder, rows = Encoder(encoder_folder), []
    terminal.note("encoding the photos and training DeFo; this takes a minute or two")
    with terminal.progress_bars() as progress:
        classifier = Classifier(encoder).fit(*zip(*taught, strict=True), progress=progress)
        vectors, truths = encoder.encode_features([path for path, _ in held_out]), [x for _, x in held_out]
        for adapter in ADAPTERS:
            report = classifier.with_adapter(adapter, progress=progress).evaluate_embeddings(vectors, truths)
            rows.append((adapter, f"{report.accuracy:.1%}", f"{report.calibration_error:.3f}"))
    classifier.save(bundle, force=True)
    terminal.show(folder or CREDIT)
    terminal.show(f"{len(classifier.labels)} classes, {len(taught)} photos taught, {len(held_out)} held out")
    terminal.show()
    terminal.show_table(("adapter", "accuracy", "calibration error"), rows)
    terminal.show()
    terminal.show(f"Saved auto as {bundle}, in place of the last run's. Try it:")
    show_command("predict", bundle, held_out[0][0])
    terminal.show(
        "Many tasks need only part of the tower, or a smaller one. To find the quickest that will do:"
    )
    photos = (folder / "train" if (folder / "train").is_dir() else folder) if folder else "YOUR_PHOTOS"
    show_command("compare", photos, encoder_folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder", type=Path)
    parser.add_argument("bundle", type=Path, help="where to save the classifier; it is replaced")
    parser.add_argument("photos", type=Path, nargs="?", help="a folder of class folders")
    arguments = parser.parse_args()
    warnings.showwarning = terminal.warning_printer()
    try:
        compare(arguments.encoder, arguments.bundle, arguments.photos and arguments.photos.expanduser())
    except FewclipError as error:
        sys.exit(terminal.plain(f"error: {error}"))


if __name__ == "__main__":
    main()
