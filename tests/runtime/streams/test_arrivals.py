import io
import os
import shutil
import threading

import numpy as np
import pytest

from fewclip.runtime import FewclipError
from fewclip.runtime.images.image import open_image
from fewclip.runtime.streams import arrivals
from fewclip.runtime.streams.arrivals import Arrival, CameraFolder
from tests.conftest import picture


def photo(kind="JPEG", seed=0):
    picture("red", seed, (200, 150)).save(content := io.BytesIO(), kind)
    return content.getvalue()


def decode(path):
    try:
        return open_image(path)
    except FewclipError as error:
        return error


class Camera:
    """A watched folder, and a clock that moves only when told to."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.now = folder, 0.0
        monkeypatch.setattr(arrivals, "POLL", 0)
        monkeypatch.setattr(arrivals, "monotonic", lambda: self.now)

    def start(self, ignored=(), new_only=False, answer=decode):
        self.items = CameraFolder(self.folder, ignored, new_only).arrivals(answer, threading.Event())
        next(self.items)

    def write(self, name, content, modified=None):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        os.utime(path, (modified or self.now,) * 2)

    def wait(self, seconds):
        """The answers by name, of a few looks now and a few after that time."""
        found = []
        for step in (0, 0, 0, seconds, 0, 0):
            self.now += step
            while isinstance(item := next(self.items), Arrival):
                found.append((item.path.relative_to(self.folder).as_posix(), item.answer))
        assert len(dict(found)) == len(found)
        self.failure = item
        return dict(found)


@pytest.fixture
def camera(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    return Camera(tmp_path / "in", monkeypatch)


@pytest.mark.parametrize("new_only", [False, True])
def test_each_photo_comes_once_and_the_oldest_first(camera, new_only):
    camera.write("old.jpg", photo(), 1)
    camera.start([camera.folder / "saved"], new_only)
    camera.write("a.JPG", photo(), 3)
    camera.write("2026/12/b.png", photo("PNG"), 2)
    for name in ("c.jpg.part", "._a.jpg", "log.txt", "@eaDir/a.jpg", "saved/a.jpg"):
        camera.write(name, photo())
    assert list(camera.wait(0.1)) == ["old.jpg", "2026/12/b.png", "a.JPG"][new_only:]
    (camera.folder / "c.jpg.part").rename(camera.folder / "c.jpg")
    assert list(camera.wait(100)) == ["c.jpg"]
    assert camera.wait(100) == {}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "TIFF", "WebP"])
def test_a_slow_writer_is_waited_for_and_holds_up_no_other(camera, kind):
    content, name = photo(kind), f"slow.{kind.lower()}"
    camera.start()
    for length in (0, 1, len(content) // 2):
        camera.write(name, content[:length])
        camera.write(f"{length}.jpg", photo())
        assert list(camera.wait(9)) == [f"{length}.jpg"]
    camera.write(name, content)
    assert np.array_equal(camera.wait(0.1)[name], open_image(content))


@pytest.mark.parametrize(("kind", "seconds"), [("JPEG", 9), ("BMP", 0.9)])
def test_a_file_whose_length_was_set_first_is_waited_for(camera, kind, seconds):
    content, name = photo(kind), f"a.{kind.lower()}"
    camera.start()
    camera.write(name, content[: len(content) // 2].ljust(len(content), b"\0"))
    assert camera.wait(seconds) == {}
    camera.write(name, content)
    assert np.array_equal(camera.wait(0.1)[name], open_image(content))


def test_zeros_after_a_whole_jpeg_cost_no_time(camera):
    camera.start()
    camera.write("a.jpg", photo() + bytes(500))
    assert np.array_equal(camera.wait(0.1)["a.jpg"], open_image(photo()))


@pytest.mark.parametrize("padding", [0, 5000])
def test_a_file_that_stays_cut_short_is_an_error_once(camera, padding):
    camera.start()
    camera.write("a.jpg", photo()[:1500] + bytes(padding))
    assert camera.wait(9) == {}
    assert "a.jpg is cut short" in str(camera.wait(2)["a.jpg"])
    assert camera.wait(100) == {}


def test_a_file_that_changes_while_it_is_read_gets_only_its_last_answer(camera):
    def overwritten_meanwhile(path):
        answer = decode(path)
        camera.write("a.jpg", photo(seed=1), 5)
        return answer

    camera.write("a.jpg", photo())
    camera.start(answer=overwritten_meanwhile)
    found = camera.wait(0.1) | camera.wait(0.1)
    assert np.array_equal(found["a.jpg"], open_image(photo(seed=1)))


def test_a_name_that_is_used_again_counts_again_in_a_large_folder(camera, monkeypatch):
    monkeypatch.setattr(arrivals, "_RECHECKED", 4)
    for name in "abcdefgh":
        camera.write(f"{name}.jpg", photo(), 1)
    camera.start(new_only=True)
    for name in "ach":
        camera.write(f"{name}.jpg", photo(), 2)
    assert list(camera.wait(0.1)) == ["a.jpg", "c.jpg", "h.jpg"]


def test_a_folder_that_drops_out_is_named_and_its_photos_are_not_new_again(camera, tmp_path):
    camera.write("a.jpg", photo())
    camera.start()
    assert list(camera.wait(0.1)) == ["a.jpg"]
    camera.folder.rename(tmp_path / "away")
    assert (camera.wait(0.1), "cannot list" in str(camera.failure)) == ({}, True)
    camera.folder.mkdir()
    assert (camera.wait(0.1), camera.failure) == ({}, None)
    shutil.copytree(tmp_path / "away", camera.folder, dirs_exist_ok=True)
    camera.write("b.jpg", photo())
    assert list(camera.wait(0.1)) == ["b.jpg"]
