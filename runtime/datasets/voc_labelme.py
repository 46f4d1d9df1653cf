"""Pascal VOC's XML and labelme's JSON: a label file for each photo."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fewclip.base.errors import FewclipError
from fewclip.runtime.datasets.data_set import LabelledSet, split_of
from fewclip.runtime.datasets.file_tree import extension, walk
from fewclip.runtime.datasets.finder import Finder, written_path
from fewclip.runtime.datasets.label_studio import add_only_label
from fewclip.runtime.datasets.shapes import Shape, bounds, box_shape, points_of, stated_size
from fewclip.runtime.datasets.text_files import MAX_DATA_SET_BYTES, at_fault, read_json, read_lines, read_text

_EDGES = ("xmin", "ymin", "xmax", "ymax")


def read_each(files: list[Path], root: Path, found: LabelledSet) -> None:
    """`files` lie under `root`. Their splits are VOC's lists in ImageSets/Main, or else their folders."""
    listed = {
        line: split
        for file in sorted([*root.glob("ImageSets/Main/*.txt"), *root.glob("*/ImageSets/Main/*.txt")])
        if (split := split_of(file.stem)) and "_" not in file.stem  # cat_train.txt lists one class's photos
        for line in read_lines(file)
    }
    splits = [listed.get(file.stem) or split_of(str(file.parent.relative_to(root))) for file in files]
    finder = Finder([root])
    for index in found.in_split(splits):
        with at_fault(file := files[index]):
            (_read_voc if extension(file) == "xml" else _read_labelme)(file, finder, found)
    if found.source not in files:
        named = {file.stem for file in files}
        for photo in walk(root, masks=False):
            if photo.stem not in named and photo not in finder.taken:
                found.leave_out("photos without a label file", photo)


def _photo(file: Path, stated: str | None, finder: Finder, found: LabelledSet) -> Path:
    """The file's own name comes first, as the one in it goes stale when both are renamed."""
    name = written_path(stated or file.stem)
    photo = finder.most_like(file.with_suffix(name.suffix or ".jpg")) or finder.most_like(file.parent / name)
    found.add_frame(photo := photo or Finder([file.parent]).find(stated or file.stem))
    return photo


def _read_voc(file: Path, finder: Finder, found: LabelledSet) -> None:
    found.format = "Pascal VOC"
    top = ElementTree.fromstring(read_text(file, MAX_DATA_SET_BYTES, legacy=True).lstrip())
    if top.tag != "annotation" or top.find("object/polygon/pt") is not None:
        raise FewclipError("it is not Pascal VOC", "export the set as COCO")
    photo = _photo(file, top.findtext("filename", "").strip(), finder, found)
    size = stated_size(top.findtext("size/width"), top.findtext("size/height"))
    for thing in top.iterfind("object"):
        if (box := thing.find("bndbox")) is None:
            found.leave_out("objects without a box", photo)
            continue
        degrees = float(thing.findtext("attributes/attribute[name='rotation']/value") or 0)  # CVAT's
        edges = [box.findtext(edge, "") for edge in _EDGES]
        found.add_shape(photo, box_shape(thing.findtext("name", ""), edges, size, degrees))


def _read_labelme(file: Path, finder: Finder, found: LabelledSet) -> None:
    found.format = "labelme"
    data = read_json(file)
    photo = _photo(file, data.get("imagePath"), finder, found)
    size = stated_size(data.get("imageWidth"), data.get("imageHeight"))
    add_only_label(found, photo, [flag for flag, is_set in (data.get("flags") or {}).items() if is_set])
    objects: dict[Any, Shape] = {}
    for index, drawn in enumerate(data["shapes"]):
        kind, points = drawn.get("shape_type"), points_of(value for xy in drawn["points"] for value in xy)
        if kind in ("point", "points", "line", "linestrip"):
            found.leave_out("points and lines", photo)
            continue
        if kind == "circle":  # its centre, and a point on its rim
            points = [points[0] + abs(points[1] - points[0]) * corner for corner in (-1 - 1j, 1 + 1j)]
        # The parts of one object, which another hides in between, share a group.
        key = index if drawn.get("group_id") is None else (drawn["group_id"], drawn["label"])
        points = points_of(bounds(objects[key].points + points)) if key in objects else points
        objects[key] = Shape(drawn["label"], points, size, turned=kind in ("oriented_rectangle", "rotation"))
    for shape in objects.values():
        found.add_shape(photo, shape)
