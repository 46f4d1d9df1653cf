"""Frames of a fixed camera, whose regions are each of one colour."""

import json

import numpy as np
from PIL import Image

from tests.conftest import picture

SIDE, CLASSES = 40, ("red", "blue")


def grid(columns, rows):
    """Named boxes that fill a frame."""
    return {
        f"bay {y * columns + x}": (x / columns, y / rows, 1 / columns, 1 / rows)
        for y in range(rows)
        for x in range(columns)
    }


def frame_of(columns, rows, seed):
    """A frame for `grid`, and each region's class."""
    labels = np.random.default_rng(seed).permutation(np.resize(CLASSES, columns * rows)).tolist()
    frame = Image.new("RGB", (SIDE * columns, SIDE * rows))
    for i, label in enumerate(labels):
        frame.paste(picture(label, [seed, i], (SIDE, SIDE)), (i % columns * SIDE, i // columns * SIDE))
    return frame, labels


def write_frames(folder, columns, rows, seeds):
    """A COCO set, with boxes that were drawn a pixel off."""
    folder.mkdir(parents=True)
    coco = {"images": [], "annotations": [], "categories": [{"id": c, "name": c} for c in CLASSES]}
    for seed in seeds:
        frame, labels = frame_of(columns, rows, seed)
        frame.save(folder / f"{seed}.png")
        coco["images"].append({"id": seed, "file_name": f"{seed}.png"})
        for i, label in enumerate(labels):
            box = [i % columns * SIDE + 1, i // columns * SIDE + 1, SIDE - 1, SIDE - 1]
            coco["annotations"].append({"image_id": seed, "category_id": label, "bbox": box})
    (folder / "_annotations.coco.json").write_text(json.dumps(coco))
    return folder
