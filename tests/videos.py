"""Video files, and a camera on the loopback interface, for the tests of `watch`."""

import io
import queue
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest
from PIL import Image

# For Debian's own Python, which has GStreamer's bindings. It may be given a certificate and its key.
_RTSP_SERVER = """
import sys, gi
gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
from gi.repository import Gio, GLib, Gst, GstRtspServer as Rtsp
Gst.init(None)
server, media = Rtsp.RTSPServer(address="127.0.0.1", service="0"), Rtsp.RTSPMediaFactory()
media.set_launch(
    "( videotestsrc is-live=true pattern=ball background-color=0xff0000ff "
    "! video/x-raw,format=I420,width=160,height=120 ! jpegenc ! rtpjpegpay name=pay0 )"
)
server.get_mount_points().add_factory("/video", media)
role = Gst.Structure.from_string("r, media.factory.access=true, media.factory.construct=true")[0]
media.add_role_from_structure(role)
auth, token = Rtsp.RTSPAuth(), Rtsp.RTSPToken()
token.set_string("media.factory.role", "r")
auth.add_basic(Rtsp.RTSPAuth.make_basic("me", "s3cret"), token)
if sys.argv[1:]:
    auth.set_tls_certificate(Gio.TlsCertificate.new_from_files(*sys.argv[1:]))
server.set_auth(auth)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.timeout_add_seconds(600, sys.exit)
GLib.MainLoop().run()
"""


def write_video(path, images, codec="ffv1", pixel_format="bgr0", prepare=lambda stream: None):
    """Ten frames a second, and lossless unless told otherwise."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10)
        (stream.width, stream.height), stream.pix_fmt = images[0].size, pixel_format
        prepare(stream)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return path


def noisy(image, rng, deviation=2):
    """The image as a sensor gives it."""
    noise = rng.standard_normal((image.height, image.width, 1), np.float32) * deviation
    return Image.fromarray((np.asarray(image) + noise + 0.5).clip(0, 255).astype(np.uint8))


@contextmanager
def rtsp_camera(tls=()):
    """The address of GStreamer's RTSP server, for the user me with s3cret. It shows a ball on blue."""
    command = ["/usr/bin/python3", "-c", _RTSP_SERVER, *tls]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not (port := server.stdout.readline().strip()):
                pytest.skip("GStreamer's RTSP server is not installed; `make test` installs it")
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


class Camera:
    """Serves Motion JPEG over HTTP, as IP cameras do. `image` is what it sees; with None it falls silent.

    Each frame has new noise, unless it is `frozen`. `tls` is a certificate and its key, and `jpeg` goes to
    Pillow's `save`.
    """

    def __init__(self, image, tls=None, pause=0.005, **jpeg):
        self.image, self.sent = image, 0
        self.refusing = self.frozen = False
        self._pause, self._jpeg, self._rng = pause, {"quality": 95, **jpeg}, np.random.default_rng(0)
        self.authorisations = queue.SimpleQueue()
        self._hang_up = threading.Event()
        camera = self

        class Handler(BaseHTTPRequestHandler):
            disable_nagle_algorithm = True

            def do_GET(self):
                camera.authorisations.put(self.headers["Authorization"])
                with suppress(OSError):
                    self.send_error(403) if camera.refusing else camera._stream(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}/video"
        if tls:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def take(self):
        """The next frame's JPEG, or None."""
        if image := self.image:
            (image if self.frozen else noisy(image, self._rng)).save(
                file := io.BytesIO(), "JPEG", **self._jpeg
            )
            return file.getvalue()
        return None

    def _stream(self, handler):
        hang_up = self._hang_up
        handler.send_response(200)
        handler.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        handler.end_headers()
        while not hang_up.wait(self._pause):
            if jpeg := self.take():
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                handler.wfile.write(head.encode() + jpeg + b"\r\n")
                self.sent += 1

    def hang_up(self):
        ending, self._hang_up = self._hang_up, threading.Event()
        ending.set()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self.hang_up()
        self._server.server_close()
