"""Whole graphs on the kernels: beside onnxruntime, on any threads, and from files that are unsound."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from onnx import helper, numpy_helper

from benchmarks.datasets import encoder_folder
from fewclip.runtime import Encoder, FewclipError
from fewclip.runtime.encoder import checked_graph
from fewclip.runtime.encoder.engines import library, sessions
from fewclip.runtime.encoder.engines.kernel_session import KernelSession
from fewclip.runtime.encoder.engines.library import Unsupported, best_library
from tests.conftest import picture

RELEASED = Path(__file__).parents[3] / "released"
GRAPHS = sorted(path for path in RELEASED.glob("v*/encoder/*/*.onnx") if not path.name.startswith("text"))


def pixels(seed, height=32, width=32):
    return np.array(picture("green", seed, (width, height)))[None]


def assert_as_onnxruntime(graph, sizes, least):
    ours, theirs = KernelSession(graph, best_library(), sizes[0]), sessions.open_session(graph, "cpu", 1)[0]
    names = [output.name for output in theirs.get_outputs()]
    for seed, size in enumerate(sizes):
        image = pixels(seed, *size)
        outputs = ours.run(names, image, 1)
        for a, b in zip(outputs, sessions.run_all(theirs, names, pixels=image), strict=True):
            assert a.shape == b.shape and np.linalg.norm(a) == pytest.approx(np.linalg.norm(b), rel=0.01)
            assert np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) > least
        np.testing.assert_equal(ours.run(names, image, 3), outputs)


@pytest.mark.parametrize("graph", GRAPHS, ids=lambda path: f"{path.parents[2].name}-{path.stem}")
def test_every_released_graph_gives_what_onnxruntime_gives(graph):
    others = [(8, 8), (96, 40), (16, 400)] if graph.stem == "patches" else []
    assert_as_onnxruntime(graph, [(32, 32), (32, 32), *others], 0.9995)


@pytest.mark.real
@pytest.mark.parametrize("tower", ["siglip", "resnet18"])
def test_real_towers_give_what_onnxruntime_gives(tower):
    (folder,) = encoder_folder(f"{tower}-int8").glob("model-*")
    assert_as_onnxruntime(folder / "image.onnx", [(224, 224)], 0.995)
    assert_as_onnxruntime(folder / "patches.onnx", [(112, 208)], 0.995)


def test_the_device_chooses_the_engine(tiny):
    for device, reported, engine in [("auto", "cpu", "kernels"), ("kernels", "cpu", "kernels")] + [
        ("onnxruntime",) * 3
    ]:
        encoder = Encoder(tiny, device)
        encoder.encode_image(pixels(0)[0])
        assert encoder.device == reported and encoder.towers.image.engine.endswith(engine)


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"INSTRUCTION_SETS": ("none",)}, "install GCC"), ({"_INTERFACE": -1}, "built again")],
)
def test_without_a_usable_build_onnxruntime_runs_unless_the_kernels_were_asked_for(
    change, reason, tiny, monkeypatch
):
    before = Encoder(tiny).encode_image(pixels(0)[0])
    monkeypatch.setattr(library, *change.popitem())
    monkeypatch.setattr(checked_graph, "best_library", best_library.__wrapped__)
    encoder = Encoder(tiny)
    np.testing.assert_allclose(encoder.encode_image(pixels(0)[0]), before, atol=0.01)
    assert encoder.towers.image.engine.startswith("onnxruntime") and reason in encoder.towers.image.engine
    with pytest.raises(FewclipError, match=reason):
        Encoder(tiny, "kernels")


def test_a_size_that_the_graph_cannot_take_is_an_error(tiny):
    for size in [(30, 32), (32, 4), (0, 32)]:
        with pytest.raises(FewclipError, match=f"cannot take {size[1]} x {size[0]} pixels"):
            Encoder(tiny).towers.patches.run(np.zeros((1, *size, 3), np.uint8))


@pytest.fixture
def graph(tmp_path):
    (folder,) = (RELEASED / "v2" / "encoder").glob("model-*")
    return Path(shutil.copytree(folder, tmp_path / "model")) / "image.onnx"


def test_an_operator_that_they_lack_is_named(graph):
    model = onnx.load(graph)
    next(node for node in model.graph.node if node.op_type == "Sqrt").op_type = "Cosh"
    onnx.save(model, graph)
    with pytest.raises(Unsupported, match="no Cosh"):
        KernelSession(graph, best_library(), (32, 32))


def test_a_file_that_is_no_graph_or_no_library(graph):
    graph.write_bytes(graph.read_bytes()[:1000])
    with pytest.raises(Unsupported):
        KernelSession(graph, best_library(), (32, 32))
    with pytest.raises(Unsupported, match="built again"):
        library.Library(graph)


def test_weights_of_the_wrong_size_or_type_never_reach_c(graph):
    whole = onnx.load(graph)
    weights = {i for node in whole.graph.node if node.op_type in ("QAttention", "MatMul") for i in node.input}
    chosen = [index for index, t in enumerate(whole.graph.initializer) if t.name in weights and t.dims][:6]
    for index in chosen:
        tensor = whole.graph.initializer[index]
        array, right = numpy_helper.to_array(tensor), tensor.SerializeToString()
        for wrong in (array[..., :-1], array[:0], np.concatenate([array, array], -1), "cut"):
            if isinstance(wrong, str):
                tensor.raw_data = tensor.raw_data[:-4]
            else:
                tensor.CopyFrom(numpy_helper.from_array(wrong, tensor.name))
            onnx.save(whole, graph)
            with pytest.raises(Unsupported):
                KernelSession(graph, best_library(), (32, 32))
            tensor.ParseFromString(right)
    assert len(chosen) == 6


@pytest.mark.parametrize("heads", [0, -2, 5, 2**40])
def test_a_senseless_attribute_never_reaches_c(graph, heads):
    model = onnx.load(graph)
    node = next(node for node in model.graph.node if node.op_type == "QAttention")
    node.attribute[0].CopyFrom(helper.make_attribute("num_heads", heads))
    onnx.save(model, graph)
    with pytest.raises(Unsupported):
        KernelSession(graph, best_library(), (32, 32))


def test_callers_at_once_at_many_sizes_get_their_own_answers(graph):
    session = KernelSession(graph.with_name("patches.onnx"), best_library(), (32, 32))
    images = [pixels(n, 8 + 8 * (n % 5), 8 + 8 * (n % 7)) for n in range(40)]
    alone = [session.run(["patches"], image, 1) for image in images]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(
            list(pool.map(lambda image: session.run(["patches"], image, 2), images)), alone
        )


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_no_thread_outlives_a_call_and_a_forked_child_goes_on(graph):
    session = KernelSession(graph, best_library(), (32, 32))
    wanted = session.run(["vectors"], pixels(0), 2)[0]
    if not (child := os.fork()):  # it has no threads of other tests'
        try:
            same = np.array_equal(session.run(["vectors"], pixels(0), 40)[0], wanted)
            os._exit(0 if same and psutil.Process().num_threads() < 20 else 1)  # the last may still be listed
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
