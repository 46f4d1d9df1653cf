"""Frames of plain discs and squares, which even the tiny encoder can tell apart."""

import json

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {"nut": (230, 60, 40), "bolt": (40, 90, 230), "clip": (60, 220, 70)}
KIT = ("nut", "nut", "nut", "bolt", "bolt")


def tray(seed, labels=KIT, size=(160, 120), side=24):
    """A frame with an object for each label, each in a cell of its own, and their boxes."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", size, (70, 70, 70))
    cell = side * 5 // 3
    cells = rng.permutation([(x, y) for x in range(size[0] // cell) for y in range(size[1] // cell)])
    pen, boxes = ImageDraw.Draw(image), []
    for label, place in zip(labels, cells * cell, strict=False):
        x, y = (place + rng.integers(2, cell - side - 1, 2)).tolist()
        (pen.rectangle if label == "bolt" else pen.ellipse)(
            (x, y, x + side - 1, y + side - 1), COLOURS[label]
        )
        boxes.append((label, (x / size[0], y / size[1], side / size[0], side / size[1])))
    return image, boxes


def trays(seeds, labels=KIT):
    """A list of frames, and a list of their boxes."""
    return tuple(map(list, zip(*(tray(seed, labels) for seed in seeds), strict=True)))


def write_coco(folder, seeds):
    folder.mkdir(parents=True)
    images, notes = [], []
    for number, (image, boxes) in enumerate(map(tray, seeds)):
        image.save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": 160, "height": 120})
        for label, box in boxes:
            pixels = np.multiply(box, image.size * 2).tolist()
            kind = list(COLOURS).index(label) + 1
            notes.append({"id": len(notes) + 1, "image_id": number, "category_id": kind, "bbox": pixels})
    categories = [{"id": number, "name": label} for number, label in enumerate(COLOURS, 1)]
    content = {"images": images, "annotations": notes, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(content))
    return folder
