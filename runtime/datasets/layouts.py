"""Tell which tool wrote a folder or a label file, and give it to that format's reader."""

import os
import re
from itertools import islice
from pathlib import Path

from fewclip.base.errors import FewclipError
from fewclip.base.limits import MAX_EXAMPLES
from fewclip.runtime.datasets import file_tree
from fewclip.runtime.datasets.coco import read_coco
from fewclip.runtime.datasets.data_set import LabelledSet
from fewclip.runtime.datasets.file_tree import MASK_FOLDER, extension, is_file, is_folder, some, walk, words
from fewclip.runtime.datasets.finder import name_key, written_path
from fewclip.runtime.datasets.label_studio import read_tasks
from fewclip.runtime.datasets.tables import read_table
from fewclip.runtime.datasets.text_files import at_fault, ends_of, read_json
from fewclip.runtime.datasets.voc_labelme import read_each
from fewclip.runtime.datasets.yolo import is_yolo, read_yolo

_SPLITS = words("train training test testing val valid validation dev eval")
_PHOTO_FOLDER = re.compile(
    rf"(images?|imgs?|photos|jpegimages|data|obj(_\w+)?|voc|{'|'.join(_SPLITS)})[\d_-]*(images)?",
    re.IGNORECASE,
)
_TABLES, _SPREADSHEETS = words("csv tsv txt tab"), words("xlsx xls ods numbers")
LABEL_FILES = _TABLES | _SPREADSHEETS | words("json jsonl xml yaml yml mat parquet tfrecord manifest")
_FORMATS = "COCO, YOLO, Pascal VOC, labelme, Label Studio's JSON or a table"
_LOOK = 50  # label files that are opened to tell what a folder is


def read_file(path: Path, found: LabelledSet) -> None:
    """A label file of any format."""
    if extension(path) in ("yaml", "yml"):
        read_yolo(path, found)
    elif extension(path) in _TABLES:
        read_table(path, found)
    elif _labels_one_photo(path):
        read_each([path], path.parent, found)
    elif extension(path) == "json":
        with at_fault(path):
            data = read_json(path)
            if isinstance(data, dict) and {"images", "annotations", "categories"} <= data.keys():
                read_coco(path, data, found)
            elif isinstance(data, list) and all(isinstance(task, dict) and "data" in task for task in data):
                read_tasks(path, data, found)
            else:
                raise FewclipError("it is in no known format", f"export the labels as {_FORMATS}")
    elif extension(path) in _SPREADSHEETS:
        raise FewclipError(f"{path} is a spreadsheet's own file", 'save it as "CSV UTF-8"')
    elif extension(path) in LABEL_FILES:
        raise FewclipError(f"{path} is in no known format", f"export the labels as {_FORMATS}")
    else:
        raise FewclipError(
            f"{path} is not a folder, and comes without labels",
            f"pass a folder of class folders, or labels in {_FORMATS}",
        )


def read_export(root: Path, folders: list[Path], found: LabelledSet) -> bool:
    """False for a folder of class folders. `folders` are those in `root` that hold images."""
    plain = [folder for folder in folders if not MASK_FOLDER.fullmatch(folder.name)]
    if not plain and not any(folder.name.lower().startswith("segmentation") for folder in folders):
        plain = folders  # With no photos beside it, mask/ is a class.
    named_by_tool = all(_PHOTO_FOLDER.fullmatch(folder.name) for folder in plain) or any(
        all(is_folder(root / name) for name in names) for names in (["JPEGImages"], ["images", "labels"])
    )
    if len(folders) > 1 and not named_by_tool:
        _note_unread_labels(root, folders, found)
        return False
    files = _label_files(root)
    others = [
        file for file in files if file.suffix != ".txt" and not file_tree.has_photo_extension(file.stem)
    ]
    if is_yolo(root):
        read_yolo(root, found)
    elif coco := [file for file in files[:_LOOK] if _is_coco(file)]:
        # COCO's own folder also has captions and keypoints.
        _read_one([file for file in coco if file.name.startswith("instances")] or coco, root, found)
    elif kind := next(filter(_labels_one_photo, _sample(files)), None):
        read_each([f for f in files if f.suffix == kind.suffix and _labels_one_photo(f)], root, found)
    elif naming := _naming_photos(files, root, named_by_tool):
        _read_one(naming, root, found)
    elif len(plain) < len(folders):
        refuse_splits(root, folders)
        raise FewclipError(
            f"{root} has masks ({some([f for f in folders if f not in plain])}) and no boxes",
            "export the set as COCO, which has a box for each mask",
        )
    elif len(folders) < 2 and others and named_by_tool:
        _read_one(others[:1], root, found)  # which says why it cannot
    else:
        if len(folders) == 1 and others:
            found.notes.append(f"{folders[0].name!r} is the only class, as {some(others)} names no photo")
        return False
    return True


