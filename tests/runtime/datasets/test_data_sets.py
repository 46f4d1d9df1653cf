"""Tables, COCO and YOLO, laid out as their tools write them."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewclip.base.errors import FewclipError, FewclipWarning
from fewclip.runtime.datasets.data_set import Frame, LabelledBox
from fewclip.runtime.datasets.folders import labelled_frames, labelled_images
from fewclip.runtime.images.image import open_image
from tests.runtime.datasets.test_folders import make
from tests.runtime.images.test_images import orientation

pytestmark = pytest.mark.filterwarnings("error::fewclip.base.errors.FewclipWarning")

ROWS = [("a/1.jpg", "cat"), ("a/café 2.jpg", "tench, Tinca"), ("3.jpg", "007")]
CLEAN = 'path,label\na/1.jpg,cat\na/café 2.jpg,"tench, Tinca"\n3.jpg,007\n'


def table(pattern, heading="", end="\n"):
    return heading + "".join(pattern.format(*row, n) + end for n, row in enumerate(ROWS))


SAVED_AS = {
    "excel": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "excel's unicode text": table("{}\t{}", "File\tClass\r\n", "\r\n").encode("utf-16"),
    "semicolons, old mac": table("{};{}", "sep=;\rBild;Klasse\r", "\r").encode(),
    "no headings": table('{},"{}"').encode(),
    "label first": table("{1}|{0}").encode(),
    "title and margins": table(',{},"{}",,', "Line 3, May,,\n,,,\n,File name,Label,,\n", "\n,,,\n").encode(),
    "pandas": table('{2},{0},"{1}"', ",image,breed\n").encode(),
    "more columns": table('{2},{0},ok,"{1}",0.5', "id,filename,note,Class,score\n").encode(),
    "spaces": table(' {} , "{}" ', "path , label\n").encode(),
    "windows paths": CLEAN.replace("/", "\\").encode(),
    "decomposed": CLEAN.replace("é", "e\u0301").encode(),
    "kept as text": CLEAN.replace("007", '="007"').encode(),
    "joined": CLEAN.encode("utf-8-sig") * 2,
}


@pytest.fixture
def read(tmp_path):
    make(tmp_path, *(name for name, _ in ROWS))

    def read_table(data):
        (tmp_path / "labels.csv").write_bytes(data.encode() if isinstance(data, str) else data)
        paths, labels = labelled_images(tmp_path / "labels.csv")
        return [(p.relative_to(tmp_path).as_posix(), label) for p, label in zip(paths, labels, strict=True)]

    return read_table


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(how, read):
    assert read(SAVED_AS[how]) == ROWS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.encode("cp1252"), "read as windows-1252"),
        (CLEAN + "Total,3\n", "lines that name no photo: 5"),
        (CLEAN + "4.jpg,\n", "without a label: '4.jpg'"),
        (table('{0},"{1}",train', "path,label,split\n") + "3.jpg,007,test", "several splits"),
    ],
)
def test_what_a_table_leaves_open_gets_a_warning(data, message, read):
    with pytest.warns(FewclipWarning, match=message):
        assert read(data) == ROWS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN + "gone.jpg,cat\n", "line 5: there is no file 'gone.jpg'"),
        (CLEAN.replace('"', ""), "line 3: got 3 cells"),
        (CLEAN.replace('Tinca"', "Tinca"), "line 3 .*quote is not closed"),
        (CLEAN + '3.jpg,"' + "x" * 200_000 + '"', "line 5 cannot be read"),
        (table("{0},a,b"), "several columns that may hold the labels"),
        (table("{0},a,b", "file,class,category\n"), "several columns of labels"),
        (table("{0},a,1,2", "file,class,xmin,ymin\n"), "lists boxes"),
        (table("{0}"), "no column of labels"),
        ("cat\ndog\n", "no column of photos"),
        ("", "no column of photos"),
    ],
    ids=lambda value: value[-20:],
)
def test_an_unclear_table_names_the_cause(data, message, read):
    with pytest.raises(FewclipError, match=rf"labels\.csv.*{message}"):
        read(data)


@pytest.mark.parametrize("slip", ["CAT", "cats", "cat.", "ｃａｔ"])
def test_two_spellings_in_a_table_get_a_warning(slip, read):
    with pytest.warns(FewclipWarning, match=f"'{slip}' and 'cat' are two classes"):
        assert read(CLEAN.replace("007", slip))[2] == ("3.jpg", slip)


def test_scores_are_taken_for_labels_only_under_that_heading(read):
    with pytest.raises(FewclipError, match="no column of labels"):
        read("path,score\na/1.jpg,0.5\n3.jpg,1\n")
    assert read("path,label\na/1.jpg,0.5\n3.jpg,1\n") == [("a/1.jpg", "0.5"), ("3.jpg", "1")]
    assert read("path,broken\na/1.jpg,1\n3.jpg,0\n") == [("a/1.jpg", "1"), ("3.jpg", "0")]


def test_a_tables_photos_may_lie_beside_it_or_in_the_current_folder(tmp_path, monkeypatch):
    make(tmp_path, "set/train/1.jpg", "shots/2.jpg")
    monkeypatch.chdir(tmp_path)
    Path("set/train.csv").write_text("1.jpg,cat")
    Path("set/answers.csv").write_text("path,label,confidence\nshots/2.jpg,'=x;'+y,0.9")
    assert labelled_images("set/train.csv") == ([Path("set/train/1.jpg")], ["cat"])
    assert labelled_images("set/answers.csv") == ([Path("shots/2.jpg")], ["=x;+y"])
    assert labelled_images("set") == ([Path("set/train/1.jpg")], ["cat"])


# A photo of 80 x 40 pixels with a red and a blue box, on black.
SCENE = np.zeros((40, 80, 3), np.uint8)
SCENE[8:24, 16:40, 0] = SCENE[16:40, 48:80, 2] = 255
BOXES = [("red", (24, 16), 0), ("no", (32, 24), 2)]
LINES = "0 0.35 0.4 0.3 0.4\n1 0.8 0.7 0.4 0.6\n"
COCO = {
    "images": [{"id": 5, "file_name": "1.png", "width": 80, "height": 40}],
    "categories": [{"id": 0, "name": "things"}, {"id": 7, "name": "red"}, {"id": 3, "name": "no"}],
    "annotations": [
        {"image_id": 5, "category_id": 7, "bbox": [16, 8, 24, 16]},
        {"image_id": 5, "category_id": 3, "bbox": [48, 16, 40, 30]},
    ],
}


def lay_out(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(root / name)
        else:
            (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def boxes(source, **how):
    """Each example's label, its size, and the channel that fills it."""
    regions, labels = labelled_images(source, **how)
    images = [open_image(region) for region in regions]
    return [
        (label, image.size, [*np.flatnonzero(np.asarray(image).mean(axis=(0, 1)) > 230), None][0])
        for label, image in zip(labels, images, strict=True)
    ]


