"""A COCO file: boxes, outlines and masks, or a label for a whole photo."""

from pathlib import Path
from typing import Any

from fewclip.base.errors import FewclipError
from fewclip.runtime.datasets.data_set import LabelledSet
from fewclip.runtime.datasets.finder import Finder
from fewclip.runtime.datasets.shapes import UPRIGHT, Shape, Size, bounds, box_shape, points_of, stated_size
from fewclip.runtime.images.formats import stored_size

_REMEDY = "export it again as COCO JSON"
Entry = dict[str, Any]


def read_coco(path: Path, data: Entry, found: LabelledSet) -> None:
    found.format = "COCO"
    photos, classes = _by_id(data["images"], "file_name"), _by_id(data["categories"], "name")
    folders = [
        parent / name
        for parent in (path.parent, path.parent / "..")
        for split in ("", path.stem.rpartition("_")[2])  # instances_val2017.json lists val2017/
        for name in (split, f"images/{split}", f"data/{split}", f"{split}/images", "JPEGImages")
    ]
    finder = Finder(folders, [photo["file_name"] for photo in photos.values()])
    files = {key: finder.search(photo["file_name"]) for key, photo in photos.items()}
    for file in filter(None, files.values()):
        found.add_frame(file)
    label_studio = "'Label Studio'" in str(data.get("info"))
    only_masks = all(isinstance(note.get("segmentation"), dict) for note in data["annotations"])
    for note in data["annotations"]:
        key, kind = str(note["image_id"]), str(note["category_id"])
        if key not in photos or kind not in classes:
            missing = f"image {key}" if key not in photos else f"category {kind}"
            raise FewclipError(f"an annotation names {missing}, which is not listed", _REMEDY)
        file, label = files[key] or finder.find(photos[key]["file_name"]), classes[kind]["name"]
        size = stated_size(photos[key].get("width"), photos[key].get("height"))
        if _is_crowd(note, only_masks):
            found.leave_out("boxes around crowds", file)
        elif shape := _shape(note, label, size):
            left, top, right, bottom = bounds(shape.points)
            if 0 < max(right - left, bottom - top) <= 1:
                found.leave_out("boxes of under a pixel (COCO counts pixels, not fractions)", file)
            else:
                found.add_shape(file, _from_label_studio(shape, note, file) if label_studio else shape)
        elif note.get("segmentation") or note.get("keypoints"):
            found.leave_out("masks and keypoints without a box", file)
        else:
            found.add_label(file, label)


def _by_id(entries: list[Entry], name: str) -> dict[str, Entry]:
    listed: dict[str, Entry] = {}
    for entry in entries:
        if (first := listed.setdefault(str(entry["id"]), entry))[name] != entry[name]:
            raise FewclipError(f"{first[name]!r} and {entry[name]!r} have the same id", _REMEDY)
    return listed


def _attributes(note: Entry) -> Entry:
    attributes = note.get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def _is_crowd(note: Entry, only_masks: bool) -> bool:
    """CVAT marks each mask as a crowd, for its run-length outline. Unlike COCO, it writes attributes."""
    is_mask = isinstance(note.get("segmentation"), dict) and (only_masks or "attributes" in note)
    return note.get("iscrowd") in (1, "1") and (not is_mask or _attributes(note).get("is_crowd") is True)


def _shape(note: Entry, label: object, size: Size) -> Shape | None:
    outlines = note.get("segmentation")
    if note.get("bbox"):
        x, y, width, height = map(float, note["bbox"])
        degrees = 0 if outlines else float(_attributes(note).get("rotation") or 0)  # an outline is turned
        return box_shape(label, (x, y, x + max(width, 0), y + max(height, 0)), size, degrees)
    if outlines and isinstance(outlines, list):
        return Shape(label, [point for outline in outlines for point in points_of(outline)], size)
    return None


def _from_label_studio(shape: Shape, note: Entry, file: Path) -> Shape:
    """It shows a photo upright, but may write the stored size, and scales outlines by what it wrote."""
    stored, turn = stored_size(file) or (UPRIGHT, 1)
    if turn <= 4 or shape.size == UPRIGHT or (shape.size[0] > shape.size[1]) != (stored[0] > stored[1]):
        return shape
    width, height = shape.size
    scale = (height / width, width / height) if note.get("segmentation") else (1, 1)
    points = [complex(point.real * scale[0], point.imag * scale[1]) for point in shape.points]
    return Shape(shape.label, points, (height, width))
