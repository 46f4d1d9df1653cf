"""Which runtime takes which frozen file. The table in docs/freeze.md is read, and each of its cells tried."""

import os
import re
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest

from fewclip.export import freeze
from fewclip.runtime import Classifier, Inspector
from fewclip.runtime.encoder.engines import sessions
from tests.conftest import picture
from tests.parts import good_parts, quiet

pytestmark = [pytest.mark.slow, quiet, pytest.mark.filterwarnings("ignore:--fast trades")]
os.environ["CI"] = "true"  # OpenVINO then sends no telemetry

PAGE = Path(__file__).parents[3] / "docs" / "freeze.md"
PRECISIONS = ("fp32", "fp16", "int8")
KINDS = {  # a row of the table: the family, whether it merges tokens, and an inspector's frame
    "Classifier, ViT": ("siglip", False, None),
    "Classifier, ViT with `--fast`": ("open-clip", True, None),
    "Inspector, ViT": ("dinov2", False, (32, 32)),
}


def in_onnxruntime(path, pixels, names):
    return sessions.onnxruntime().InferenceSession(path).run(names, {"pixels": pixels})


def in_openvino(path, pixels, names):
    import openvino

    results = openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(pixels)
    return [results[name] for name in names]


def in_opencv(path, pixels, names):
    import cv2

    net = cv2.dnn.readNetFromONNX(str(path))
    net.setInput(pixels)
    return net.forward(names)


RUNTIMES = {"onnxruntime": in_onnxruntime, "OpenVINO": in_openvino, "OpenCV": in_opencv}


def promised(kind, runtime):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in PAGE.read_text().splitlines()]
    header, row = (next(row for row in rows if word in row) for word in (runtime, kind))
    return set(re.findall("|".join(PRECISIONS), row[header.index(runtime)]))


@pytest.fixture(scope="module")
def frozen(exported, shots, tmp_path_factory):
    """A frozen file, pixels for it, and by output what its bundle answers."""

    @cache
    def make(kind, precision):
        (family, fast, frame), folder = KINDS[kind], tmp_path_factory.mktemp("frozen")
        encoder = exported(family, precision, fast)
        assert encoder.towers.manifest.precision == precision
        if frame:
            taught = Inspector(encoder, size=32).fit(good_parts(5, size=frame))
            answer = taught.predict(image := picture("red", 9, frame))
            answers = {"score": [answer.score]}
        else:
            taught, side = Classifier(encoder).fit(shots), encoder.towers.manifest.image.height
            image = picture((120, 50, 120), 9, (3 * side, 2 * side + 1))
            (answer,) = taught.predict([image])
            answers = {
                "probabilities": [[answer.scores[x] for x in taught.labels]],
                "novelty": [answer.novelty],
            }
        taught.save(folder / "bundle", slim=True)
        freeze(folder / "bundle", output=folder / "frozen.onnx")
        return folder / "frozen.onnx", np.array(image)[None], answers

    return make


def outcome(run, path, pixels, answers):
    try:
        outputs = run(path, pixels, list(answers))
    except Exception as error:  # each runtime has errors of its own
        return f"refused: {error}"
    right = (
        ours.size == np.size(theirs) and np.allclose(ours.ravel(), np.ravel(theirs), rtol=0.02, atol=0.02)
        for ours, theirs in zip(outputs, answers.values(), strict=True)
    )
    return "right" if all(right) else f"wrong: {outputs} for {answers}"


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_runtime_takes_what_the_page_says(frozen, kind, runtime, precision):
    found = outcome(RUNTIMES[runtime], *frozen(kind, precision))
    assert found.startswith("right" if precision in promised(kind, runtime) else "refused"), found


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("kind", KINDS)
def test_uint8_goes_only_into_a_cast_as_tensorrt_demands(frozen, kind, precision):
    nodes = onnx.load(frozen(kind, precision)[0]).graph.node
    assert [node.op_type for node in nodes if "pixels" in node.input] == ["Cast"]
