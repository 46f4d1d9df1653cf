import pytest

from fewclip.runtime import Encoder
from fewclip.runtime.encoder import checked_graph
from fewclip.runtime.encoder.engines import passed_checks, sessions
from tests.conftest import picture


@pytest.fixture
def inferences(tiny2, monkeypatch, tmp_path):
    """A function that opens the encoder anew, encodes one image, and counts the graph's runs."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(checked_graph, "_WORTH_NOTING", 0)
    runs, run_all = [], sessions.run_all
    monkeypatch.setattr(sessions, "run_all", lambda *a, **k: runs.append(1) or run_all(*a, **k))

    def count():
        runs.clear()
        Encoder(tiny2, "cpu").encode_image(picture("red", 0))
        return len(runs)

    return count


def test_a_check_runs_once_for_each_processor_and_onnxruntime(inferences, monkeypatch):
    assert [inferences(), inferences()] == [2, 1]
    monkeypatch.setattr(passed_checks, "_processor", lambda: "another board")
    assert [inferences(), inferences()] == [2, 1]
    monkeypatch.setattr(sessions.onnxruntime(), "__version__", "1.999")
    assert inferences() == 2


def test_without_a_writable_cache_it_runs_at_every_start(inferences, tmp_path):
    (tmp_path / "cache").touch()
    assert [inferences(), inferences()] == [2, 2]
