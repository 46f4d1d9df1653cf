"""Folders as people name them, and masks beside the photos."""

import pytest
from PIL import Image

from fewclip.runtime import FewclipError
from fewclip.runtime.inspector.sets import gather, gather_for_fit
from tests.parts import part, quiet, write_parts

pytestmark = quiet


def laid_out(root, *folders):
    for folder in folders:
        write_parts(root / folder, [part(0, size=(16, 16))])
    return root


def labels(found, root):
    return {str(path.parent.relative_to(root)): label for path, label in zip(*found, strict=True)}


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("normal", "abnormal"),
        ("OK", "NG"),
        ("Good", "scratch"),
        ("ok_front", "def_front"),
        ("Non-defective", "Defective"),
        ("defect_free", "not ok"),
        ("NoDefects", "no label"),
        ("flawless fabric", "fabric with a local defect"),
    ],
)
def test_the_usual_names_are_known(tmp_path, good, bad):
    laid_out(tmp_path, good, bad)
    for found in (gather_for_fit(tmp_path), gather(tmp_path, None)):
        assert labels(found, tmp_path) == {good: "good", bad: bad}


@pytest.mark.parametrize("names", [("A", "B"), ("positive", "negative"), ("parts", "rejects")])
def test_folders_that_could_be_either_are_asked_about(tmp_path, names):
    laid_out(tmp_path, *names)
    with pytest.raises(FewclipError, match="--good NAME"):
        gather_for_fit(tmp_path)
    assert labels(gather_for_fit(tmp_path, names[0].lower()), tmp_path) == {
        names[0]: "good",
        names[1]: names[1],
    }
    assert gather_for_fit(tmp_path, "*")[1] == ["good", "good"]
    with pytest.raises(FewclipError, match="no folder is named 'C'"):
        gather_for_fit(tmp_path, "C")


def test_folders_inside_the_good_one_are_good_and_a_whole_data_set_is_refused(tmp_path):
    laid_out(tmp_path, "train/good/monday", "train/good/tuesday", "test/crack")
    assert (
        gather_for_fit(tmp_path / "train")[1]
        == gather_for_fit(tmp_path / "train" / "good")[1]
        == ["good"] * 2
    )
    with pytest.raises(FewclipError, match="not all of its photos may be good"):
        gather_for_fit(tmp_path)


def test_masks_are_passed_over_and_photos_of_wrong_labels_are_not(tmp_path):
    laid_out(tmp_path, "good", "crack", "label")
    part(1).save(tmp_path / "crack" / "01.jpg")
    (mask := Image.new("L", (16, 16))).paste(255, (2, 2, 6, 6))
    for name in ("crack/00_mask.png", "crack/01.png", "ground_truth/crack/00.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        mask.save(tmp_path / name)
    for _, found in (gather(tmp_path, None), gather_for_fit(tmp_path)):
        assert found == ["crack", "crack", "good", "label"]
