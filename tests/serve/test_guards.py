"""Who is let in, and how much."""

import asyncio
import http.client
import socket
import struct
import time
import urllib.error
import urllib.request
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from PIL import Image

from fewclip.runtime.bundle import folder_store
from fewclip.serve import lanes, server, uploads
from fewclip.serve.settings import ServerSettings
from tests.cli.running import run
from tests.conftest import picture
from tests.folders import contents
from tests.serve.servers import PATIENCE, encoded, served, until
from tests.videos import Camera

RED = encoded(picture("red", 50))


def headers_alone(client, length, path="/predict"):
    """A connection that has announced a body, and sent none of it."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=PATIENCE)
    connection.putrequest("POST", path)
    connection.putheader("Content-Length", length)
    connection.endheaders()
    return closing(connection)


def holds(client, lane, count):
    return f'fewclip_requests_held{{lane="{lane}"}} {count}.0' in client.get("/metrics").text


def test_another_page_can_neither_teach_nor_read(bundle):
    before = contents(bundle)
    with served(bundle) as client:
        port = client.base_url.port
        for headers in (
            {"Origin": "https://page.example"},
            {"Origin": "null"},
            {"Origin": f"http://127.0.0.1:{port + 1}"},
            {"Host": f"page.example:{port}"},
            {"Host": f"127.0.0.1.page.example:{port}", "Origin": f"http://127.0.0.1.page.example:{port}"},
        ):
            assert client.post("/examples?label=red", content=RED, headers=headers).status_code == 403
            assert client.delete("/examples?label=red", headers=headers).status_code == 403
            assert client.get("/examples", headers=headers).status_code == 403
        for host in (f"127.0.0.1:{port}", f"LocalHost:{port}", f"[::1]:{port}"):
            own = {"Host": host, "Origin": f"http://{host}"}
            assert client.post("/predict", content=RED, headers=own).status_code == 200
        assert client.get("/docs").headers["X-Frame-Options"] == "DENY"
    assert contents(bundle) == before


def test_a_token_guards_all_that_tells_of_the_bundle(bundle):
    routes = ["POST /predict", "POST /examples?label=red", "DELETE /examples?label=blue"]
    routes += ["GET /examples", "GET /info", "GET /metrics"]
    with served(bundle, token="s3cret-ä", say=(said := []).append) as client:
        right = {"Authorization": "bearer s3cret-ä".encode(), "Host": "board.example"}
        for route in routes:
            for given in ("", "Bearer s3cret", "Basic s3cret-ä"):
                headers = {"Authorization": given.encode()}
                assert client.request(*route.split(), content=RED, headers=headers).status_code == 401
            from_a_page = right | {"Origin": "https://page.example"}
            assert client.request(*route.split(), content=RED, headers=from_a_page).status_code == 403
            assert client.request(*route.split(), content=RED, headers=right).status_code == 200
        assert client.get("/health").json() == {"status": "ok"}
        assert len(said) == 1 and "short" in said[0]


def test_another_address_needs_a_token(bundle, monkeypatch):
    asked, create = [], socket.create_server

    def on_loopback_instead(address, **_):
        asked.append(address)
        return create(("127.0.0.1", 0))

    monkeypatch.setattr(socket, "create_server", on_loopback_instead)
    for host in ("0.0.0.0", "0", "::"):
        done = run("serve", "no bundle is needed yet", "--host", host)
        assert (done.status, "--token-file" in done.err, asked) == (1, True, [])
    server.listen("0.0.0.0", 80, "a token").close()
    assert asked == [("0.0.0.0", 80)]


def test_a_taken_port_and_an_empty_token_are_named(bundle, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "another --port" in run("serve", bundle, "--port", port).err
        (tmp_path / "token").write_text("\n")
        assert "empty line" in run("serve", bundle, "--port", port, "--token-file", tmp_path / "token").err


def test_no_path_is_opened_and_no_url_is_fetched(bundle, shots):
    with served(bundle) as client, Camera(picture("red", 0)) as camera:
        for named in (str(shots / "red" / "0.png"), camera.url):
            for sent in (
                {"content": named},
                {"json": {"url": named, "path": named}},
                {"params": {"url": named, "path": named}},
                {"files": {"image": (None, named)}},
                {"files": {"image": (named, b"")}},
            ):
                assert client.post("/predict", **sent).status_code == 400
        assert camera.authorisations.empty()


def test_an_oversized_body_gets_413_before_it_is_read(bundle):
    with served(bundle, max_body=len(RED)) as client:
        with headers_alone(client, len(RED) + 1) as connection:
            assert connection.getresponse().status == 413
        assert client.post("/predict", content=bytes(5 * 10**6)).status_code == 413
        assert client.post("/predict", content=iter([RED, b"x"])).status_code == 413
        assert client.post("/predict", content=RED).status_code == 200


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_all_before_it_reads_sees_the_413(bundle, chunked):
    """urllib asks to close the connection, and 30 MB are more than the sockets' buffers hold."""
    with served(bundle) as client, pytest.raises(urllib.error.HTTPError) as refused:
        body = iter([bytes(10**6)] * 30) if chunked else bytes(30 * 10**6)
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{client.base_url}/predict", body)
    assert (refused.value.code, b"--max-body" in refused.value.read()) == (413, True)


