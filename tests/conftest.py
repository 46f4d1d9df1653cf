import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from benchmarks.datasets import encoder_folder
from fewclip.runtime.bundle.manifest import read_manifest

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

RELEASED = Path(__file__).parent / "released"
COLOURS = {"red": (200, 40, 40), "green": (40, 180, 60), "blue": (40, 60, 200)}


def picture(colour, seed, size=(48, 40)):
    """A blotchy picture in one of COLOURS, or in any RGB colour. Each seed gives a clearly different one."""
    blotches = np.random.default_rng(seed).normal(COLOURS.get(colour, colour), 90, (4, 4, 3))
    return Image.fromarray(blotches.clip(0, 255).astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def write_photos(folder, count, first_seed=0):
    for place, colour in enumerate(COLOURS):
        (folder / colour).mkdir(parents=True)
        for i in range(count):
            picture(colour, [first_seed, place, i]).save(folder / colour / f"{i}.png")
    return folder


def fewclip(*arguments, **keywords):
    """Run the command in a process of its own."""
    command = [sys.executable, "-m", "fewclip.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **keywords)


@pytest.fixture(scope="session", autouse=True)
def _state_outside_the_home_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A whole encoder with seeded random weights, in today's format. Do not change it.

    It has three blocks, with pooled groups, cuts and patches.
    """
    folder = shutil.copytree(RELEASED / "v2" / "encoder", tmp_path_factory.mktemp("tiny") / "encoder")
    (folder / "manifest.json").write_bytes(read_manifest(folder).to_bytes())
    return folder


@pytest.fixture(scope="session")
def plain():
    """The same model as release 0.1 exported it: vectors alone, with no pooled groups, cuts or patches."""
    return RELEASED / "v1" / "encoder"


@pytest.fixture(scope="session")
def shots(tmp_path_factory):
    """Six photos for each of red, green and blue. Do not change them."""
    return write_photos(tmp_path_factory.mktemp("shots"), 6)


@pytest.fixture(scope="session")
def other_photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("other"), 4, first_seed=1)


@pytest.fixture(scope="session")
def real():
    """The folder of the default model in int8, exported on first use."""
    return encoder_folder()


@pytest.fixture(scope="session")
def data():
    if "FEWCLIP_DATA" not in os.environ:
        pytest.skip("FEWCLIP_DATA does not name a folder of labelled sets")
    return Path(os.environ["FEWCLIP_DATA"])
