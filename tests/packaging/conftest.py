import shutil

import pytest
from sklearn.datasets import load_sample_images

from benchmarks.datasets import mirrored
from fewclip.demo.example_set import example_photos
from fewclip.runtime import Classifier
from fewclip.runtime.images.image import open_image
from tests.packaging.installs import ROOT, uv
from tests.test_layout import FOLDERS


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """A copy of what is packaged. Built in place, a wheel would take in whatever lies in build/lib."""
    folder = tmp_path_factory.mktemp("sources")
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for name in (*FOLDERS, "kernels"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    return folder


@pytest.fixture(scope="session")
def wheel(sources, tmp_path_factory):
    """Built from the source archive, which lies beside it."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, sources)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def real_photos():
    """Three photos that come with the test dependencies, by label."""
    temple, flower = sorted(load_sample_images().filenames)
    return {"temple": temple, "flower": flower, "fabric": example_photos()["flawless fabric"][0]}


@pytest.fixture
def teach(real_photos, tmp_path):
    """Saves a slim bundle of an encoder, taught the mirror image of each photo."""

    def save(encoder):
        examples = [mirrored(open_image(path)) for path in real_photos.values()]
        classifier = Classifier(encoder, templates=["a photo of a {}"]).fit(examples, list(real_photos))
        classifier.save(tmp_path / "bundle", slim=True)
        return tmp_path / "bundle"

    return save
