"""The main paths in Firefox, signed in through another address than 127.0.0.1."""

import time
import zipfile

import pytest

from fewclip.runtime import Classifier
from tests.conftest import picture
from tests.demo.driving import PATIENCE, demo
from tests.demo.firefox import firefox

pytestmark = pytest.mark.slow


def teach(user, label, files):
    user.click(f".class[data-label={label}] [data-pick]")
    user.choose("#pick-class", files)
    user.find(f".class[data-label={label}] .count", f"{len(files)} photos")


def test_sorting_and_inspecting(tiny2, shots, tmp_path):
    (tmp_path / "password").write_text("sesame")
    picture("blue", 99).save(photo := tmp_path / "photo.tif")
    with (
        demo(tiny2, "--host", "127.0.0.2", "--password-file", tmp_path / "password") as address,
        firefox(tmp_path) as user,
    ):
        assert "127.0.0.2" in address
        user.open(address)
        user.type("[type=password]", "sesame")
        user.click("button", "Login")
        user.type("#naming input", "red, blue")
        user.click("button", "Add classes")
        for colour in ("red", "blue"):
            teach(user, colour, sorted((shots / colour).iterdir()))
        user.click("[type=checkbox]")
        user.find("#last", "off")
        user.choose("#pick-try", [photo])
        user.wait_for("document.querySelector('#still').naturalWidth === 48")
        shown = user.wait_for("document.querySelector('.ranking > div').innerText")["value"].split()

        user.click(".class[data-label=red] .photo")
        user.click("#viewer button", "blue")
        user.find(".class[data-label=blue] .count", "7 photos")
        user.click("button", "Undo")
        user.find(".class[data-label=blue] .count", "6 photos")
        for tab, mark in (("Compare", ".ranking"), ("Understand", "#resemblance"), ("Check", "#score")):
            user.click("[role=tab]", tab)
            user.find(f"#panel {mark}")
        user.click("button", "Save")
        deadline = time.monotonic() + PATIENCE / 1000
        while not zipfile.is_zipfile(bundle := tmp_path / "classifier.zip"):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        answer = Classifier.load(bundle).predict(photo)
        assert shown == [answer.label, f"{answer.confidence:.0%}"]

        user.click("button", "Find defects")
        teach(user, "good", sorted((shots / "red").iterdir()))
        user.click("button", "Start webcam")
        user.wait_for("document.querySelector('video').videoWidth > 0")
        user.find("#heat")
        user.click("#draw")
        user.click("#frame", drag=80)
        user.find("#overlay .region", "region 1")
        user.click("button", "Stop webcam")
        user.wait_for("!document.querySelector('video').srcObject.active")
        assert not user.faults