ULTRALYTICS = {
    "data.yaml": "path: ../parts\ntrain: images/train\nval: images/val\ntest:\nnames:\n  0: red\n  1: no",
    "images/train/1.png": SCENE,
    "labels/train/1.txt": LINES,
    "images/val/2.png": SCENE,
    "labels/val/2.txt": LINES.splitlines()[0],
}
ROBOFLOW = {
    "data.yaml": "train: ../train/images\nval: /content/parts-1/valid/images\nnc: 2\nnames: ['red', 'no']",
    "train/images/1.png": SCENE,
    "train/labels/1.txt": LINES,
    "valid/images/2.png": SCENE,
    "valid/labels/2.txt": LINES.splitlines()[0],
}
HELD_OUT = COCO | {"annotations": COCO["annotations"][:1]}
OFFICIAL = {
    "annotations/instances_train2017.json": COCO,
    "annotations/person_keypoints_train2017.json": HELD_OUT,
    "annotations/instances_val2017.json": HELD_OUT,
    "train2017/1.png": SCENE,
    "val2017/1.png": SCENE,
}
ROBOFLOW_COCO = {
    "train/_annotations.coco.json": COCO,
    "train/1.png": SCENE,
    "valid/_annotations.coco.json": HELD_OUT,
    "valid/1.png": SCENE,
}
FLAT = {"classes.txt": "red\r\nno\r\n\r\n", "images/1.png": SCENE, "labels/1.txt": LINES}


