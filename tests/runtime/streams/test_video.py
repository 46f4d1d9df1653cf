import gc
import io
import os
import socket
import sys
import threading
import time
import wave
from contextlib import closing, suppress
from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from fewclip.runtime import FewclipError
from fewclip.runtime.streams import video, video_frame
from fewclip.runtime.streams.video_frame import Frame, Stillness
from tests.conftest import picture
from tests.serve.brokers import write_certificate
from tests.videos import Camera, noisy, rtsp_camera, write_video

pytestmark = pytest.mark.slow

RED, BLUE = Image.new("RGB", (64, 48), "red"), Image.new("RGB", (64, 48), "blue")


def frames(source, ca_file=None):
    found = video.frames(video.find_source(str(source), ca_file), threading.Event())
    return (frame for frame in found if frame)


def is_blue(frame):
    return not frame.error and frame.pixels()[0, 0].argmax() == 2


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
    red, damaged, blue = next(read), next(read), next(read)
    assert [is_blue(red), is_blue(blue), blue.number] == [False, True, 1]
    assert damaged.decoded is None and "a.mov has a damaged frame" in str(damaged.error)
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


def test_a_slow_reader_gets_the_newest_frame(monkeypatch):
    decoded, decode = [], video._decode
    monkeypatch.setattr(video, "_decode", lambda s: (decoded.append(f.number) or f for f in decode(s)))
    with Camera(RED) as camera:
        live = frames(camera.url)
        assert not is_blue(next(live))
        *_, receiver = (thread for thread in threading.enumerate() if thread.name == "fewclip-video")
        wait_until(lambda: camera.sent > 50)
        camera.image, reds = BLUE, camera.sent
        wait_until(lambda: decoded[-1] > reds + 2)
        frame = next(live)
        assert is_blue(frame)
        assert frame.time == pytest.approx(time.time(), abs=600)
        live.close()
        wait_until(lambda: not receiver.is_alive())


@pytest.mark.parametrize("fault", ["hangs up", "falls silent"])
def test_a_lost_stream_is_reported_once_and_comes_back(fault, monkeypatch):
    monkeypatch.setattr(video, "RETRY", 0.01)
    monkeypatch.setattr(video, "TIMEOUT", 3)
    with Camera(RED) as camera:
        live = frames(camera.url)
        first = next(live)
        camera.refusing, camera.image = True, None
        if fault == "hangs up":
            camera.hang_up()
        wait_until(lambda: camera.authorisations.qsize() > 4)
        assert next(frame for frame in live if frame.error).lost
        camera.image, camera.refusing = BLUE, False
        for frame in live:
            assert not frame.lost
            if is_blue(frame):
                break
        assert frame.number > first.number
        live.close()


def test_no_message_holds_a_password():
    with Camera(RED) as camera:
        camera.refusing = True
        for address in (f"me:s3cret@{camera.address}/v", f"{camera.address}/v?pwd=s3cret"):
            for source, message in [(f"http://{address}", "403 Forbidden"), (address, "is not a file")]:
                with pytest.raises(FewclipError, match=message) as raised:
                    next(frames(source))
                assert "s3cret" not in str(raised.value)
                assert raised.value.__cause__ is None


def first_frame(source, ca_file=None):
    with closing(frames(source, ca_file=ca_file)) as live:
        return next(live)


def test_a_real_rtsp_server_with_a_password():
    with rtsp_camera() as address:
        assert is_blue(first_frame(f"rtsp://me:s3cret@{address}/video"))
        with pytest.raises(FewclipError, match="401 Unauthorized"):
            first_frame(f"rtsp://me:wrong@{address}/video")


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_a_cameras_certificate_is_verified(scheme, tmp_path, monkeypatch):
    tls, (stranger, _) = write_certificate(tmp_path), write_certificate(tmp_path, "stranger")
    with rtsp_camera(tls) if scheme == "rtsps" else Camera(BLUE, tls) as camera:
        url = f"rtsps://me:s3cret@{camera}/video" if scheme == "rtsps" else camera.url
        assert is_blue(first_frame(url, tls[0]))
        for address, ca_file in [
            (url, None),
            (url, stranger),
            (url.replace("127.0.0.1", "localhost"), tls[0]),
        ]:
            with pytest.raises(FewclipError, match="certificate"):
                first_frame(address, ca_file)
        monkeypatch.setenv("SSL_CERT_FILE", str(tls[0]))  # the system's authorities
        assert is_blue(first_frame(url))


@pytest.mark.parametrize("pyav_knows_exif", [True, False])
def test_a_streams_exif_turns_it_upright(pyav_knows_exif, monkeypatch):
    def as_in_17_1(_):
        raise ValueError("31 is not a valid Type")

    if not pyav_knows_exif:
        monkeypatch.setattr(video_frame, "SideDataContainer", as_in_17_1)
    (exif := Image.Exif())[274], stored = 6, picture("green", 1)
    with Camera(stored, exif=exif) as camera:
        shown = first_frame(camera.url).pixels()
    assert np.abs(shown - np.asarray(stored.rotate(-90, expand=True), int)).mean() < 5


@pytest.mark.parametrize(
    ("name", "codec", "layout"), [("a.mjpeg", "mjpeg", "yuvj420p"), ("a.h264", "libx264", "yuv420p")]
)
def test_a_raw_stream_starts_on_its_first_frames(name, codec, layout, tmp_path):
    """It sends 30 frames and no more, so a reader that wants a megabyte first fails."""
    images = [picture((0, 0, 900), seed, (160, 120)) for seed in range(30)]
    data = write_video(tmp_path / name, images, codec, layout).read_bytes()

    def camera():
        with suppress(OSError), server.accept()[0] as connection:
            connection.sendall(data)
            connection.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=camera, daemon=True).start()
        assert is_blue(first_frame(f"tcp://127.0.0.1:{server.getsockname()[1]}"))


