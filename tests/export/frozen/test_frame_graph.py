"""The crop and resize inside a frozen file, against Pillow."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fewclip.export.frozen.frame_graph import FrameInput
from fewclip.export.graph import Graph
from fewclip.runtime.bundle.manifest import ImageRules
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.encoder.preprocess import to_pixels
from fewclip.runtime.views.regions import cut

BOX = (0.13, 0.21, 0.62, 0.47)
WHOLE = ImageRules(28, 48, None, "down", "bicubic", [], [])
CENTRES = [
    {},
    {"shortest_edge": 53},
    {"shortest_edge": 53, "centre_rounding": "even"},
    {"squashed_to": [55, 33]},
]
SIZES = [(301, 173), (173, 301), (20, 9), (1, 1), (48, 28), (700, 64)]


def noise(size):
    return np.random.default_rng(size).integers(0, 256, (2, size[1], size[0], 3), np.uint8)


def resizer(box, interpolation, size=None, **how):
    graph = Graph()
    picture = FrameInput(graph, "fp32", size, "batch").picture(box, 48, 28, interpolation, **how)
    graph.output("out", picture, ["batch", 28, 48, 3])
    session = sessions.onnxruntime().InferenceSession(graph.model().SerializeToString())
    return lambda frames: session.run(None, {"pixels": frames})[0]


def assert_as_pillow(found, frames, box, rules):
    errors = np.abs(found - [to_pixels(cut(Image.fromarray(frame), box), rules) for frame in frames])
    assert errors.max() <= 2 and errors.mean() < 0.2  # a sum that ends in one half may round either way


@pytest.mark.parametrize("box", [None, BOX])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("centre", CENTRES)
def test_any_frame_gives_pillows_pixels(box, interpolation, centre):
    rules = replace(WHOLE, interpolation=interpolation, **centre)
    resize = resizer(box, interpolation, centre=rules)
    for frames in map(noise, SIZES):
        assert_as_pillow(resize(frames), frames, box, rules)


def test_a_fixed_size_gives_the_same():
    frames = noise(SIZES[0])
    assert np.array_equal(resizer(BOX, "bicubic", SIZES[0])(frames), resizer(BOX, "bicubic")(frames))


@pytest.mark.parametrize("size", [None, (48, 28)])
def test_a_prepared_frame_is_not_cropped_twice(size):
    frames = noise((48, 28))
    resize = resizer(BOX, "bicubic", size, centre=replace(WHOLE, shortest_edge=53), takes_prepared=True)
    assert np.array_equal(resize(frames), frames)
