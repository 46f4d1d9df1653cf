"""A COCO data set. Each box is an example, and so is a photo that is labelled as a whole."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from fewclip.base.errors import FewclipError, first_line
from fewclip.runtime.datasets.data_set import Finder, Frame, LabelledSet, choose_split, split_of
from fewclip.runtime.datasets.file_tree import is_passed_over, some
from fewclip.runtime.datasets.text_files import MAX_DATA_SET_BYTES, read_text
from fewclip.runtime.images.formats import stored_jpeg
from fewclip.runtime.images.image import open_image

_REMEDY = "export it again as COCO JSON"


def find_coco(root: Path, testing: bool) -> Path | None:
    """The annotations in a data set's folder: at its top, in annotations/, or in each split's folder."""
    files = [
        path
        for path in sorted(
            {*root.glob("*.json"), *root.glob("*/*coco*.json"), *root.glob("annotations/*.json")}
        )
        if not is_passed_over(path.name) and _is_coco(path)
    ]
    files = [
        path for path in files if path.name.startswith("instances")
    ] or files  # not captions or keypoints
    splits = [split_of(str(path.relative_to(root))) for path in files]
    chosen = choose_split(splits, testing, root)
    files = [path for path, split in zip(files, splits, strict=True) if split == chosen]
    if len(files) > 1:
        raise FewclipError(f"{root} holds several COCO files ({some(files)})", "pass one of them")
    return files[0] if files else None


def _is_coco(path: Path) -> bool:
    """By the keys at its two ends, as the file may take a minute to parse."""
    try:
        with path.open("rb") as file:
            ends = file.read(2**16)
            file.seek(max(0, file.seek(0, 2) - 2**16))
            ends = (ends + file.read()).replace(b"\0", b"")
    except OSError:
        return False
    return any(key in ends for key in (b'"categories"', b'"category_id"'))


def read_coco(path: Path) -> list[Frame]:
    try:
        data = json.loads(read_text(path, MAX_DATA_SET_BYTES))
    except (ValueError, RecursionError) as error:
        raise FewclipError(f"{path} is not JSON ({first_line(error)})", _REMEDY) from None
    if not isinstance(data, dict) or not {"images", "annotations", "categories"} <= data.keys():
        raise FewclipError(f'{path} is not COCO, which has "images", "annotations" and "categories"', _REMEDY)
    examples = LabelledSet(path)
    try:
        _gather(path, data, examples)
    except FewclipError as error:
        raise FewclipError(f"{path}: {error.problem}", error.remedy) from None
    except KeyError as error:
        raise FewclipError(f"{path} has an entry without {error}", _REMEDY) from None
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise FewclipError(f"{path} has an entry of the wrong kind ({first_line(error)})", _REMEDY) from None
    return examples.frames()


def _gather(path: Path, data: dict[str, Any], examples: LabelledSet) -> None:
    photos, classes = _by_id(data["images"], "file_name"), _by_id(data["categories"], "name")
    folders = [
        parent / name
        for parent in (path.parent, path.parent / "..")
        for split in ("", path.stem.rpartition("_")[2])  # instances_val2017.json lists val2017/
        for name in (split, f"images/{split}", f"data/{split}", f"{split}/images", "JPEGImages")
    ]
    finder = Finder(folders, [photo["file_name"] for photo in photos.values()])
    for photo in photos.values():
        if listed := finder.look(photo["file_name"]):
            examples.add_frame(listed)
    found: dict[str, tuple[Path, tuple[float, float], int]] = {}
    for note in data["annotations"]:
        key, kind = str(note["image_id"]), str(note["category_id"])
        if key not in photos or kind not in classes:
            missing = f"image {key}" if key not in photos else f"category {kind}"
            raise FewclipError(f"an annotation names {missing}, which is not listed", _REMEDY)
        if key not in found:
            file = finder.find(photos[key]["file_name"])
            found[key] = file, *_frame(file, photos[key])
        (file, size, turn), label = found[key], classes[kind]["name"]
        label = str(label) if isinstance(label, int | float) else label
        if note.get("iscrowd") in (1, "1"):
            examples.leave_out("boxes around crowds", file)
        elif not (corners := _corners(note)).size:
            examples.add_label(file, label)
        elif 0 < np.ptp(corners, axis=0).max() <= 1:
            examples.leave_out("boxes of under a pixel (COCO counts pixels, not fractions)", file)
        else:
            examples.add_box(file, _upright(corners / size, turn), label)


def _by_id(entries: list[dict[str, Any]], name: str) -> dict[str, dict[str, Any]]:
    listed: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if (first := listed.setdefault(str(entry["id"]), entry))[name] != entry[name]:
            raise FewclipError(f"{first[name]!r} and {entry[name]!r} have the same id", _REMEDY)
    return listed


def _corners(note: dict[str, Any]) -> Any:
    """(2, 2): the box's first and last x and y, in pixels. Empty for a label of the whole photo."""
    if note.get("bbox"):
        x, y, width, height = map(float, note["bbox"])
        return np.array([[x, y], [x + max(width, 0), y + max(height, 0)]])
    outlines = note.get("segmentation")
    if outlines and isinstance(outlines, list):
        points = np.concatenate(outlines, dtype=float).reshape(-1, 2)
        return np.array([points.min(axis=0), points.max(axis=0)])
    return np.zeros((0, 2))


def _frame(file: Path, photo: dict[str, Any]) -> tuple[tuple[float, float], int]:
    """The size that the boxes refer to, and the EXIF orientation that the labelling tool ignored, or 1."""
    if not photo.get("width") or not photo.get("height"):
        return open_image(file).size, 1
    width, height = float(photo["width"]), float(photo["height"])
    if width != height and (stored := stored_jpeg(file)):
        (stored_width, stored_height), turn = stored
        if turn > 4 and (width > height) == (stored_width > stored_height):
            return (width, height), turn
    return (width, height), 1


def _upright(corners: Any, turn: int) -> list[float]:
    """Left, top, right and bottom of a box in a photo that is stored on its side."""
    if turn > 4:
        corners = np.where([turn in (6, 7), turn in (7, 8)], 1 - corners[:, ::-1], corners[:, ::-1])
    return np.sort(corners, axis=0).ravel().tolist()  # type: ignore[no-any-return]