def test_pixels_are_refused_by_their_header_and_counted_over_a_request(bundle):
    huge = bytearray(encoded(Image.new("1", (8, 8))))
    huge[16:24] = struct.pack(">II", 15_800, 15_800)  # were it decoded, it would be cut short
    huge[29:33] = struct.pack(">I", zlib.crc32(huge[12:29]))
    with served(bundle, max_pixels=3 * 48 * 40) as client:
        refused = client.post("/predict", content=bytes(huge))
        assert (refused.status_code, "249,640,000 pixels" in refused.text) == (413, True)
        for count, status in ((4, 413), (3, 200)):
            assert client.post("/examples?label=red", files=[("f", RED)] * count).status_code == status


def test_images_that_are_worked_on_at_once_share_the_pixels():
    settings = ServerSettings("127.0.0.1", None, 10**6, max_pixels=2 * 48 * 40, workers=4)
    lane, working, most = lanes.Lane("predict", 4, settings), [], []

    def work():
        working.append(0)
        time.sleep(0.02)
        most.append(len(working))
        working.pop()

    async def six_requests():
        await asyncio.gather(*(lane.run(work, [RED]) for _ in range(6)))

    with ThreadPoolExecutor(1) as pool:  # a browser's test may have left a loop running on this thread
        pool.submit(asyncio.run, six_requests()).result()
    assert (len(most), max(most) <= 2) == (6, True)


@pytest.mark.parametrize(("count", "length"), [(lanes.PLACES, 10), (4, 10**6)], ids=["requests", "bytes"])
def test_overload_gets_503_and_passes(bundle, count, length):
    with served(bundle) as client:
        with ExitStack() as stack:
            for _ in range(count):
                stack.enter_context(headers_alone(client, length))
            until(lambda: holds(client, "predict", count))
            with headers_alone(client, len(RED)) as connection:
                refused = connection.getresponse()
                assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
            assert client.get("/health").status_code == 200
        until(lambda: holds(client, "predict", 0))
        assert client.post("/predict", content=RED).status_code == 200


def test_a_stalled_upload_loses_its_place(bundle, monkeypatch):
    monkeypatch.setattr(uploads, "BODY_SECONDS", 0.05)
    with served(bundle) as client, headers_alone(client, 10) as connection:
        assert connection.getresponse().status == 408
        assert holds(client, "predict", 0)


def test_answers_go_on_while_a_change_waits_for_another_writer(bundle):
    with served(bundle) as client, ThreadPoolExecutor(1) as pool:
        with folder_store.locked(bundle):
            taught = pool.submit(client.post, "/examples?label=red", content=RED)
            until(lambda: holds(client, "examples", 1))
            assert client.post("/predict", content=RED).json()["label"] == "red"
            assert not taught.done()
        assert taught.result().status_code == 200
