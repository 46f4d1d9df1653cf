import gc
import sys
import threading
import time
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from fewclip.runtime import FewclipError
from fewclip.runtime.inputs import video
from tests.conftest import picture
from tests.videos import Camera, write_video

RED, BLUE = Image.new("RGB", (64, 48), "red"), Image.new("RGB", (64, 48), "blue")


def frames(source, say=pytest.fail):
    return video.frames(video.find_source(str(source)), threading.Event(), say)


def is_blue(frame):
    return frame.pixels()[0, 0].argmax() == 2


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_file_is_read_in_full_and_in_order(tmp_path):
    greys = [Image.new("RGB", (64, 48), (6 * i,) * 3) for i in range(40)]
    read = list(frames(write_video(tmp_path / "a.mp4", greys, "libx264", "yuv420p")))  # it holds frames back
    assert [frame.number for frame in read] == list(range(40))
    assert [frame.time for frame in read] == pytest.approx(np.arange(40) / 10)
    assert [round(frame.pixels().mean() / 6) for frame in read] == list(range(40))


def test_a_name_that_looks_like_a_protocol_is_a_file(tmp_path, monkeypatch):
    write_video(tmp_path / "line1:猫.mkv", [picture("red", 0)])
    monkeypatch.chdir(tmp_path)
    assert np.array_equal(next(frames("line1:猫.mkv")).pixels(), picture("red", 0))


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_frames_are_upright(tmp_path, degrees, mirror):
    stored = picture("green", 1)
    path = write_video(
        tmp_path / "a.mov", [stored], "png", "rgb24", lambda s: s.set_display_rotation(degrees, hflip=mirror)
    )
    shown = stored.rotate(degrees, expand=True)
    assert np.array_equal(next(frames(path)).pixels(), ImageOps.mirror(shown) if mirror else shown)


def test_wide_pixels_are_stretched(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    path = write_video(tmp_path / "a.mp4", [RED], "libx264", "yuv420p", widen)
    assert next(frames(path)).pixels().shape == (48, 96, 3)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("space", "kr", "kb"),
    [(5, 0.299, 0.114), (1, 0.2126, 0.0722), (9, 0.2627, 0.0593)],
    ids=["601", "709", "2020"],
)
def test_colours_follow_the_tagged_standard(tmp_path, space, kr, kb, full_range):
    r, g, b = colour = np.array([40, 180, 60])
    luma = kr * r + (1 - kr - kb) * g + kb * b
    black, luma_scale, chroma_scale = (0, 1, 1) if full_range else (16, 219 / 255, 224 / 255)
    chroma = 128 + chroma_scale * np.array([(b - luma) / (2 - 2 * kb), (r - luma) / (2 - 2 * kr)])
    frame = av.VideoFrame(64, 48, "yuv420p")
    for plane, value in zip(frame.planes, [black + luma_scale * luma, *chroma], strict=True):
        plane.update(bytes([round(value)]) * plane.buffer_size)
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 10, width=64, height=48)
        for tagged in (frame, stream.codec_context):
            tagged.colorspace, tagged.color_range = space, 1 + full_range
        container.mux(stream.encode(frame) + stream.encode())
    assert np.abs(next(frames(tmp_path / "a.mp4")).pixels() - colour).max() <= 3


def test_no_frame_waits_for_the_garbage_collector(tmp_path):
    path = write_video(tmp_path / "a.mov", [RED] * 50, "png", "rgb24", lambda s: s.set_display_rotation(90))
    gc.collect()
    gc.disable()
    try:
        assert sum(frame.pixels().shape == (64, 48, 3) for frame in frames(path)) == 50
        assert sum(type(item) is av.VideoFrame for item in gc.get_objects()) < 5
    finally:
        gc.enable()


def test_a_damaged_packet_is_named_and_the_rest_go_on(tmp_path):
    path = write_video(tmp_path / "a.mov", [RED, RED, BLUE], "png", "rgb24")
    before, first, rest = path.read_bytes().partition(b"\x89PNG")
    path.write_bytes(before + first + rest.replace(b"\x89PNG", b"junk", 1))
    read = frames(path)
    assert [is_blue(next(read)), is_blue(next(read))] == [False, True]
    with pytest.raises(FewclipError, match=r"a.mov has damaged packets \(1 left out\)"):
        next(read)


def test_what_is_no_video_is_named(tmp_path):
    (tmp_path / "text.mp4").write_text("not a video")
    with wave.open(str(tmp_path / "sound.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    for name, message in {
        "text.mp4": r"cannot read .*text.mp4 \(Invalid data",
        "sound.wav": "sound.wav holds no video",
        "missing.mp4": "missing.mp4' is not a file",
        "": "is not a file",
    }.items():
        with pytest.raises(FewclipError, match=message):
            list(frames(tmp_path / name))


def test_a_camera_index_names_the_systems_device(monkeypatch):
    for system, address, driver in [("linux", "/dev/video2", "v4l2"), ("darwin", "2", "avfoundation")]:
        monkeypatch.setattr(sys, "platform", system)
        source = video.find_source("2")
        assert (source.address, source.format, source.live) == (address, driver, True)
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(FewclipError, match="give the camera's stream URL"):
        video.find_source("2")


def test_a_slow_reader_gets_the_newest_frame():
    with Camera(RED) as camera:
        live = frames(camera.url)
        assert not is_blue(next(live))
        (receiver,) = (thread for thread in threading.enumerate() if thread.name == "fewclip-video")
        wait_until(lambda: camera.sent > 50)
        camera.image, reds = BLUE, camera.sent
        wait_until(lambda: any(frame.number > reds + 2 for frame in list(receiver.newest.queue)))
        frame = next(live)
        assert is_blue(frame)
        assert frame.time == pytest.approx(time.time(), abs=600)
        live.close()
        wait_until(lambda: not receiver.is_alive())


@pytest.mark.parametrize("fault", ["hangs up", "falls silent"])
def test_a_lost_stream_is_reported_once_and_comes_back(fault, monkeypatch):
    monkeypatch.setattr(video, "RETRY", 0.01)
    monkeypatch.setattr(video, "TIMEOUT", 3)
    said = []
    with Camera(RED) as camera:
        live = frames(camera.url, said.append)
        first = next(live)
        camera.refusing, camera.image = True, None
        if fault == "hangs up":
            camera.hang_up()
        wait_until(lambda: camera.authorisations.qsize() > 4)
        camera.image, camera.refusing = BLUE, False
        assert next(filter(is_blue, live)).number > first.number
        live.close()
    assert len(said) == 2
    assert said[0].startswith("warning: reconnecting: ")
    assert said[1] == "the http stream is back"


def test_no_message_holds_a_password():
    with Camera(RED) as camera:
        camera.refusing = True
        for address in (f"me:s3cret@{camera.address}/v", f"{camera.address}/v?pwd=s3cret"):
            for source, message in [(f"http://{address}", "403 Forbidden"), (address, "is not a file")]:
                with pytest.raises(FewclipError, match=message) as raised:
                    next(frames(source))
                assert "s3cret" not in str(raised.value)
                assert raised.value.__cause__ is None
