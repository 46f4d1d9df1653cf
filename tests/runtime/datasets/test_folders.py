import io
import os
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewclip.base.errors import FewclipError, FewclipWarning
from fewclip.runtime.datasets import data_set
from fewclip.runtime.datasets.folders import draw_shots, find_images, labelled_images

pytestmark = pytest.mark.filterwarnings("error::fewclip.base.errors.FewclipWarning")


def make(root, *names, data=None):
    photo = io.BytesIO()
    Image.new("RGB", (4, 4)).save(photo, "JPEG")
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(photo.getvalue() if data is None else data)


def found(root):
    return [path.relative_to(root).as_posix() for path in find_images(root)]


def labelled(root):
    paths, labels = labelled_images(root)
    return [(path.relative_to(root).as_posix(), label) for path, label in zip(paths, labels, strict=True)]


def test_images_come_sorted_from_any_depth(tmp_path):
    make(tmp_path, "c.jpg", "b/z/1.PNG", "b/2.heic", "a.jpg", "d.jpg/3.jpg")
    assert found(tmp_path) == ["a.jpg", "b/2.heic", "b/z/1.PNG", "c.jpg", "d.jpg/3.jpg"]


def test_later_folders_are_not_read_until_needed(tmp_path):
    make(tmp_path, "a/1.jpg", "b/1.jpg")
    images = find_images(tmp_path)
    next(images)
    make(tmp_path, "b/2.jpg")
    assert [path.name for path in images] == ["1.jpg", "2.jpg"]


def test_a_file_or_a_missing_path_yields_itself(tmp_path):
    make(tmp_path, ".notes.txt", data=b"text")
    for path in (tmp_path / ".notes.txt", tmp_path / "missing"):
        assert list(find_images(str(path))) == [path]


def test_nothing_to_find_is_an_error(tmp_path):
    make(tmp_path, "a/notes.txt", data=b"text")
    with pytest.raises(FewclipError, match="holds no images"):
        found(tmp_path)
    with pytest.raises(FewclipError, match="as a path"):
        list(find_images(""))


def test_hidden_system_and_sidecar_files_are_passed_over(tmp_path):
    root = tmp_path / ".cache"
    make(root, "cat/a.jpg", "cat/._a.jpg", "cat/a.THM", "cat/a.CR2", "cat/@eaDir/a.jpg/t.jpg")
    make(root, "__MACOSX/cat/a.jpg", ".ipynb_checkpoints/a.jpg", "$RECYCLE.BIN/a.jpg")
    make(root, "cat/a.xmp", "cat/a.jpg.json", "cat/Thumbs.db", ".DS_Store", data=b"BMW, a list of models")
    make(root, "cat/a.MOV", data=b"\0\0\0\x14ftypqt  \0\0\0\0qt  ")
    os.mkfifo(root / "cat/pipe")
    assert labelled(root) == [("cat/a.jpg", "cat")]
    assert found(root) == ["cat/a.jpg"]


def test_no_photo_is_passed_over_for_its_name_or_its_state(tmp_path):
    make(tmp_path, "a", "b.jpg_large", "c.txt", "d 12.30.01")
    make(tmp_path, "e.jpg", "f.cr3", "g.jxl", data=b"")
    (tmp_path / "h.jpg").symlink_to("gone")
    assert found(tmp_path) == ["a", "b.jpg_large", "c.txt", "d 12.30.01", "e.jpg", "f.cr3", "g.jxl", "h.jpg"]


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() == 0, reason="needs file permissions")
def test_a_folder_that_cannot_be_listed_is_left_for_the_reader_to_report(tmp_path):
    make(tmp_path, "a/1.jpg", "b/1.jpg")
    (tmp_path / "a").chmod(0)
    try:
        assert found(tmp_path) == ["a", "b/1.jpg"]
    finally:
        (tmp_path / "a").chmod(0o700)


def test_links_are_followed_and_loops_are_not(tmp_path):
    make(tmp_path, "shots/cat/1.jpg", "elsewhere/2.jpg", "3.jpg")
    root = tmp_path / "shots"
    links = {
        "dog": "../elsewhere",
        "cat/3.jpg": "../../3.jpg",
        "cat/self": ".",
        "cat/up": "..",
        "cat/top": "../..",
    }
    for name, target in (links | {"cat/knot": "knot"}).items():
        (root / name).symlink_to(target)
    assert labelled(root) == [("cat/1.jpg", "cat"), ("cat/3.jpg", "cat"), ("dog/2.jpg", "dog")]
    assert found(root) == ["cat/1.jpg", "cat/3.jpg", "dog/2.jpg"]


