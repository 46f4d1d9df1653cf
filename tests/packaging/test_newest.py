"""A short run of every command, from the built wheel, on the newest Python and the newest libraries."""

import json
import re
import socket

import numpy as np
import pytest
import typer

from fewclip.cli import app
from fewclip.runtime.images.image import open_image
from tests.good_parts import part
from tests.packaging.installs import NEWEST_PYTHON, Environment, outside_variables
from tests.serve.brokers import Mosquitto, retained
from tests.serve.servers import client_of, running
from tests.videos import write_video

pytestmark = pytest.mark.slow
EXTRAS = "cpu,video,serve,freeze,demo,sklearn"  # "export" would bring gigabytes of torch for CUDA


@pytest.fixture(scope="module")
def newest(wheel, tmp_path_factory):
    environment = Environment.make(tmp_path_factory.mktemp("newest"), NEWEST_PYTHON, offline=False)
    environment.install("--only-binary", ":all:", f"{wheel}[{EXTRAS}]")
    assert environment.python("--version").startswith(f"Python {NEWEST_PYTHON}.")
    return environment


def test_every_command(newest, tiny, shots, other_photos, tmp_path):
    bundle, photo, used = tmp_path / "bundle", other_photos / "red" / "0.png", set()

    def fewclip(command, *arguments):
        used.add(command)
        return newest.fewclip(command, *arguments)

    def started(command, *arguments):
        used.add(command)
        return running(command, *arguments, python=newest.folder / "bin" / "python", env=outside_variables())

    def address(process):
        found = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
        assert found, process.stderr.read()
        return found[0]

    with pytest.raises(AssertionError, match='needs the "export" extra'):
        fewclip("export", "-o", tmp_path / "encoder")
    assert json.loads(fewclip("compare", shots, tiny, "--json"))["choices"]
    assert len(fewclip("suggest", tiny, other_photos, "-n", 3).splitlines()) == 3
    fewclip("fit", tiny, shots, "-o", bundle, "--reject", "0.1")
    fewclip("merge", bundle, bundle, "-o", tmp_path / "copy")
    key = fewclip("add", bundle, photo, "--label", "blue").strip()
    fewclip("relabel", bundle, key, "--to", "red")
    fewclip("update", tmp_path / "copy", bundle)
    assert len(fewclip("history", tmp_path / "copy", "--json").splitlines()) == 2
    fewclip("rollback", tmp_path / "copy")
    fewclip("rename", bundle, "red", "crimson")
    fewclip("remove", bundle, "--label", "blue")
    assert json.loads(fewclip("info", bundle, "--json"))["classes"] == {"crimson": 7, "green": 6}
    assert json.loads(fewclip("predict", bundle, photo, "--json"))["label"] == "crimson"
    assert "crimson" in fewclip("explain", bundle, photo)
    fewclip("evaluate", bundle, "--report", tmp_path / "report.html")
    assert "crimson" in (tmp_path / "report.html").read_text("utf-8")
    fewclip("sort", bundle, photo.parent, "-o", tmp_path / "sorted", "--unsure", 0)
    assert (tmp_path / "sorted" / "crimson" / "0.png").read_bytes() == photo.read_bytes()
    fewclip("embed", bundle, other_photos, "-o", tmp_path / "vectors.npz")
    assert len(np.load(tmp_path / "vectors.npz")["vectors"]) == 12
    assert "it answers" in fewclip("doctor", bundle)
    fewclip("freeze", bundle, "-o", tmp_path / "frozen.onnx")
    assert b"crimson" in (tmp_path / "frozen.onnx").read_bytes()

    clip = write_video(tmp_path / "clip.mkv", [open_image(photo)])
    with Mosquitto(tmp_path) as broker:
        fewclip("watch", bundle, clip, "--changes", "--mqtt", f"mqtt://{broker.address}/t")
        assert json.loads(retained(broker)["t"])["label"] == "crimson"
    with started("serve", bundle, "--port", 0) as process, client_of(address(process)) as client:
        assert client.post("/predict", files={"image": photo.read_bytes()}).json()["label"] == "crimson"
        assert client.get("/docs").is_success
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with started("demo", bundle, "--port", port) as process, client_of(address(process)) as client:
        assert "fewclip" in client.get("/").text
    assert used == set(typer.main.get_command(app).commands)


def test_an_inspector(newest, tiny, tmp_path):
    (good := tmp_path / "good").mkdir()
    for seed in range(12):
        part(seed).save(good / f"{seed}.tif")
    part(100, scratched=True).save(photo := tmp_path / "scratched.avif")
    newest.fewclip("fit", tiny, good, "-o", tmp_path / "part", "--inspect")
    answer = newest.fewclip("predict", tmp_path / "part", photo, "--json", "--heatmaps", tmp_path / "maps")
    assert json.loads(answer)["verdict"] == "fail" and any((tmp_path / "maps").iterdir())
