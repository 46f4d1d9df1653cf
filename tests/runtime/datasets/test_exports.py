"""Exports of Label Studio, CVAT, Roboflow, labelme and others, with the fields that each tool writes."""

import csv
import io
import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

from fewclip.base.errors import FewclipError, FewclipWarning
from fewclip.runtime.datasets.folders import labelled_frames, labelled_images, read_set
from fewclip.runtime.images.image import open_image, source_name
from tests.runtime.datasets.test_data_sets import BOXES, COCO, FLAT, LINES, SCENE, boxes, lay_out
from tests.runtime.images.test_images import orientation

pytestmark = pytest.mark.filterwarnings("error::fewclip.base.errors.FewclipWarning")
RED, BLUE = (16, 8, 40, 24), (48, 16, 80, 40)


def labelled(source, root, **how):
    paths, labels = labelled_images(source, **how)
    return [(path.relative_to(root).as_posix(), label) for path, label in zip(paths, labels, strict=True)]


def voc(name="1.png", size=(80, 40), things=(("red", RED), ("no", BLUE)), more=""):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format
    part = f"<part><name>hand</name>{box(1, 1, 5, 5)}</part>"
    objects = "".join(f"<object><name>{n}</name>{part}{box(*edges)}{more}</object>" for n, edges in things)
    stated = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>\n<filename>{name}</filename>{stated}{objects}</annotation>"


def labelme(*shapes, path="1.png", size=(80, 40), flags=()):
    keys = ("label", "shape_type", "points", "group_id")
    return {
        "imagePath": path,
        "flags": dict(flags),
        "shapes": [dict(zip(keys, shape, strict=False)) for shape in shapes],
        "imageData": "A" * 200_000,
        "imageHeight": size[1],
        "imageWidth": size[0],
    }


