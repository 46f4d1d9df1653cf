import io
import os
import shutil
import sys
import threading
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from fewclip.runtime.images.image import open_image
from fewclip.runtime.streams import camera_folder
from fewclip.runtime.streams.camera_folder import CameraFolder, Photo
from tests.conftest import picture


def photo(kind="JPEG", seed=0):
    picture("red", seed, (200, 150)).save(content := io.BytesIO(), kind)
    return content.getvalue()


def decode(photo):
    return open_image(photo.image())


class Camera:
    """A folder that is only polled, as a share is, and a clock that moves only when told to."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.now = folder, 0.0
        monkeypatch.setattr(camera_folder, "POLL", 0)
        monkeypatch.setattr(camera_folder, "sys", SimpleNamespace(platform="darwin"))
        monkeypatch.setattr(camera_folder, "monotonic", lambda: self.now)

    def start(self, ignored=(), new_only=False, answer=decode):
        watched = CameraFolder(self.folder, ignored, {})
        if new_only:
            watched.pass_over_present()
        self.items = watched.arrivals(answer, threading.Event())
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
            while isinstance(item := next(self.items), Photo):
                found.append((item.path.relative_to(self.folder).as_posix(), item.decoded))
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


def test_on_a_share_a_file_that_never_settles_is_answered_at_each_look(camera):
    camera.start()
    found = []
    for seed in range(6):
        camera.write("latest.bmp", photo("BMP", seed), seed + 1)
        while isinstance(item := next(camera.items), Photo):
            found.append(item.content)
    assert found == [photo("BMP", seed) for seed in (1, 2, 3)]  # the rest wait for their turn


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of each closing")
@pytest.mark.parametrize("way", ["in turn", "at once", "by renaming", "without room"])
def test_each_version_of_a_file_is_answered_or_counted(way, tmp_path, monkeypatch):
    """Nothing is answered while the 20 are written, as with a slow model."""
    monkeypatch.setattr(camera_folder, "HELD", 10**4 if way == "without room" else 10**8)
    versions, stop, read = [photo(seed=seed) for seed in range(20)], threading.Event(), threading.Semaphore(0)
    capture = camera_folder._Versions.capture
    monkeypatch.setattr(camera_folder._Versions, "capture", lambda *given: (capture(*given), read.release()))
    items = CameraFolder(tmp_path, (), {}).arrivals(decode, stop)
    next(items)
    for content in versions:
        (path := tmp_path / ("new.tmp" if way == "by renaming" else "latest.jpg")).write_bytes(content)
        if way == "by renaming":
            path.rename(tmp_path / "latest.jpg")
        assert way == "at once" or read.acquire(timeout=60)
    found = []
    for item in islice(items, 1000):
        found += [item] if item else []
        if found and found[-1].content == versions[-1]:
            break
    items.close()
    order = [versions.index(photo.content) for photo in found]
    assert order == sorted(set(order)) and len({photo.id for photo in found}) == len(found)
    if way == "at once":  # one that was read half written is counted as the next
        assert len(found) == 20 or sum(photo.missed for photo in found) in range(1, 21 - len(found))
    else:
        assert len(found) + sum(photo.missed for photo in found) == 20
        assert (len(found) < 20) == (way == "without room")


def test_a_name_that_is_used_again_counts_again_in_a_large_folder(camera, monkeypatch):
    monkeypatch.setattr(camera_folder, "_RECHECKED", 4)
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
