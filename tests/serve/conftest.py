import pytest

from fewclip.runtime import Classifier
from tests.good_parts import write_inspector
from tests.serve.brokers import Mosquitto


@pytest.fixture
def bundle(tiny, shots, tmp_path):
    Classifier(tiny, reject=0.1).fit(shots).save(tmp_path / "bundle")
    return tmp_path / "bundle"


@pytest.fixture
def inspector(tiny, tmp_path):
    return write_inspector(tiny, tmp_path / "part")


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto
