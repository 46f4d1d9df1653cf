"""Install fewclip as a user would, outside the checkout, and run it there with the network off."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from fewclip.runtime import Classifier, Encoder

ROOT = Path(__file__).parents[2]
OLDEST_PYTHON, NEWEST_PYTHON = "3.10", "3.14"  # onnxruntime has no wheel for a later one

# Ends the process, since a library could catch an exception and go on.
NETWORK_GUARD = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("the network was used:", event, arguments, file=sys.stderr, flush=True)
        os._exit(97)

sys.addaudithook(refuse)
"""


def outside_variables():
    return {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "VIRTUAL_ENV")}


def run(*command, cwd=None, **variables):
    """The output of a command that must succeed, and that cannot see the checkout."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=outside_variables() | variables,
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert done.returncode == 0, f"{command} gave {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def uv(*arguments, **variables):
    return run(sys.executable, "-m", "uv", "--system-certs", *arguments, **variables)


@cache
def _cut_off():
    """A network namespace stops native code too. Where users may not make one, the guard stands alone."""
    command = ("unshare", "--map-root-user", "--net")
    allowed = (
        shutil.which("unshare") and not subprocess.run([*command, "true"], capture_output=True).returncode
    )
    return command if allowed else ()


def _interpreter(version):
    """From conda-forge where there is a micromamba. Otherwise uv finds that version, or downloads it."""
    if not shutil.which("micromamba"):
        return version
    folder = ROOT / "build" / f"python-{version}"
    if not (folder / "bin" / "python").exists():
        run(
            "micromamba",
            "create",
            "--yes",
            "--prefix",
            folder,
            "--channel",
            "conda-forge",
            f"python={version}",
        )
    return folder / "bin" / "python"


@dataclass(frozen=True)
class Environment:
    folder: Path
    offline: bool = True

    @classmethod
    def make(cls, folder, python=None, offline=True):
        """A server's tests need the loopback interface, which `offline` cuts off too."""
        chosen = _interpreter(python) if python else sys.executable
        uv("venv", "--python", chosen, folder, **({"PYENV_VERSION": python} if python else {}))
        if offline:
            (packages,) = folder.glob("lib/python*/site-packages")
            (packages / "network_guard.py").write_text(NETWORK_GUARD)
            (packages / "network_guard.pth").write_text("import network_guard")
        return cls(folder, offline)

    def install(self, *arguments):
        uv("pip", "install", "--python", self.folder, *arguments)
        return self

    def _run(self, program, arguments):
        return run(*_cut_off() * self.offline, self.folder / "bin" / program, *arguments, cwd=self.folder)

    def python(self, *arguments):
        return self._run("python", arguments)

    def fewclip(self, *arguments):
        return self._run("fewclip", arguments)


def check_main_job(environment, adapter, encoder, shots, photos):
    """Fit and save there, load and predict there, and compare with the labels and with this environment."""
    bundle = environment.folder / adapter
    environment.fewclip("fit", encoder, shots, "-o", bundle, "--adapter", adapter)
    lines = list(map(json.loads, environment.fewclip("predict", bundle, photos, "--json").splitlines()))
    paths = sorted(photos.glob("*/*.png"))
    assert [line["path"] for line in lines] == list(map(str, paths))
    assert sum(line["label"] == path.parent.name for line, path in zip(lines, paths, strict=True)) >= 9
    here = Classifier.load(bundle)
    assert here.adapter == adapter
    for line, expected in zip(lines, here.predict(paths), strict=True):
        assert line["confidence"] == pytest.approx(expected.scores[line["label"]], abs=0.05)
    return bundle


def compare_bundle(environment, bundle, photos):
    """Check a bundle's labels there, and return what it said with its vectors' cosines to those here."""
    output = environment.folder / "answer.json"
    environment.python(Path(__file__).with_name("encode.py"), bundle, output, *photos.values())
    answer = json.loads(output.read_text())
    assert answer["labels"] == list(photos)
    return answer, (Encoder(bundle).encode_image(photos.values()) * answer["vectors"]).sum(axis=1)