@pytest.mark.parametrize(
    ("files", "sources"),
    [
        (ULTRALYTICS, ["", "data.yaml", "images/train", "images"]),
        (ROBOFLOW, ["", "data.yaml", "train", "train/images"]),
        (FLAT, ["", "images"]),
        ({"CLASSES.TXT": "red\nno", "1.png": SCENE, "1.TXT": LINES}, [""]),
        ({"data.YAML": "names: [red, 'no']", "images/1.png": SCENE, "labels/1.txt": LINES}, [""]),
        ({"classes.txt": "red\nno", "1.png": SCENE, "1.txt": LINES, "2.png": SCENE, "2.txt": ""}, [""]),
        ({"obj.names": "red\nno", "obj_train_data/1.png": SCENE, "obj_train_data/1.txt": LINES}, [""]),
        (
            FLAT | {"set.yml": "train: list.txt\nnames: [red, no]", "list.txt": "./images/1.png\n"},
            ["set.yml"],
        ),
        (OFFICIAL, ["", "annotations/instances_train2017.json"]),
        (ROBOFLOW_COCO, ["", "train", "train/_annotations.coco.json"]),
        ({"annotations/instances_default.json": COCO, "images/default/1.png": SCENE}, [""]),
        ({"labels.json": COCO, "data/1.png": SCENE}, ["", "labels.json"]),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_boxes_become_examples(files, sources, tmp_path):
    for source in sources:
        assert boxes(lay_out(tmp_path, files) / source) == BOXES, source


@pytest.mark.parametrize("files", [ULTRALYTICS, ROBOFLOW, OFFICIAL, ROBOFLOW_COCO], ids=range(4))
def test_a_test_takes_the_held_out_split(files, tmp_path):
    assert boxes(lay_out(tmp_path, files), testing=True) == BOXES[:1]


def test_a_test_on_the_training_split_gets_a_warning(tmp_path):
    lay_out(tmp_path, ULTRALYTICS | {"data.yaml": "train: images/train\nnames: [red, no]"})
    with pytest.warns(FewclipWarning, match="no val or test split, so its train split is read"):
        assert boxes(tmp_path, testing=True) == BOXES


@pytest.mark.parametrize(
    ("line", "about"),
    [
        ("0 0.35 0.4 0.3 0.4 0.93", ""),
        ("0.0\t0.35\t4e-1\t0.3\t0.4 ", ""),
        ("0 0.2 0.2 0.5 0.3 0.4 0.6", ""),
        ("0 0.35 0.4 0.3 0.4 0.9 0.9 2", "kpt_shape: [1, 3]"),
    ],
    ids=["confidence", "tabs", "outline", "keypoints"],
)
def test_each_kind_of_yolo_line_gives_its_box(line, about, tmp_path):
    assert (
        boxes(lay_out(tmp_path, FLAT | {"labels/1.txt": line, "d.yaml": f"names: [red]\n{about}"}))
        == BOXES[:1]
    )


@pytest.mark.parametrize("turn", [5, 6, 7, 8])
@pytest.mark.parametrize("tool_turns", [False, True])
def test_coco_boxes_in_a_photo_on_its_side(turn, tool_turns, tmp_path):
    on_side = {5: SCENE.swapaxes(0, 1), 6: np.rot90(SCENE), 7: np.rot90(SCENE, 2).swapaxes(0, 1)}
    stored = SCENE if not tool_turns else on_side.get(turn, np.rot90(SCENE, -1))
    Image.fromarray(stored).save(tmp_path / "1.png", "JPEG", subsampling=0, exif=orientation(turn))
    found = boxes(lay_out(tmp_path, {"a.json": COCO}))
    assert found == [(label, size if tool_turns else size[::-1], fill) for label, size, fill in BOXES]


def test_a_camera_traps_coco_labels_whole_photos(tmp_path):
    traps = COCO | {"images": [{"id": "a", "file_name": "1.png"}]}
    traps["annotations"] = [{"image_id": "a", "category_id": 7}, COCO["annotations"][1] | {"image_id": "a"}]
    assert boxes(lay_out(tmp_path, {"a.json": traps, "1.png": SCENE})) == [("red", (80, 40), None), BOXES[1]]


def coco_with(**changes):
    notes = [*COCO["annotations"], COCO["annotations"][0] | changes]
    return {"a.json": COCO | {"annotations": notes}, "1.png": SCENE}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (coco_with(iscrowd=1), "crowds: '1.png'"),
        (coco_with(bbox=[90, 0, 5, 5]), "outside their photo: '1.png'"),
        (coco_with(bbox=[0.1, 0.1, 0.5, 0.5]), "pixels, not fractions"),
        (FLAT | {"images/2.png": SCENE}, "without a file of boxes: '2.png'"),
    ],
)
def test_what_is_left_out_of_a_data_set_is_named(files, message, tmp_path):
    with pytest.warns(FewclipWarning, match=message):
        assert boxes(lay_out(tmp_path, files)) == BOXES


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {
                "a.json": COCO | {"categories": [c | {"name": None} for c in COCO["categories"]]},
                "1.png": SCENE,
            },
            "NoneType",
        ),
        (FLAT | {"labels/1.txt": LINES + "2 0.5 0.5 0.1 0.1"}, r"1\.txt, line 3: class 2 is not among"),
        (FLAT | {"labels/1.txt": "0 16 8 24 16"}, "line 1: 24 is not a fraction"),
        (FLAT | {"labels/1.txt": LINES + "0 0,5 0,5 0,1 0,1"}, "line 3: .* is not numbers"),
        (FLAT | {"labels/1.txt": LINES + "0 nan 0.5 0.1 0.1"}, "line 3: .*not finite"),
        (FLAT | {"labels/1.txt": "Car 0.0 0 1.5"}, r"1\.txt is in no known format"),
        (FLAT | {"data.yaml": "names: [red"}, "is not YAML"),
        (FLAT | {"data.yaml": "names: [a, b]\ntrain: gone/train/images"}, "which is not there"),
        ({"JPEGImages/1.png": SCENE, "Annotations/1.xml": "<annotation/>"}, "holds no labelled photos"),
        (coco_with(category_id=9), "category 9, which is not listed"),
        (coco_with(bbox=[1, 2, 3]), "wrong kind"),
        ({"a.json": COCO}, "there is no file '1.png'"),
        ({"a.json": json.dumps(COCO)[:-9]}, "is not JSON"),
        ({"a.json": COCO, "b.json": COCO}, "several label files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_data_set_names_the_cause(files, message, tmp_path):
    with pytest.raises(FewclipError, match=message):
        labelled_images(lay_out(tmp_path, files))


def test_class_folders_stay_so_whatever_lies_in_them(tmp_path):
    files = {"cat/1.png": SCENE, "cat/1.txt": LINES, "images/1.png": SCENE, "a.json": COCO, "a.csv": CLEAN}
    assert labelled_images(lay_out(tmp_path, files))[1] == ["cat", "images"]


def test_frames_keep_their_boxes_in_order_and_an_empty_frame_stays(tmp_path):
    make(tmp_path, "images/a.jpg", "images/b.jpg")
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text("1 .75 .5 .5 1\n0 .25 .5 .5 1\n")
    (tmp_path / "labels/b.txt").write_text("")
    (tmp_path / "classes.txt").write_text("nut\nbolt\n")
    assert labelled_frames(tmp_path) == [
        Frame(
            tmp_path / "images/a.jpg",
            (LabelledBox("bolt", (0.5, 0, 0.5, 1)), LabelledBox("nut", (0, 0, 0.5, 1))),
        ),
        Frame(tmp_path / "images/b.jpg"),
    ]
