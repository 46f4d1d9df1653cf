"""What differs between browsers, in Firefox and in WebKit: files, dialogs, drawing, keys and the webcam."""

import json
import shutil
import zipfile

import pytest

from fewclip.runtime import Classifier
from tests.conftest import picture
from tests.demo.other_browsers import firefox, wait_until, webkit

pytestmark = pytest.mark.slow
RIGHT_ARROW, DELETE = "\ue014", "\ue017"  # in WebDriver's table of keys
LEFT_OF_REGION = "parseFloat(document.querySelector('#region-0').style.left)"


def teach_try_and_draw(user, address, shots, photo):
    """Returns the first line of the answer, before any region is drawn."""
    picture("blue", 99).save(photo)
    user.open(address)
    user.click("#naming input")
    user.type("red, blue")
    user.click("button", "Add classes")
    for colour in ("red", "blue"):
        user.find(f".class[data-label={colour}]")
        user.evaluate("(document.querySelector('#pick-class').click = () => {}, 1)")  # no chooser opens
        user.click(f".class[data-label={colour}] [data-pick]")
        user.choose("#pick-class", sorted((shots / colour).iterdir())[:3])
        user.find(f".class[data-label={colour}] .count", "3 photos")
    user.click("[type=checkbox]")
    user.find("#last", "off")
    user.choose("#pick-try", [photo])
    user.wait_for("document.querySelector('#still').naturalWidth === 48")
    shown = user.wait_for("document.querySelector('.ranking > div')?.innerText").split()

    user.click(".class[data-label=red] .photo")
    user.click("#viewer button", "blue")
    user.find(".class[data-label=blue] .count", "4 photos")
    user.click("button", "Undo")
    user.find(".class[data-label=blue] .count", "3 photos")

    user.click("#draw-region")
    user.find("#hint")
    user.click("#frame", drag=80)
    user.find("#region-0.selected", "region 1")
    user.wait_for("document.activeElement.id === 'region-0'")
    assert user.evaluate(LEFT_OF_REGION) == pytest.approx(50, abs=1)
    user.type(RIGHT_ARROW * 5)
    user.find("#last", "Moved")
    assert user.evaluate(LEFT_OF_REGION) > 50.5
    user.type(DELETE)
    user.find("#last", "Removed")
    return shown


def test_firefox(address, shots, tmp_path):
    with firefox(tmp_path) as user:
        shown = teach_try_and_draw(user, address, shots, photo := tmp_path / "photo.tif")
        user.click("button", "Save")
        wait_until(lambda: zipfile.is_zipfile(tmp_path / "classifier.zip"), "the download")
        answer = Classifier.load(tmp_path / "classifier.zip").predict(photo)
        assert shown == [answer.label, f"{answer.confidence:.0%}"]

        user.click("button", "Start webcam")
        user.wait_for("document.querySelector('video').videoWidth > 0")
        user.click("button", "Stop webcam")
        user.wait_for("!document.querySelector('video').srcObject.active")
        assert json.loads(user.evaluate("JSON.stringify(faults)")) == []


@pytest.mark.skipif(not shutil.which("WebKitWebDriver"), reason="Debian's webkit2gtk-driver is not installed")
def test_webkit(address, shots, tmp_path):
    with webkit(tmp_path) as user:
        shown = teach_try_and_draw(user, address, shots, tmp_path / "photo.png")
        assert shown[0] == "blue" and user.evaluate("faults") == []
