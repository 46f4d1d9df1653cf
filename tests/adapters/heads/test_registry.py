"""A new adapter is one file and one line: this file is one."""

import numpy as np
import onnxruntime
import pytest

from fewclip.adapters.heads.adapter import Adapter, from_photos
from fewclip.adapters.heads.head import Head
from fewclip.adapters.heads.registry import ADAPTERS
from fewclip.adapters.sphere import squared_distances
from fewclip.export import freeze
from fewclip.runtime import Classifier, list_adapters
from tests.cli.running import ok
from tests.conftest import COLOURS, picture


class NearestMean(Head):
    def __init__(self, task, options):
        self.task, self.means = task, np.stack([task.vectors[each].mean(axis=0) for each in task.members])

    def parts(self, queries):
        photos = -100 * squared_distances(queries, self.means)
        return np.zeros_like(photos), photos

    def held_out(self, indices):
        return self.scores(self.task.vectors[indices])

    def frozen(self, graph):
        return graph.op("Mul", graph.squared_distances(graph.vectors, self.means), -100.0)


TOY = Adapter("Nearest mean", "Picks the nearest mean.", from_photos(NearestMean), works_without_text=True)


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(ADAPTERS, "toy", TOY)


def test_it_is_listed_for_the_demo_and_in_the_help():
    assert list_adapters()["toy"] == ("Nearest mean", "Picks the nearest mean.", False, True, False)
    assert "toy Picks the nearest mean." in " ".join(ok("fit", "--help").out.split())


def test_it_is_fitted_saved_and_frozen(tiny, shots, tmp_path):
    ok("fit", tiny, shots, "-o", tmp_path / "bundle", "--adapter", "toy")
    freeze(tmp_path / "bundle", output=tmp_path / "toy.onnx")
    classifier, session = (
        Classifier.load(tmp_path / "bundle"),
        onnxruntime.InferenceSession(tmp_path / "toy.onnx"),
    )
    pixels = np.stack([picture(colour, 9).resize((32, 32)) for colour in COLOURS])
    answers = classifier.predict(list(pixels))
    assert classifier.adapter == "toy" and [answer.label for answer in answers] == list(COLOURS)
    expected = [[answer.scores[label] for label in classifier.labels] for answer in answers]
    assert session.run(["probabilities"], {"pixels": pixels})[0] == pytest.approx(
        np.array(expected), abs=5e-3
    )