def refuse_splits(root: Path, folders: list[Path]) -> None:
    """Raises if the folders, which would be classes, are train/ and test/."""
    splits = [folder for folder in folders if folder.name.lower() in _SPLITS]
    # A train is also a vehicle, so one such name among other classes is a class.
    only_splits = len(splits) == len(folders)
    nested = any(map(_holds_only_folders, splits))
    if (len(splits) > 1 and (only_splits or nested)) or (only_splits and nested):
        example = next((split for split in splits if split.name.lower().startswith("train")), splits[0])
        raise FewclipError(
            f"{root} holds the splits of a data set ({some(splits)}), not classes",
            f"pass one, such as {example}",
        )


def _holds_only_folders(folder: Path) -> bool:
    try:
        return set(map(is_folder, file_tree.children(folder))) == {True}
    except OSError:
        return False


def _read_one(files: list[Path], root: Path, found: LabelledSet) -> None:
    files = found.split_by_name(files, root, folders_only=False)
    if len(files) > 1:
        raise FewclipError(f"{root} holds several label files ({some(files)})", "pass one of them")
    read_file(files[0], found)


def _label_files(root: Path) -> list[Path]:
    """The files that may hold labels, those nearest the top first."""
    files: list[Path] = []
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if not file_tree.is_passed_over(name)]
        files += (Path(folder, name) for name in names if name.rpartition(".")[2].lower() in LABEL_FILES)
    files = [file for file in files if not file_tree.is_passed_over(file.name) and is_file(file)]
    return sorted(files, key=lambda file: (len(file.parts), file))


def _sample(files: list[Path]) -> list[Path]:
    return files[:_LOOK] + files[_LOOK :: max(1, len(files) // _LOOK)]


def _is_coco(path: Path) -> bool:
    if extension(path) != "json":
        return False
    keys = re.findall(r'"(categories|category_id|images)"', ends_of(path))
    return "category_id" in keys or {"categories", "images"} <= set(keys)


def _labels_one_photo(path: Path) -> bool:
    marks = {"xml": r"<annotation[\s>/]", "json": r'^(?=.*"shapes")(?=.*"imagePath")'}
    return extension(path) in marks and bool(re.search(marks[extension(path)], ends_of(path), re.DOTALL))


def _naming_photos(files: list[Path], root: Path, named_by_tool: bool) -> list[Path]:
    """The lists that name photos under `root`. Raises if each photo has a label file that no reader knows."""
    photos = list(islice(walk(root, masks=False), MAX_EXAMPLES)) if files else []
    keys, beside, naming = set(map(name_key, photos)), {photo.parent for photo in photos}, []
    for file in _sample(files):
        if name_key(Path(file.name.partition(".")[0])) in keys or name_key(file) in keys:
            if named_by_tool or file.parent not in beside:  # A camera's notes may lie in a class's folder.
                raise FewclipError(f"{file} is in no known format", f"export the labels as {_FORMATS}")
        elif extension(file) in _SPREADSHEETS or "ImageSets" in file.parts:
            continue
        elif any(name_key(written_path(name)) in keys for name in _file_names(ends_of(file))):
            naming.append(file)
    return [file for file in naming if len(file.parts) == len(naming[0].parts)]


def _file_names(text: str) -> list[str]:
    cells = re.split(r"""[,;|"<>\t\r\n]""", text)
    return [name[0].strip() for cell in cells if (name := re.match(r".+\.[A-Za-z]\w{1,3}\b", cell[:500]))]


def _note_unread_labels(root: Path, folders: list[Path], found: LabelledSet) -> None:
    """Several folders are classes, though they may be a labelled set's days or cameras."""
    photo = next(walk(folders[0]))
    beside = [photo.with_suffix(suffix) for suffix in (".xml", ".json")]
    lists = [file for file in sorted(root.glob("*.json"))[:_LOOK] if is_file(file) and _is_coco(file)]
    name = photo.relative_to(root).as_posix()
    unread = [f for f in beside if is_file(f) and _labels_one_photo(f)] or [
        file for file in lists if name in ends_of(file)
    ]
    if unread:
        found.notes.append(
            f"the folders were read as classes, and not the labels in {some(unread)}; "
            "for those, pass the label file, or put the folders in one named images"
        )
