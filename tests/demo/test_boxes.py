"""In Chromium: drawing by mouse, finger and keyboard, for objects and for a classifier's regions."""

import json
import shutil
import zipfile

import pytest
from PIL import Image
from playwright.sync_api import expect

from fewclip.demo.example_set import tray
from fewclip.runtime import Classifier, Detector, labelled_frames
from tests.conftest import picture
from tests.demo.driving import PHONE

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")]


def near(*boxes):
    return pytest.approx(sum(map(list, boxes), []), abs=0.012)


def test_objects_are_drawn_proposed_corrected_and_taken_away(visit, address, tmp_path):
    for seed in range(2):
        (tmp_path / f"{seed}.jpg").write_bytes(tray(seed)[0])
    user = visit(address).ready()
    user.switch("Find and count objects")
    user.choose("Add frames", sorted(tmp_path.glob("*.jpg")))
    expect(user.find("#still")).to_have_attribute("alt", "0.jpg")
    user.drag((0.1, 0.1), (0.3, 0.3))  # a mouse needs no button first
    user.did("Drew a box of “object”")
    user.page.get_by_label("Name of the object").fill("pill")
    user.page.keyboard.press("Enter")
    user.did("Named a box “pill”")
    expect(user.find("#object-0")).to_be_focused()
    user.drag((0.7, 0.8), (0.5, 0.5))
    user.did("Drew a box of “pill”")
    user.drag((0.6, 0.6), (0.7, 0.55))
    user.did("Moved a box")
    user.drag((0.8, 0.75), (0.9, 1.2))  # by its corner, and past the frame's border
    user.settled()
    assert user.boxes("object") == near((0.1, 0.1, 0.2, 0.2), (0.6, 0.45, 0.3, 0.55))
    user.press("Delete")
    user.did("Removed a box")

    user.find("#draw-object").press("Enter")
    expect(user.find("#object-1.selected")).to_be_focused()
    for key in ["ArrowRight"] * 10 + ["Shift+ArrowDown"] * 5 + ["Enter"]:
        user.page.keyboard.press(key)
    expect(user.page.get_by_label("Name of the object")).to_be_focused()
    user.page.keyboard.type("typo")
    user.page.keyboard.press("Control+z")  # the text, and not the move
    expect(user.page.get_by_label("Name of the object")).to_have_value("pill")
    drawn = (0.1, 0.1, 0.2, 0.2), (0.5, 0.4, 0.2, 0.25)
    assert user.boxes("object") == near(*drawn)

    user.find("#waiting [alt='1.jpg']").click()  # looking at another frame loses no box
    expect(user.find("#overlay .object")).to_have_count(0)
    user.find("#waiting [alt='0.jpg']").click()
    expect(user.find("#overlay .object")).to_have_count(2)
    user.press("Teach this frame")
    expect(user.find("#still")).to_have_attribute("alt", "1.jpg")
    taken = Detector.load(user.download("slim", tmp_path))
    assert [side for _, box in taken.boxes(taken.examples[0].id) for side in box] == near(*drawn)
    answer = taken.predict(tmp_path / "1.jpg")
    assert user.boxes("proposed") == near(*(found.box for found in answer.objects))
    expect(user.find("#counts [data-label=pill] b")).to_have_text(str(answer.counts["pill"]))

    with user.page.expect_download() as download:
        user.press("Download boxes")
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    (frame,) = labelled_frames(tmp_path / "boxes")
    assert [one.label for one in frame.boxes] == ["pill"] * 2
    assert [side for one in frame.boxes for side in one.box] == near(*drawn)

    user.tab("Teach")
    user.press("Remove class", user.card("pill"))
    shutil.copy(tmp_path / "1.jpg", tmp_path / "boxes" / "stray.jpg")
    user.choose("Add a labelled set", tmp_path / "boxes")
    expect(user.find("#left_out li")).to_have_text(
        ["boxes/stray.jpg: not a frame of the set's training part"]
    )
    expect(user.card("pill").locator(".count")).to_have_text("2 boxes")
    assert json.loads((tmp_path / "boxes" / "annotations.json").read_text())["images"][0]["width"] == 640


def test_regions_are_drawn_named_moved_and_corrected_with_a_finger(visit, address, tmp_path):
    frame = Image.new("RGB", (160, 80))
    for left, colour in ((0, "red"), (80, "blue")):
        frame.paste(picture(colour, 3, (80, 80)), (left, 0))
    frame.save(photo := tmp_path / "frame.png")
    user = visit(address, **PHONE).ready()
    user.never_say_unknown()
    user.name("red", "blue")
    user.try_photo(photo)
    user.find("#draw-region").tap()
    expect(user.find("#hint")).to_be_visible()
    user.drag((0.1, 0.1), (0.4, 0.9), finger=True)
    expect(user.find("#region-0.selected")).to_be_visible()
    user.drag((0.9, 0.8), (0.6, 0.2), finger=True)
    expect(user.find("#region-1.selected")).to_be_visible()
    user.find("#draw-region").tap()
    expect(user.find("#hint")).to_be_hidden()
    user.drag((0.75, 0.5), (0.8, 0.6), finger=True)
    user.did("Moved “region 2”")
    user.page.get_by_label("Name of the region").fill("door")
    user.press("blue", user.find("#chosen"))  # with no Enter between
    user.has(red=0, blue=1)
    user.find("#region-0").tap()
    expect(user.page.get_by_label("Name of the region")).to_have_value("region 1")
    user.press("red", user.find("#chosen"))
    user.has(red=1, blue=1)
    expect(user.find("#overlay .region")).to_have_text(["region 1: red", "door: blue"])
    assert user.small_controls() == []

    taken = Classifier.load(user.download("whole", tmp_path))
    assert [*taken.regions["region 1"], *taken.regions["door"]] == near(
        (0.1, 0.1, 0.3, 0.8), (0.65, 0.3, 0.3, 0.6)
    )
    assert user.run_snippet(tmp_path, photo).splitlines() == ["region 1 red", "door blue"]
    user.press("Delete")
    expect(user.find("#overlay .region")).to_have_count(1)
    user.has_focus_near("#try")