def test_any_name_is_a_class_and_two_unicode_forms_are_one(tmp_path):
    make(tmp_path, "caf\u00e9/1.jpg", "cafe\u0301/2.jpg", "猫/day 1/🐈.jpg", "<b>=1/1.jpg")
    assert labelled_images(tmp_path)[1] == ["<b>=1", "café", "café", "猫"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_an_undecodable_name_is_fine_for_a_file_and_not_for_a_class(tmp_path):
    make(tmp_path, "cat/\udce9.jpg")
    assert labelled(tmp_path) == [("cat/\udce9.jpg", "cat")]
    make(tmp_path, "caf\udce9/1.jpg")
    with pytest.raises(FewclipError, match=r"caf\\udce9.*UTF-8"):
        labelled(tmp_path)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "does not exist"),
        ([".thumbnails/1.jpg"], "holds no images"),
        (["1.jpg"], "photos but no class folders"),
        (["train/cat/1.jpg", "test/cat/1.jpg"], "splits.*such as .*train$"),
        (["Train/1.jpg", "Val/1.jpg"], "splits.*such as .*Train$"),
        (["train/cat/1.jpg", "test/1.jpg", "extra/1.jpg"], "splits"),
        (["train/cat/1.jpg"], "splits"),
    ],
)
def test_a_wrong_layout_is_named(names, message, tmp_path):
    make(tmp_path / "shots", *names)
    with pytest.raises(FewclipError, match=message):
        labelled_images(tmp_path / "shots")


@pytest.mark.parametrize("classes", [["bus", "train"], ["invalid", "valid"], ["train"]])
def test_a_class_may_share_its_name_with_a_split(classes, tmp_path):
    make(tmp_path, *(f"{name}/1.jpg" for name in classes))
    assert labelled_images(tmp_path)[1] == classes


def test_what_is_left_out_gets_a_warning(tmp_path):
    make(tmp_path, "cat/1.jpg", "loose.jpg")
    (tmp_path / "dog").mkdir()
    with pytest.warns(FewclipWarning, match="no images: 'dog'"), pytest.warns(match="'loose.jpg'"):
        assert labelled(tmp_path) == [("cat/1.jpg", "cat")]


@pytest.mark.parametrize(("limit", "what"), [("MAX_EXAMPLES", "examples"), ("MAX_CLASSES", "classes")])
def test_limits(limit, what, tmp_path, monkeypatch):
    monkeypatch.setattr(data_set, limit, 2)
    make(tmp_path, "a/1.jpg", "b/1.jpg")
    assert labelled_images(tmp_path)[1] == ["a", "b"]
    make(tmp_path, "c/1.jpg")
    with pytest.raises(FewclipError, match=f"limit of 2 {what}"):
        labelled_images(tmp_path)


@given(st.lists(st.sampled_from("abc")), st.integers(1, 5), st.integers(0, 2**64))
def test_a_draw_takes_at_most_that_many_of_each_class(labels, shots, seed):
    drawn = draw_shots(labels, shots, seed)
    assert drawn == sorted(set(drawn))
    assert Counter(labels[i] for i in drawn) == {k: min(n, shots) for k, n in Counter(labels).items()}
    assert set(drawn) <= set(draw_shots(labels, shots + 1, seed))


def test_a_draw_depends_on_the_seed_and_not_on_other_classes():
    labels = ["a"] * 100
    assert draw_shots(labels, 4, 0) != draw_shots(labels, 4, 1)
    assert draw_shots(["b", *labels], 4, 0) == [0, *(i + 1 for i in draw_shots(labels, 4, 0))]


@pytest.mark.parametrize(("shots", "seed"), [(0, 0), (1.5, 0), (True, 0), (1, -1), (1, None)])
def test_a_draw_checks_its_arguments(shots, seed):
    with pytest.raises(FewclipError, match="whole number"):
        draw_shots(["a"], shots, seed)


NAS = """#snapshot #recycle #Recycle @Recycle @Recently-Snapshot @eaDir @tmp @__thumb .@__thumb @Transcode
~snapshot .snapshot .zfs .recycle .wdmc .AppleDouble .Trash-1000 trashbox RECYCLER"""


@pytest.mark.parametrize("name", [*NAS.split(), "Network Trash Folder", "Temporary Items"])
def test_what_a_nas_puts_in_a_share_is_passed_over(name, tmp_path):
    make(tmp_path, "cat/1.jpg", f"{name}/cat/1.jpg", f"cat/{name}/1.jpg")
    assert labelled(tmp_path) == [("cat/1.jpg", "cat")]


def test_a_class_may_look_like_a_systems_folder(tmp_path):
    classes = ["#1", ".22 calibre", "@home", "recycle", "recycler", "snapshot", "trash"]
    make(tmp_path, *(f"{name}/1.jpg" for name in classes), ".22 calibre/.2.jpg.Xk3d9a")
    assert labelled_images(tmp_path)[1] == classes


def test_a_hidden_folder_of_photos_gets_a_warning(tmp_path):
    make(tmp_path, "cat/1.jpg", ".NET logo/1.jpg")
    make(tmp_path, ".vscode/settings.json", data=b"{}")
    with pytest.warns(FewclipWarning, match=r"hidden folders with photos: '\.NET logo';"):
        assert labelled_images(tmp_path)[1] == ["cat"]
