"""Drawn parts at known poses are found there, and parts that stay put are left alone."""

import cmath
import math

import numpy as np
import pytest
from PIL import Image

from fewclip.runtime.views.exposure import is_blank
from fewclip.runtime.views.pose import EMPTY, PARTLY_OUTSIDE
from fewclip.runtime.views.pose_template import learn_template
from tests.drawn_parts import FRAME, on_belt, scattered


@pytest.fixture(scope="module")
def template():
    return learn_template([scattered(seed) for seed in range(6)])


def pose_in(template, frame):
    placement, reason = template.find(frame)
    assert reason is None
    return template.canvas(placement, as_first=False).pose


def test_a_part_is_found_where_it_was_put_at_any_angle(template):
    base = pose_in(template, on_belt(0.5, 0.5, 0))
    offset = complex((base.x - 0.5) * FRAME[0], (base.y - 0.5) * FRAME[1])
    for angle in range(10, 360, 35):
        pose, turn = pose_in(template, on_belt(0.4, 0.55, angle)), cmath.rect(1, math.radians(angle))
        assert abs((pose.angle - base.angle - angle + 180) % 360 - 180) < 2
        assert abs(complex((pose.x - 0.4) * FRAME[0], (pose.y - 0.55) * FRAME[1]) - turn * offset) < 3


@pytest.mark.parametrize("size", [FRAME, (240, 240), (960, 540)])
def test_the_upright_part_looks_the_same_in_any_pose_and_pixel_shape(template, size):
    frames = on_belt(0.5, 0.5, 0), on_belt(0.6, 0.45, 200).resize(size)
    a, b = (template.canvas(template.find(f)[0], False).picture(f, (96, 48)) for f in frames)
    assert np.corrcoef(np.ravel(a), np.ravel(b))[0, 1] > 0.95


def test_the_first_photo_is_its_own_canvas(template):
    canvas = template.canvas(template.find(scattered(0))[0], as_first=True)
    assert canvas.matrix == pytest.approx(np.eye(3), abs=1e-3)


@pytest.mark.parametrize(
    ("x", "reason"), [(3, EMPTY), (0.12, PARTLY_OUTSIDE), (0, PARTLY_OUTSIDE), (1.1, PARTLY_OUTSIDE)]
)
def test_it_says_why_a_frame_holds_no_whole_part(template, x, reason):
    assert template.find(on_belt(x, 0.5, 10))[1] == reason


def test_a_turned_part_is_left_turned_where_all_the_good_ones_came_straight():
    template = learn_template([scattered(seed, turn=2) for seed in range(6)])
    assert abs(pose_in(template, on_belt(0.5, 0.5, 170)).angle) < 10


def noise(seed, mean=128, deviation=40, size=(160, 120)):
    grey = np.random.default_rng(seed).normal(mean, deviation, size[::-1])
    return Image.fromarray(grey.clip(0, 255).astype(np.uint8)).convert("RGB")


@pytest.mark.parametrize(
    "photo",
    [lambda seed: scattered(seed, turn=2, move=0.02), lambda seed: noise(seed).resize(FRAME)],
    ids=["fixture", "texture"],
)
def test_nothing_is_aligned_that_stays_put(photo):
    assert learn_template([photo(seed) for seed in range(6)]) is None


def test_blank_frames_are_told_from_dim_and_plain_ones():
    blank = [Image.new("RGB", (64, 48), colour) for colour in ("black", "white", "grey", "blue")]
    assert all(map(is_blank, [*blank, noise(0, 8, 5, FRAME), noise(0, 128, 2, FRAME)]))
    dim = scattered(0).point(lambda value: value // 8)
    assert not any(map(is_blank, [dim, scattered(0), noise(0, 128, 8, FRAME)]))
