"""Label Studio's results, as they stand in its JSON export and in the cells of its CSV."""

import cmath
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fewclip.base.errors import FewclipError
from fewclip.runtime.datasets.data_set import LabelledSet
from fewclip.runtime.datasets.file_tree import has_photo_extension, some
from fewclip.runtime.datasets.finder import Finder, written_path
from fewclip.runtime.datasets.shapes import FRACTIONS, Shape, box_shape, stated_size

_NAMING = ("choices", "taxonomy", "label", "class", "name", "text")


def read_tasks(path: Path, tasks: list[dict[str, Any]], found: LabelledSet) -> None:
    """Of several annotations of one task, the last counts."""
    found.format = "Label Studio"
    names = [_photo_name(task["data"]) for task in tasks]
    finder = Finder([path.parent], names)
    for task, name in zip(tasks, names, strict=True):
        if done := [each for each in task.get("annotations") or [] if not each.get("was_cancelled")]:
            results = [result | result["value"] for result in done[-1]["result"] if "value" in result]
            found.add_frame(photo := finder.find(name))
            add_results(found, photo, results)
        else:
            found.leave_out("photos without a label", name)


def _photo_name(data: dict[str, Any]) -> str:
    for value in data.values():
        if isinstance(value, str) and has_photo_extension(written_path(value).name):
            return value
    raise FewclipError(f"a task names no photo among {some(list(data))}", "export a project of images")


def add_results(found: LabelledSet, photo: Path, results: Any) -> bool:
    """`results` is a label, a result or a list of either. False if it holds nothing."""
    labels: dict[str, None] = {}
    drawn = False
    results = results if isinstance(results, list) else [results]
    boxes_are_named = any(isinstance(r, dict) and any(key.endswith("labels") for key in r) for r in results)
    for result in results:
        if not isinstance(result, dict) or not {"x", "points", "rle"} & result.keys():
            labels |= dict.fromkeys(labels_in(result))
            continue
        drawn = True
        if not {"height", "points", "radiusY"} & result.keys():
            found.leave_out("points and brush strokes", photo)
        elif not boxes_are_named or any(key.endswith("labels") for key in result):  # else a box's attribute
            if names := list(labels_in(result)):
                found.add_shape(photo, _shape(names[0], result))
            else:
                found.leave_out("boxes without a label", photo)
    add_only_label(found, photo, list(labels))
    return drawn or bool(labels)


def add_only_label(found: LabelledSet, photo: Path, labels: list[str]) -> None:
    if len(labels) > 1:
        raise FewclipError(
            f"{photo.name} has several labels ({some(labels)}), and a photo has one class",
            "keep one, or draw a box for each",
        )
    for label in labels:
        found.add_label(photo, label)


def labels_in(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from labels_in(item)
    elif isinstance(value, dict):
        keys = [key for key in value if key.endswith("labels")] + [key for key in _NAMING if key in value]
        if keys == ["taxonomy"]:  # paths from the root, each of which ends in a class
            yield from (branch[-1] for branch in value["taxonomy"])
        elif keys or len(value) == 1:
            yield from labels_in(value[(keys or list(value))[0]])
    elif value is not None and str(value).strip():
        yield str(value)


def _shape(label: str, result: dict[str, Any]) -> Shape:
    """Its numbers are percentages. A box turns about its top left corner, and an ellipse about its centre."""
    size = stated_size(result.get("original_width"), result.get("original_height"))
    width, height = size = size if min(size) else FRACTIONS

    def point(x: float, y: float) -> complex:
        return complex(x * width, y * height) / 100

    if "points" in result:
        return Shape(label, [point(x, y) for x, y in result["points"]], size)
    centre, degrees = point(result["x"], result["y"]), result.get("rotation") or 0
    if "radiusY" in result:
        half = point(result["radiusX"], result["radiusY"])
    else:
        half = point(result["width"], result["height"]) / 2
        centre += half * cmath.rect(1, math.radians(degrees))
    first, last = centre - half, centre + half
    return box_shape(label, (first.real, first.imag, last.real, last.imag), size, degrees)
