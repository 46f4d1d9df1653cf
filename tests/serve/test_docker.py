"""What can be said of the Dockerfile and the compose file without a Docker engine."""

import json
import re
from pathlib import Path

import typer
import yaml

from fewclip.cli import app
from fewclip.serve.broker import find_broker
from tests.test_layout import FOLDERS

ROOT = Path(__file__).parents[2]
BUILD_FILES = ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE")
DOCKERFILE = (ROOT / "Dockerfile").read_text()
SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


def parsed(name, *arguments):
    return typer.main.get_command(app).commands[name].make_context(name, list(arguments)).params


def test_the_build_is_given_the_package_and_nothing_else():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    kept = {line[1:] for line in lines if line.startswith("!")}
    assert "*" in lines and kept == {*FOLDERS, "kernels", *BUILD_FILES}
    extras = re.search(r"/source\[(.*)\]", DOCKERFILE)[1].split(",")
    assert all(f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text() for extra in extras)


def test_the_servers_command_port_and_health_check_agree():
    flags = parsed(*json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1]))
    port = flags["port"]
    assert (flags["host"], bool(flags["token_file"])) == ("0.0.0.0", True)
    assert f"EXPOSE {port}\n" in DOCKERFILE
    assert SERVICES["serve"]["ports"] == [f"127.0.0.1:{port}:{port}"]
    assert f":{port}/health" in SERVICES["serve"]["healthcheck"]["test"][-1]


def test_the_watcher_publishes_to_the_broker_beside_it():
    broker = find_broker(parsed(*SERVICES["watch"]["command"])["mqtt"], "bundle")
    assert SERVICES["watch"]["depends_on"] == [broker.host]
    assert SERVICES[broker.host]["ports"] == [f"127.0.0.1:{broker.port}:{broker.port}"]
