"""People ship the base and `cpu` installs inside products, so these bring no GPL code."""

import re
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

tomllib = pytest.importorskip("tomllib")


def with_dependencies(requirements, found):
    for requirement in map(Requirement, requirements):
        if requirement.name not in found and (not requirement.marker or requirement.marker.evaluate()):
            found[requirement.name] = metadata.distribution(requirement.name)
            with_dependencies(found[requirement.name].requires or [], found)
    return found


def under_gpl(requirements):
    """By what a wheel says of itself, and by the GPL codecs that wheels hold without saying so."""
    names = []
    for name, wheel in with_dependencies(requirements, {}).items():
        stated = [wheel.metadata.get("License-Expression", ""), *wheel.metadata.get_all("Classifier", [])]
        files = " ".join(file.name for file in wheel.files)
        if re.search(r"(?<!L)GPL", " ".join(stated)) or re.search("libx26[45]|libxvid", files):
            names.append(name)
    return names


def test_the_cpu_install_holds_no_gpl_code():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text("utf-8"))["project"]
    assert under_gpl(project["dependencies"] + project["optional-dependencies"]["cpu"]) == []
    assert under_gpl(["av", "pillow-heif"]) == ["av", "pillow-heif"]
