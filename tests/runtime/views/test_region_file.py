import json

import numpy as np
import pytest
from PIL import Image

from fewclip.base.errors import FewclipError
from fewclip.runtime.views.region_file import read_regions

BOXES = [(0.25, 0.5, 0.5, 0.25), (0, 0, 0.125, 1)]


def check(path, names):
    regions = read_regions(path)
    assert list(regions) == names
    np.testing.assert_allclose(list(regions.values()), BOXES)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Tür 1,0.25,0.5,0.5,0.25\n007,0,0,0.125,1\n", "utf-8"),
        ('Name, X, Y, W, H\r\n"Tür 1", .25, .5, .5, .25\r\n\r\n007, 0, 0, .125, 1\r\n,,,,', "utf-8-sig"),
        ("sep=;\nregion;x;y;width;height\nTür 1;0,25;0,5;0,5;0,25\n007;0;0;0,125;1;\n", "utf-8"),
        ("Tür 1\t25%\t50%\t50%\t25%\n007\t0%\t0%\t12.5%\t100%", "utf-16"),
        (",x_min,x_max,y_min,y_max,name\n0,.25,.75,.5,.75,Tür 1\n1,0,.125,0,1,007", "utf-8"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text, encoding):
    (path := tmp_path / "bays.csv").write_bytes(text.encode(encoding))
    check(path, ["Tür 1", "007"])


def test_a_yolo_file_gives_centres(tmp_path):
    (path := tmp_path / "frame.txt").write_text("0 0.5 0.625 0.5 0.25\n0 0.0625 0.5 0.125 1\n")
    check(path, ["1", "2"])


@pytest.mark.parametrize(("classes", "names"), [([1, 2], ["door", "gate"]), ([1, 1], ["1", "2"])])
def test_a_labelled_frame_is_named_by_its_labels_if_they_differ(tmp_path, classes, names):
    Image.new("RGB", (80, 40)).save(tmp_path / "frame.png")
    notes = [
        {"image_id": 0, "category_id": kind, "bbox": np.multiply(box, (80, 40, 80, 40)).tolist()}
        for kind, box in zip(classes, BOXES, strict=True)
    ]
    coco = {
        "images": [{"id": 0, "file_name": "frame.png", "width": 80, "height": 40}],
        "categories": [{"id": 1, "name": "door"}, {"id": 2, "name": "gate"}],
        "annotations": notes,
    }
    (tmp_path / "bays.json").write_text(json.dumps(coco))
    check(tmp_path / "bays.json", names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no boxes"),
        ("a,608,526,167,128", "seems to be in pixels"),
        ("a,0,0,1", "is not a name and four numbers"),
        ("a,0,0,1,1\na,0,0,.5,.5", "two regions are named 'a'"),
        ("name,cx,cy,w,h\na,.5,.5,1,1", "the headings are"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, message):
    (path := tmp_path / "bays.csv").write_text(text)
    with pytest.raises(FewclipError, match=f"bays.csv.*{message}"):
        read_regions(path)
