"""Start fewclip's servers on the loopback interface, and wait for what they do."""

import io
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx

from fewclip.runtime import LiveBundle
from fewclip.serve import server
from fewclip.serve.settings import ServerSettings

PATIENCE = 120  # seconds; only a failing test waits this long


def until(condition):
    """The condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.01)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def encoded(image, kind="PNG"):
    image.save(content := io.BytesIO(), kind)
    return content.getvalue()


def client_of(url):
    return httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False, verify=False)


@contextmanager
def served(bundle, token=None, max_body=10**6, max_pixels=10**7, say=lambda _: None):
    """A client of a server that runs on a thread, which saves the seconds that a process takes to start."""
    live, stop = LiveBundle(bundle, device="cpu", threads=1, say=say), threading.Event()
    with server.listen("127.0.0.1", 0, token) as listener, client_of(server.url_of(listener)) as client:
        settings = ServerSettings("127.0.0.1", token, max_body, max_pixels, workers=2)
        thread = threading.Thread(
            target=server.serve, args=(live, listener, settings, stop, say), daemon=True
        )
        thread.start()
        try:
            yield client
        finally:
            stop.set()
            thread.join(PATIENCE)


@contextmanager
def running(*arguments, python=sys.executable, seconds=5 * PATIENCE, **keywords):
    """A fewclip command in a process of its own, which is killed at the end or after so many seconds."""
    command = [python, "-m", "fewclip.cli", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes | keywords) as process:
        (watchdog := threading.Timer(seconds, process.kill)).start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


@contextmanager
def serving(bundle, *flags):
    """`fewclip serve` on a free port: its process, and a client."""
    with running("serve", bundle, "--port", 0, *flags) as process:
        found = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
        assert found, process.stderr.read()
        with client_of(found[0]) as client:
            yield process, client
