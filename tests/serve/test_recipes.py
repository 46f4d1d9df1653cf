"""docs/recipes.md and the curl lines of docs/serve.md, run as written, with loopback for each host."""

import json
import re
import shlex
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml

from fewclip.runtime.images.image import open_image
from tests.cli.running import ok
from tests.conftest import picture
from tests.folders import contents
from tests.good_parts import part
from tests.serve.brokers import Mosquitto, Subscriber, retained
from tests.serve.servers import running, served, until
from tests.serve.test_mqtt import states
from tests.videos import Camera

DOCS = Path(__file__).parents[2] / "docs"
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def code(page, title, language):
    section = (DOCS / page).read_text("utf-8").split(f"\n## {title}\n")[1].split("\n## ")[0]
    return "".join(re.findall(f"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL))


def commands(title, broker, camera_url=""):
    text = code("recipes.md", title, "sh").replace("rtsp://door.example/stream", camera_url)
    text = text.replace("-h broker.example", f"-h 127.0.0.1 -p {broker.port}")
    text = text.replace("broker.example", broker.address)
    assert ".example" not in text
    return [shlex.split(line.removeprefix("fewclip ")) for line in text.splitlines()]


def test_a_line_inspection(tiny2, broker):
    fit, watch, subscribe, add = commands("A line inspection over MQTT", broker)
    shutil.copytree(tiny2, "dinov2")
    for folder in ("good", "incoming"):
        Path(folder).mkdir()
    for seed in range(20):
        part(seed).save(f"good/{seed}.png")
    part(0).save("incoming/yesterday.png")
    ok(*fit)

    def verdict_on(name, image):
        image.save(f"incoming/{name}")
        topic, message = gateway.stdout.readline().split(" ", 1)
        assert (topic, json.loads(message)["path"]) == ("line/1", f"incoming/{name}")
        return json.loads(message)["verdict"]

    subscribe += ["-W", "600"]  # a failing test ends
    with (
        running(*watch) as watcher,
        subprocess.Popen(subscribe, stdout=subprocess.PIPE, text=True) as gateway,
    ):
        try:
            assert "line/1/availability online\n" in gateway.stdout
            assert verdict_on("1.png", part(0)) == "pass"
            assert verdict_on("2.png", part(100, scratched=True)) == "fail"
            ok(*add)
            assert verdict_on("3.png", part(100, scratched=True)) == "pass"
            watcher.kill()
            assert gateway.stdout.readline() == "line/1/availability offline\n"
        finally:
            gateway.kill()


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
            until(lambda: home.texts("fewclip/front-door"))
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
            camera.image = picture((900, 900, 900), 0)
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
