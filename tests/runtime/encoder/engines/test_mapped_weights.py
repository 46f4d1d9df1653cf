import sys
import time

import numpy as np
import onnx
import psutil
import pytest
from onnx import numpy_helper

from fewclip.runtime import Encoder
from fewclip.runtime.encoder.engines.mapped_weights import MappedWeights

linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads the process's memory maps")


def resident(path):
    return sum(m.rss for m in psutil.Process().memory_maps() if m.path == str(path.resolve()))


@pytest.fixture
def files(tmp_path):
    """A model, as onnx itself writes it, with 4 MB of float32 and two tensors that are not to be mapped."""
    rng = np.random.default_rng(0)
    arrays = {
        "a": rng.random((3, 500), np.float32),
        "whole": np.arange(1000),
        "b": rng.random((1000, 1000), np.float32),
        "inside": np.ones(2, np.float32),
    }
    tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], tensors))
    onnx.save(model, tmp_path / "g.onnx", save_as_external_data=True, location="g.weights")
    return tmp_path / "g.onnx", tmp_path / "g.weights", arrays


def test_the_arrays_are_those_that_onnx_wrote(files):
    graph, weights, arrays = files
    mapped = MappedWeights(weights).arrays_of(graph)
    assert list(mapped) == ["a", "b"]
    assert all(np.array_equal(mapped[name], arrays[name]) for name in mapped)


@linux
def test_pages_are_handed_back_meanwhile_and_lose_nothing(files):
    graph, weights, arrays = files
    mapped = MappedWeights(weights)
    array = mapped.arrays_of(graph)["b"]
    assert array.sum() and resident(weights) >= array.nbytes
    with mapped.passing_through():
        deadline = time.monotonic() + 60
        while resident(weights):
            assert time.monotonic() < deadline
        assert np.array_equal(array, arrays["b"])
    assert resident(weights) == 0


@linux
@pytest.mark.real
def test_the_default_text_tower_leaves_none_of_its_weights_resident(real):
    encoder, path = Encoder(real), next(real.glob("model-*/text.weights"))
    before = resident(path)  # other tests' towers may have trained on it
    assert encoder.encode_text("a fox").shape == (1, encoder.towers.dim)
    assert resident(path) - before < 1e6
