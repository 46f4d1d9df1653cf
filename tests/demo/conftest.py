import io
import os
from urllib.parse import urlsplit

import pytest
from PIL import Image

from tests.conftest import picture
from tests.demo.driving import Visit, chromium, demo


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    """What the webcam sees: a red part that crosses a grey belt every two seconds."""
    frames = io.BytesIO()
    for step in range(60):
        belt = Image.new("RGB", (320, 240), "grey")
        belt.paste(picture("red", 1, (80, 80)), (4 * step, 80))
        belt.save(frames, "JPEG")
    (path := tmp_path_factory.mktemp("webcam") / "belt.mjpeg").write_bytes(frames.getvalue())
    return path


@pytest.fixture(scope="module")
def browser(video):
    """Not for the session: Playwright's event loop would stand in the way of other tests' own."""
    with chromium(video) as started:
        yield started


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    """The temporary folder of the demo at `address`."""
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="session")
def address(tiny, scratch):
    with demo(tiny, env={**os.environ, "TMPDIR": str(scratch)}) as started:
        yield started


@pytest.fixture(scope="module")
def profiles():
    """One for each kind of screen. Its pages share a cache, and Gradio's scripts take seconds without."""
    return {}


@pytest.fixture
def visit(browser, profiles):
    """Opens pages. None of them may run a stray script, fail in its own, or ask another host for anything."""
    visits = []

    def start(address, **screen):
        if str(screen) not in profiles:
            profiles[str(screen)] = browser.new_context(**screen)
        visits.append((Visit(profiles[str(screen)].new_page(), address), urlsplit(address).netloc))
        return visits[-1][0]

    yield start
    for page in [page for profile in profiles.values() for page in profile.pages]:
        page.close()
    for done, host in visits:
        assert not done.faults
        asked = {urlsplit(url).netloc for url in done.requests if not url.startswith(("blob:", "data:"))}
        assert asked == {host}