@pytest.mark.parametrize(("is_frozen", "light"), [(True, 1), (False, 1), (False, 0.1)])
def test_h264_of_a_frozen_sensor_is_told_from_a_still_or_dark_scene(is_frozen, light, tmp_path):
    """30 seconds at ten frames a second, with a key frame every two."""
    rng, scene = np.random.default_rng(0), picture("red", 0, (160, 120)).point(lambda value: value * light)
    images = [noisy(scene, rng)] * 300 if is_frozen else [noisy(scene, rng) for _ in range(300)]
    options = {"preset": "ultrafast", "tune": "zerolatency", "g": "20", "crf": "30"}
    path = write_video(tmp_path / "a.mkv", images, "libx264", "yuv420p", lambda s: s.options.update(options))
    stillness, live = Stillness(), (replace(frame, after=frame.time) for frame in frames(path))
    stuck = [stillness.stuck_for(frame, frame.thumbnail(stillness.scaler, None)) for frame in live]
    assert min(stuck[150:]) > 5 if is_frozen else max(stuck) < 5


def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path):
    def name(stream):
        stream.container.metadata["title"] = stream.metadata["title"] = "cafe"

    path = write_video(tmp_path / "a.mkv", [BLUE], prepare=name)
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))
    assert [is_blue(frame) for frame in frames(path)] == [True]


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [("a.h264", "libx264", "yuv420p"), ("a.mjpeg", "mjpeg", "yuvj420p"), ("a.mp4", "libx264", "yuv420p")],
)
def test_a_recording_in_a_pipe_is_read_in_full(name, codec, layout, pipe, tmp_path):
    data = write_video(tmp_path / name, [RED] * 20 + [BLUE] * 10, codec, layout).read_bytes()
    threading.Thread(target=pipe.write_bytes, args=[data]).start()
    assert [time.sleep(0.002) or is_blue(frame) for frame in frames(pipe)] == [False] * 20 + [True] * 10


def test_a_camera_in_a_pipe_gives_its_newest_frame_and_its_silence(pipe, monkeypatch):
    monkeypatch.setattr(video, "TIMEOUT", 3)
    seeing = [RED]

    def camera():
        with pipe.open("wb", buffering=0) as output:
            while seeing:
                for image in filter(None, seeing[:1]):
                    image.save(jpeg := io.BytesIO(), "JPEG")
                    output.write(jpeg.getvalue())
                time.sleep(0.005)

    threading.Thread(target=camera, daemon=True).start()
    live = frames(pipe)
    first = next(live)
    time.sleep(0.5)
    seeing[0] = BLUE
    before = list(iter(lambda: is_blue(frame := next(live)) or frame, True))
    assert not before or before[-1].number - first.number > len(before)
    seeing[0] = None
    assert "silent for 3 s" in str(next(frame for frame in live if frame.lost).error)
    seeing.clear()
    assert len(list(live)) < 3


def test_what_is_no_video_in_a_pipe_is_named(pipe):
    threading.Thread(target=pipe.write_bytes, args=[b"ERROR: no cameras available"]).start()
    with pytest.raises(FewclipError, match="cannot read .*pipe .*pipe in H.264"):
        list(frames(pipe))


def as_local_camera(path, monkeypatch, sends):
    """Camera 0 becomes this file, whose packets pass through `sends`. V4L2 cannot be had in a test."""
    really_open = av.open

    class Device:
        def __enter__(self):
            self.file = really_open(path)
            packets = sends(self.file.demux(video=0))
            return SimpleNamespace(streams=self.file.streams, demux=lambda video: packets())

        def __exit__(self, *_):
            self.file.close()

    monkeypatch.setattr(av, "open", lambda *_, **__: Device())
    return video.Source("camera", "camera 0", live=False)


def test_an_empty_packet_does_not_end_a_camera(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.avi", [RED, BLUE, BLUE], "mjpeg", "yuvj420p")
    source = as_local_camera(
        path, monkeypatch, lambda real: lambda: (p for q in real for p in (av.Packet(), q))
    )
    assert [is_blue(frame) for frame in video.frames(source, threading.Event())] == [False, True, True]


def test_a_stalled_camera_times_out(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.avi", [RED], "mjpeg", "yuvj420p")
    monkeypatch.setattr(sys, "platform", "linux")
    with av.open(path, options=video.find_source("0").options) as container:
        assert container.flags & av.container.Flags.non_block.value

    def never_ready():
        raise av.BlockingIOError(11, "Resource temporarily unavailable")

    monkeypatch.setattr(video, "TIMEOUT", 0.05)
    source = as_local_camera(path, monkeypatch, lambda _: never_ready)
    with pytest.raises(FewclipError, match=r"camera 0 \(silent for 0.05 s"):
        next(video.frames(source, threading.Event()))


@pytest.mark.parametrize(("transfer", "white"), [(16, 0.5807), (18, 0.75)], ids=["PQ", "HLG"])
def test_white_in_hdr_video_is_white(transfer, white):
    frame = av.VideoFrame(64, 48, "yuv420p10le")
    for plane, value in zip(frame.planes, [64 + 876 * white, 512, 512], strict=True):
        plane.update(round(value).to_bytes(2, "little") * (plane.buffer_size // 2))
    frame.color_trc, frame.color_primaries, frame.colorspace, frame.color_range = transfer, 9, 9, 1
    assert Frame(0, 0, frame).image().min() >= 251
