"""docs/recipes.md and the curl lines of docs/serve.md, run as written, with loopback for each host."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from fewclip.runtime import load, open_image
from tests.belts import belt_frames, drawn_part
from tests.cli.running import ok
from tests.conftest import picture
from tests.folders import contents
from tests.serve.brokers import Mosquitto, Subscriber, retained
from tests.serve.servers import PATIENCE, free_port, running, served, until
from tests.serve.test_modbus import Plc
from tests.serve.test_mqtt import states
from tests.videos import Camera, noisy, write_video

DOCS = Path(__file__).parents[2] / "docs"
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def code(page, title, language):
    section = (DOCS / page).read_text("utf-8").split(f"\n## {title}\n")[1].split("\n## ")[0]
    return "".join(re.findall(f"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL))


def commands(title, broker, camera_url="", language="sh", modbus_port=0):
    text = code("recipes.md", title, language).replace("rtsp://camera.example/stream", camera_url)
    text = text.replace("-h broker.example", f"-h 127.0.0.1 -p {broker.port}").replace(
        "5020", str(modbus_port)
    )
    text = text.replace("broker.example", broker.address).replace("192.0.2.10", "127.0.0.1")
    assert ".example" not in text
    return [shlex.split(line.removeprefix("fewclip ")) for line in text.replace("\\\n", "").splitlines()]


def test_a_line_inspection(tiny, broker):
    title, port, bare = "A line inspection", free_port(), Image.new("RGB", (96, 96), (190,) * 3)
    fit, rehearse, poll, subscribe, add, rollback = commands(title, broker, modbus_port=port)
    shutil.copytree(tiny, "dinov2")
    Path("good").mkdir()
    rng, bad = np.random.default_rng(0), drawn_part(0, "darkred")
    for seed in range(20):
        noisy(drawn_part(0), rng).save(f"good/{seed}.jpg", quality=95)
    write_video("belt.mkv", [image for image, *_ in belt_frames([bad] * 2, [0.1] * 2, [0.5])])
    ok(*fit)
    assert [line["verdict"] for line in ok(*rehearse).json_lines()] == ["fail"] * 2

    def verdict_on(image):
        camera.image, sent = bare, camera.sent
        until(lambda: camera.sent > sent + 100)
        assert plc.write(1)
        asked = camera.sent  # a frame that is on its way may be older than the trigger, and is not its answer
        until(lambda: camera.sent > asked + 10)
        camera.image = image
        line = json.loads(
            next(line for line in database.stdout if line.startswith("line/1 ")).split(" ", 1)[1]
        )
        assert plc.bits() == {"trigger", "ready", "done", line["verdict"]}
        assert f"[4]: \t{line['part']}\n" in subprocess.check_output(poll, text=True) and plc.write(0)
        return line["verdict"]

    with Camera(bare) as camera:
        unit = commands(title, broker, camera.url, "ini", port)
        (watch,) = (line[1:] for line in unit if line and line[0].startswith("ExecStart="))
        with (
            running(*watch, "--timeout", PATIENCE) as watcher,
            subprocess.Popen([*subscribe, "-W", "600"], stdout=subprocess.PIPE, text=True) as database,
        ):
            try:
                assert "line/1/availability online\n" in database.stdout
                plc = Plc(port)
                assert verdict_on(bad) == "fail" and len(list(Path("rejects").glob("*/*"))) == 2
                ok(*add)
                taught = load("part").version
                ok(*rollback)
                assert verdict_on(bad) == "fail" and load("part").version != taught
                watcher.kill()
                assert "line/1/availability offline\n" in database.stdout
            finally:
                database.kill()


def test_systemd_takes_the_unit():
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    unit = code("recipes.md", "A line inspection", "ini").replace("/opt/fewclip/bin/fewclip", sys.executable)
    Path("fewclip.service").write_text(unit)
    checked = subprocess.run(
        ["systemd-analyze", "verify", "./fewclip.service"], capture_output=True, text=True
    )
    assert "fewclip.service" not in checked.stderr


def test_a_door_camera(tiny, shots, tmp_path):
    title = "A door camera for Home Assistant"
    (trigger,) = yaml.safe_load(code("recipes.md", title, "yaml"))["triggers"]
    shutil.copytree(tiny, "siglip")
    for colour, label in (("red", "empty"), ("green", "parcel"), ("blue", "person")):
        shutil.copytree(shots / colour, f"door/{label}")
    Path("password.txt").write_text("open sesame\n")

    with (
        Mosquitto(tmp_path, login=("door", "open sesame")) as broker,
        Subscriber(broker) as home,
        Camera(open_image("door/empty/0.png")) as camera,
    ):
        fit, watch, add = commands(title, broker, camera.url)
        ok(*fit)
        with running(*watch):
            home.wait("fewclip/front-door/availability", 1)
            heard = [message.topic for message in home.messages if message.topic.startswith("fewclip/")]
            assert (heard[0], trigger["not_from"]) == (
                "fewclip/front-door",
                "unavailable",
            )  # state, then online
            found = retained(broker)
            configs = [
                json.loads(text) for topic, text in found.items() if topic.startswith("homeassistant/")
            ]
            assert [found[config["availability_topic"]] for config in configs] == ["online"] * 3
            names = {f"sensor.{c['device']['name']}_{c['name']}".lower().replace("-", "_") for c in configs}
            assert trigger["entity_id"] in names

            def shows(entity, state):
                return until(
                    lambda: states(configs, home.json(configs[0]["state_topic"])[-1])[entity] == state
                )

            assert shows("Label", "empty")
            camera.image = open_image("door/parcel/0.png")
            assert shows("Label", trigger["to"])
            camera.image = picture((330, 330, 330), 0)
            assert shows("Unknown", "ON")
            ok(*add)
            assert shows("Label", "cat") and shows("Unknown", "OFF")


def test_a_camera_trap(tiny, shots):
    lines = code("recipes.md", "Sorting a camera trap's card", "sh").splitlines()
    fit, sort, add, sort_again = (shlex.split(line)[1:] for line in lines)
    shutil.copytree(tiny, "siglip")
    for number, (colour, label) in enumerate((("red", "fox"), ("green", "empty"), ("blue", "deer"))):
        shutil.copytree(shots / colour, f"animals/{label}")
        shutil.copytree(shots / colour, f"card/DCIM/10{number}")  # with the same names in each
    for folder, seeds in (("card/DCIM/103", range(4)), ("found/boar", range(3))):
        Path(folder).mkdir(parents=True)
        for seed in seeds:
            picture((330, 330, 330), seed).save(f"{folder}/{seed}.png")
    card = contents(Path("card"))

    def counts():
        return Counter(path.parent.name for path in Path("sorted").glob("*/*"))

    ok(*fit), ok(*sort)
    assert counts() == {"fox": 6, "empty": 6, "deer": 6, "unknown": 4}
    ok(*add), ok(*sort_again), ok(*sort)
    assert counts() == {"fox": 6, "empty": 6, "deer": 6, "boar": 4}
    assert contents(Path("card")) == card


def test_the_curl_lines(bundle):
    for seed, name in enumerate(("photo.jpg", "fox1.jpg", "fox2.jpg")):
        picture("red", seed).save(name)
    *plain, guarded = [
        line for line in code("serve.md", "HTTP", "sh").splitlines() if line.startswith("curl")
    ]
    Path("token.txt").write_text("0123456789abcdef\n")

    def curl(client, line):
        line = line.replace("http://127.0.0.1:8000", str(client.base_url))
        return json.loads(subprocess.check_output(f"{line} --fail --silent --noproxy '*'", shell=True))

    with served(bundle) as client:
        one, boxes, taught, removed = (curl(client, line) for line in plain)
    assert ("label" in one, len(boxes), len(taught["ids"]), removed["ids"]) == (True, 2, 2, taught["ids"])
    with served(bundle, token="0123456789abcdef") as client:
        assert curl(client, guarded)["classes"] == {"blue": 6, "green": 6, "red": 6}
