import os
from urllib.parse import urlsplit

import pytest

from tests.demo.driving import Visit, chromium, demo


@pytest.fixture(scope="module")
def browser():
    """Not for the session: Playwright's event loop would stand in the way of other tests' own."""
    with chromium() as started:
        yield started


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    """The temporary folder of the demo at `address`."""
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="session")
def address(tiny2, scratch):
    with demo(tiny2, env={**os.environ, "TMPDIR": str(scratch)}) as started:
        yield started


@pytest.fixture
def visit(browser):
    """Opens pages. None of them may run a stray script, fail in its own, or ask another host for anything."""
    visits = []

    def start(address, **context):
        visits.append((Visit(browser.new_context(**context).new_page(), address), urlsplit(address).netloc))
        return visits[-1][0]

    yield start
    for done, host in visits:
        done.page.context.close()
        assert not done.faults
        asked = {urlsplit(url).netloc for url in done.requests if not url.startswith(("blob:", "data:"))}
        assert asked == {host}