def studio_csv(column, cells):
    """Label Studio sorts its columns, and quotes all but numbers."""
    own = {
        "annotation_id": 4,
        "annotator": "1",
        "created_at": "2026-01-01T10:00:00Z",
        "id": 9,
        "lead_time": 2.5,
    }
    rows = [own | {"image": path, column: c if isinstance(c, str) else json.dumps(c)} for path, c in cells]
    writer = csv.DictWriter(text := io.StringIO(), sorted(rows[0]), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def task(image, *values, size=(80, 40)):
    results = [{"original_width": size[0], "original_height": size[1], "value": value} for value in values]
    return {"data": {"image": image}, "annotations": [{"result": results, "was_cancelled": False}]}


SHAPES = [("red", "rectangle", [[40, 24], [16, 8]]), ("no", "polygon", [[48, 16], [80, 20], [60, 40]])]
PERCENTS = [
    {"x": 20, "y": 20, "width": 30, "height": 40, "rotation": 0, "rectanglelabels": ["red"]},
    {"points": [[60, 40], [100, 50], [70, 100]], "polygonlabels": ["no"]},
]
UPLOAD = "/data/upload/1/3f2a9c1e-1.png"
MASK = {"iscrowd": 1, "segmentation": {"counts": [648, 16, 24], "size": [40, 80]}}
CVAT_MASK = COCO["annotations"][0] | MASK | {"attributes": {"occluded": False}}
EXPORTS = {
    "voc": {
        "JPEGImages/1.png": SCENE,
        "Annotations/1.xml": voc(),
        "SegmentationClass/1.png": 0 * SCENE,
        "SegmentationObject/1.png": 0 * SCENE,
    },
    "voc in its kit": {"VOC2012/JPEGImages/1.png": SCENE, "VOC2012/Annotations/1.xml": voc()},
    "labelImg, renamed": {"belt/1.png": SCENE, "belt/1.xml": voc("IMG_7.jpg", size=(0, 0))},
    "voc of another name": {"images/1.png": SCENE, "xml/first.xml": voc()},
    "voc of larger photos": {
        "1.png": SCENE,
        "1.xml": voc(size=(160, 80), things=[("red", np.multiply(RED, 2)), ("no", np.multiply(BLUE, 2))]),
    },
    "labelme": {"1.png": SCENE, "1.json": labelme(*SHAPES)},
    "labelme apart": {"day 1/1.png": SCENE, "out/1.json": labelme(*SHAPES, path="..\\day 1\\1.png")},
    "labelme's groups": {
        "1.png": SCENE,
        "1.json": labelme(
            ("red", "mask", [[16, 8], [20, 24]], 0),
            ("red", "polygon", [[30, 9], [40, 9], [35, 20]], 0),
            SHAPES[1],
        ),
    },
    "coco beside any folder": {"belt/1.png": SCENE, "result.json": COCO},
    "coco in a zip's folder": {"export/images/1.png": SCENE, "export/result.json": COCO},
    "cvat's mask": {"1.png": SCENE, "a.json": COCO | {"annotations": [CVAT_MASK, COCO["annotations"][1]]}},
    "cvat's ultralytics": {
        "data.yaml": "names:\n  0: red\n  1: no\npath: .\nTrain: Train.txt",
        "Train.txt": "data/images/Train/1.png\n",
        "images/Train/1.png": SCENE,
        "images/Validation/1.png": 0 * SCENE,
        "labels/Train/1.txt": LINES,
    },
    "yolo beside any folder": {"belt/1.png": SCENE, "belt/1.txt": LINES, "belt/classes.txt": "red\nno"},
    "yolo in a zip's folder": {
        "v1/data.yaml": "names: [red, no]",
        "v1/images/1.png": SCENE,
        "v1/labels/1.txt": LINES,
    },
    "yolo with nc": FLAT | {"data.yaml": "nc: 2\ntrain: images"},
    "label studio's json": {"photos/1.png": SCENE, "project-1.json": [task(UPLOAD, *PERCENTS)]},
    "label studio's csv": {
        "3f2a9c1e-1.png": SCENE,
        "project-1.csv": studio_csv("label", [(UPLOAD, PERCENTS)]),
    },
    "tensorflow's table": {
        "train/1.png": SCENE,
        "train/_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
        "1.png,80,40,red,16,8,40,24\n1.png,80,40,no,48,16,80,40",
    },
    "retinanet's table": {"1.png": SCENE, "a.csv": "1.png,16,8,40,24,red\n1.png,48,16,80,40,no"},
    "makesense's table": {
        "1.png": SCENE,
        "a.csv": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "red,16,8,24,16,1.png,80,40\nno,48,16,32,24,1.png,80,40",
    },
    "a table with decimals": {
        "1.png": SCENE,
        "a.csv": "file,class,x,y,w,h\n1.png,red,16.001,8.002,24,16\n1.png,no,48,16,32,24",
    },
    "a table of fractions": {
        "1.png": SCENE,
        "a.csv": "Datei;Klasse;x_center;y_center;w;h\n1.png;red;0,35;0,4;0,3;0,4\n1.png;no;0,8;0,7;0,4;0,6",
    },
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_the_boxes_that_were_drawn(name, tmp_path):
    assert boxes(lay_out(tmp_path, EXPORTS[name])) == BOXES


@pytest.mark.parametrize(("name", "file"), [("voc", "Annotations/1.xml"), ("labelme apart", "out/1.json")])
def test_one_photos_label_file_is_a_set(name, file, tmp_path):
    assert boxes(lay_out(tmp_path, EXPORTS[name]) / file) == BOXES


def test_vocs_lists_are_its_splits_and_an_empty_frame_stays(tmp_path):
    files = EXPORTS["voc"] | {f"JPEGImages/{n}.png": SCENE for n in (2, 3, 4)}
    files |= {"Annotations/2.xml": voc("2.png", things=[]), "Annotations/3.xml": voc("3.png")}
    lists = {"train": "1\r\n2\r\n", "val": "3\n", "trainval": "1\n2\n3\n", "red_val": "1 1\n"}
    lay_out(tmp_path, files | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    train, held_out = read_set(tmp_path), read_set(tmp_path, testing=True)
    assert [(f.path.name, len(f.boxes)) for f in train.frames] == [("1.png", 2), ("2.png", 0)]
    assert [f.path.name for f in held_out.frames] == ["3.png"]
    assert train.warnings() == ["left out photos without a label file: '4.png'"]


def phone_photo(path, turn=6):
    stored = {6: np.rot90(SCENE), 3: np.rot90(SCENE, 2)}[turn]
    Image.fromarray(stored).save(path, "JPEG", subsampling=0, quality=95, exif=orientation(turn))


@pytest.mark.parametrize("stated", [(80, 40), (40, 80)], ids=["upright", "as stored"])
def test_label_studio_draws_on_the_upright_photo_whatever_size_it_states(stated, tmp_path):
    phone_photo(tmp_path / "1.png")
    outline = (np.array([[0.6, 0.4], [1, 0.5], [0.7, 1]]) * stated).ravel().tolist()
    around = (np.array([[0.6, 0.4], [0.4, 0.6]]) * stated).ravel().tolist()
    notes = [COCO["annotations"][0], COCO["annotations"][1] | {"bbox": around, "segmentation": [outline]}]
    photo = COCO["images"][0] | {"width": stated[0], "height": stated[1]}
    export = COCO | {"images": [photo], "annotations": notes, "info": {"contributor": "Label Studio"}}
    assert boxes(lay_out(tmp_path, {"result.json": export})) == BOXES


def test_boxes_that_fit_only_the_upright_photo_are_upright(tmp_path):
    phone_photo(tmp_path / "1.png")
    assert boxes(lay_out(tmp_path, {"1.xml": voc(size=(40, 80))})) == BOXES


def test_a_tool_that_ignored_exif_did_so_for_an_upside_down_photo_too(tmp_path):
    phone_photo(tmp_path / "1.png")
    phone_photo(tmp_path / "2.png", 3)
    files = {"1.xml": voc(size=(40, 80), things=[("red", (8, 40, 24, 64))])}
    files["2.xml"] = voc("2.png", things=[("red", (40, 16, 64, 32))])
    assert boxes(lay_out(tmp_path, files)) == BOXES[:1] * 2


# A bar of 40 x 10 pixels, turned 30 degrees clockwise about (50, 30). Its left half is red, its right blue.
CORNERS = np.array([[35.18, 15.67], [69.82, 35.67], [64.82, 44.33], [30.18, 24.33]])
UNTURNED = {"image_id": 5, "category_id": 7, "bbox": [30, 25, 40, 10], "segmentation": []}
TURNED = {
    "cvat's coco": {
        "a.json": COCO
        | {
            "images": [COCO["images"][0] | {"width": 100, "height": 60}],
            "annotations": [UNTURNED | {"attributes": {"occluded": False, "rotation": 30.0}}],
        }
    },
    "cvat's voc": {
        "1.xml": voc(
            size=(100, 60),
            things=[("red", (30, 25, 70, 35))],
            more="<attributes><attribute><name>rotation</name><value>30.0</value></attribute></attributes>",
        )
    },
    "labelme": {"1.json": labelme(("red", "oriented_rectangle", CORNERS.tolist()), size=(100, 60))},
    "yolo, from any corner": {
        "1.txt": "0 " + " ".join(map(str, np.roll(CORNERS / (100, 60), 1, axis=0).ravel())),
        "classes.txt": "red",
    },
    "label studio": {
        "a.json": [
            task(
                UPLOAD,
                PERCENTS[0] | {"x": 35.18, "y": 26.12, "width": 40, "height": 100 / 6, "rotation": 30},
                size=(100, 60),
            )
        ]
    },
}


@pytest.mark.parametrize("name", TURNED)
def test_a_turned_box_is_cut_out_turned(name, tmp_path):
    pen, (a, b, c, d) = ImageDraw.Draw(photo := Image.new("RGB", (100, 60))), CORNERS
    pen.polygon(np.ravel([a, (a + b) / 2, (c + d) / 2, d]).tolist(), "red")
    pen.polygon(np.ravel([(a + b) / 2, b, c, (c + d) / 2]).tolist(), "blue")
    (region,), _ = labelled_images(lay_out(tmp_path, TURNED[name] | {"1.png": np.asarray(photo)}))
    cut = np.asarray(open_image(region))
    assert cut.shape == (10, 40, 3) and cut[1:-1, 1:18, 0].mean() > 240 < cut[1:-1, 22:-1, 2].mean()
    assert region.angle == pytest.approx(30, abs=0.1) and "&angle=" in source_name(region)
    np.testing.assert_allclose(region.corners((100, 60)), CORNERS, atol=0.1)


@pytest.mark.parametrize(
    ("red", "blue"),
    [
        ("7", "12"),
        ("0.93 1", "0.5 2"),
        ("1 0.93", "1 0.5"),
        ("0.3 0.3 2 0 0 0", "0.7 0.6 1 0.9 0.9 2"),
        ("0.3 0.3 2 0.4 0.5 2 0.88 3", "0.7 0.6 1 0.9 0.9 2 0.7 4"),
        ("0.3 0.3 0.4 0.5", "0.7 0.6 0.9 0.9"),
        ("0.3 0.3 0.97 0.4 0.5 0.2", "0.7 0.6 0.8 0.9 0.9 0.5"),
    ],
    ids=["track", "confidence, track", "track, confidence", "keypoints", "tracked", "bare", "predicted"],
)
def test_what_follows_a_yolo_box_is_passed_over(red, blue, tmp_path):
    lines = "\n".join(map(" ".join, zip(LINES.splitlines(), (red, blue), strict=True)))
    assert boxes(lay_out(tmp_path, FLAT | {"labels/1.txt": lines})) == BOXES


@pytest.mark.parametrize("endings", [("", ""), (" 0.9", " 0.8"), (" 0.9 1", " 0.8 2")], ids=len)
@pytest.mark.parametrize(
    "outlines",
    [
        ("0 .2 .2 .5 .2 .5 .6 .2 .6", "1 .6 .4 1 .4 1 1 .6 1"),
        ("0 .4 .4 .5 .3 .4 .2 .2 .3 .3 .6", "1 .8 .7 .6 .6 .7 .4 1 .5 .9 1"),
    ],
    ids=["rectangles", "pentagons"],
)
def test_yolo_outlines_stay_outlines(outlines, endings, tmp_path):
    lines = "\n".join(map("".join, zip(outlines, endings, strict=True)))
    assert boxes(lay_out(tmp_path, FLAT | {"labels/1.txt": lines})) == BOXES


def test_yolo_classes_without_names_are_numbers(tmp_path):
    files = {"images/1.png": SCENE, "labels/1.txt": LINES, "data.yaml": "train: images\nnc: 3"}
    with pytest.warns(FewclipWarning, match="classes are numbers"):
        assert labelled_images(lay_out(tmp_path, files) / "data.yaml")[1] == ["0", "1"]


def test_cocos_own_crowds_stay_out(tmp_path):
    crowd = COCO["annotations"][0] | MASK | {"bbox": [0, 0, 70, 30]}
    lay_out(tmp_path, {"1.png": SCENE, "a.json": COCO | {"annotations": [*COCO["annotations"], crowd]}})
    with pytest.warns(FewclipWarning, match="crowds"):
        assert boxes(tmp_path) == BOXES


PETS = {"shots/my cat.png": SCENE, "shots/2.png": SCENE}
UPLOADS = ["/data/upload/1/3f2a9c1e-my_cat.png", "/data/local-files/?d=pets%5C2.png"]
LISTS = {
    "label studio's csv": {"a.csv": studio_csv("animal", zip(UPLOADS, ["cat", "dog"], strict=True))},
    "json in cells": {
        "a.csv": studio_csv("choice", zip(UPLOADS, [{"choices": ["cat"]}, ["dog"]], strict=True))
    },
    "a taxonomy": {
        "a.json": [task(u, {"taxonomy": [["pet", n]]}) for u, n in zip(UPLOADS, ["cat", "dog"], strict=True)]
    },
    "pandas' lists": {"a.csv": "path,label\nshots/my cat.png,['cat']\nshots/2.png,['dog']"},
    "roboflow": {"shots/_classes.csv": "filename, cat, dog, Unlabeled\nmy cat.png, 1, 0, 0\n2.png, 0, 1, 0"},
    "pandas' dummies": {"a.csv": "file,cat,dog\nmy cat.png,1.0,0.0\n2.png,0.0,1.0"},
    "caffe": {"train.txt": "shots/my cat.png 0\rshots/2.png 1\r\n", "synsets.txt": "cat\ndog"},
    "a list from a spreadsheet": {"a.txt": "shots/my cat.png cat,\nshots/2.png dog,"},
    "numpy's dummies": {"a.csv": "file,cat,dog\nmy cat.png,1e+00,0.000e+00\n2.png,0,1"},
    "paddle": {"train_list.txt": "./shots/my cat.png\t0\n./shots/2.png\t1", "label.txt": "0 cat\n1 dog"},
    "mmpretrain": {
        "meta/train.txt": "my cat.png 0\n2.png 1",
        "meta/val.txt": "2.png 0",
        "classes.txt": "cat\ndog",
    },
    "another machine's": {"a.txt": "C:\\sets\\shots\\my cat.png cat\nC:\\sets\\shots\\2.png dog"},
    "labelme's flags": {
        "shots/my cat.json": labelme(path="my cat.png", flags={"cat": True, "dog": False}),
        "shots/2.json": labelme(path="2.png", flags={"cat": False, "dog": True}),
    },
}


@pytest.mark.parametrize("name", LISTS)
def test_a_folder_beside_a_label_file_is_no_class(name, tmp_path):
    found = labelled(lay_out(tmp_path, PETS | LISTS[name]), tmp_path)
    assert sorted(found) == [("shots/2.png", "dog"), ("shots/my cat.png", "cat")]


@pytest.mark.parametrize("empty", ["[]", "{}", '"{""choices"": []}"', '"[""""]"'])
def test_an_empty_json_cell_is_no_label(empty, tmp_path):
    lay_out(tmp_path, PETS | {"a.csv": f"image,label\nshots/2.png,[x] done\nshots/my cat.png,{empty}"})
    with pytest.warns(FewclipWarning, match="without a label: 'shots/my cat.png'"):
        assert labelled(tmp_path, tmp_path) == [("shots/2.png", "[x] done")]


def test_a_row_without_a_box_is_an_empty_frame(tmp_path):
    lay_out(tmp_path, {"1.png": SCENE, "2.png": SCENE, "a.csv": "2.png,,,,,\n1.png,16,8,40,24,red"})
    assert [(f.path.name, len(f.boxes)) for f in labelled_frames(tmp_path)] == [("2.png", 0), ("1.png", 1)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"1.png": SCENE, "1.xml": voc(size=(40, 80))},
            "1.png is 80 x 40 pixels, but was labelled at 40 x 80",
        ),
        ({"1.png": SCENE[:, :40], "a.json": COCO}, "40 x 40 pixels, but was labelled at 80 x 40"),
        ({"JPEGImages/1.png": SCENE, "SegmentationClass/1.png": SCENE}, "has masks .* and no boxes"),
        ({"SegmentationClass/1.png": SCENE, "SegmentationObject/1.png": SCENE}, "has masks"),
        ({"images/1.png": SCENE, "masks/1.png": SCENE}, "has masks"),
        ({"train/ok/1.png": SCENE, "test/ok/1.png": SCENE, "masks/cut/1.png": SCENE}, "holds the splits"),
        (PETS | {"a.xml": '<annotations><image name="2.png"/></annotations>'}, r"a\.xml is in no known"),
        (PETS | {"a.json": [{"image": "2.png", "annotations": []}]}, r"a\.json: it is in no known format"),
        (PETS | {"ann/2.png.json": {"objects": []}}, r"2\.png\.json is in no known format"),
        ({"images/1.png": SCENE, "ids.csv": "id,label\n1,cat"}, r"ids\.csv has no column of photos"),
        (PETS | {"a.txt": "shots/2.png 16,8,40,24,0 48,16,80,40,1"}, "several columns"),
        (
            PETS | {"_classes.csv": "filename, cat, dog\n2.png, 1, 1"},
            r"line 2: .*several labels \('cat', 'dog",
        ),
        (PETS | {"a.csv": studio_csv("choice", [(UPLOADS[1], [{"choices": ["a", "b"]}])])}, "several labels"),
        (PETS | {"a.csv": "path,label\n/x/2.png,cat\n/y/2.png,dog"}, "would both be"),
        ({"data/a/2.png": SCENE, "data/b/2.png": SCENE, "a.csv": "/x/2.png,cat"}, "may be .*a/2.png"),
        (PETS | {"a.txt": "shots/2.png 2", "classes.txt": "cat\ndog"}, "class 2 is not among the 2 names"),
        ({"1.png": SCENE, "1.xml": voc()[:-5]}, r"1\.xml has an entry of the wrong kind"),
        (
            PETS | {"a.csv": studio_csv("label", [(UPLOADS[1], '[{"x": 2')])},
            "line 2: a cell's JSON is broken",
        ),
        (PETS | {"a.csv": "file;class;x;y;w;h\n2.png;a;1.400;8;24;16"}, "line 2: 1.400 may mean 1400"),
        (PETS | {"a.csv": 'file,class,x,y,w,h\n2.png,a,"1,400",8,24,16'}, "line 2: 1.400 may mean 1400"),
        ({"1.xml": voc()}, r"1\.xml: there is no file '1.png'"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "",
)
def test_what_fits_no_reading_is_refused(files, message, tmp_path):
    with pytest.raises(FewclipError, match=message):
        labelled_images(lay_out(tmp_path, files))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"mask/1.png": SCENE, "ids.csv": "id,label\n1,cat"},
            "'mask' is the only class, as 'ids.csv' names no",
        ),
        ({"mask/1.png": SCENE, "mask/1.xml": voc(), "no mask/1.png": SCENE}, "not the labels in '1.xml'"),
    ],
)
def test_labels_that_class_folders_leave_unread_get_a_warning(files, message, tmp_path):
    with pytest.warns(FewclipWarning, match=message):
        assert labelled_images(lay_out(tmp_path, files))[1][0] == "mask"
