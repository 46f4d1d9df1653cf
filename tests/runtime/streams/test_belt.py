"""Each part on a simulated belt gives one frame, in which it is whole."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from fewclip.runtime.streams.belt import Belt
from tests.belts import belt_frames, drawn_part

PARTS = [drawn_part(seed) for seed in range(4)]


def chosen(frames):
    """The tag of each frame that is judged."""
    belt = Belt()
    found = [part for image, *tag in frames for part in belt.see(tag, image)] + belt.end()
    return [tag for tag, _ in found]


def passing(speed=0.08, gap=0.3, **scene):
    return list(belt_frames(PARTS, [speed] * 4, [gap] * 4, **scene))


def assert_each_once(frames, furthest=0.25):
    found = chosen(frames)
    assert [index for index, _ in found] == [0, 1, 2, 3]
    assert max(abs(offset) for _, offset in found) < furthest


@pytest.mark.parametrize(
    "scene",
    [
        {"speed": 0.25},
        {"gap": 0},
        {"size": 200, "gap": 0},
        {"weave": 10, "noise": 5},
        {"start": -0.6},
        {"colour": np.array([30, 30, 30]), "blend": 0},
    ],
    ids=["fast", "close", "two in view", "woven", "there at the start", "filling the frame"],
)
def test_each_part_is_judged_once_near_the_middle(scene):
    assert_each_once(passing(**scene))


@pytest.mark.parametrize("turn", [Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.TRANSPOSE])
def test_the_belt_may_run_any_way(turn):
    assert_each_once((image.transpose(turn), *tag) for image, *tag in passing())


def test_an_empty_belt_gives_nothing_though_the_light_changes():
    frames = list(belt_frames(PARTS, [0.08] * 4, [0] * 4, weave=6, start=6))[:60]
    gains = np.repeat([1, 0.95, 0.7, 1.1], 15)
    assert (
        chosen((image.point(lambda v, g=g: v * g), 0) for (image, *_), g in zip(frames, gains, strict=True))
        == []
    )


def test_a_belt_that_stops_and_goes_on_counts_each_part_once():
    frames = [
        frame for frame in passing() for _ in range(70 if frame[1] == 1 and abs(frame[2]) < 0.04 else 1)
    ]
    assert_each_once(frames)


def test_a_part_that_is_put_down_and_taken_away_is_judged_while_it_lies():
    belt, bare = Belt(), Image.new("RGB", PARTS[0].size, PARTS[0].getpixel((0, 0)))
    scenes = [bare] * 3 + [PARTS[0]] * 20 + [bare] * 6 + [PARTS[1]] * 20
    assert [scenes[i] for i, image in enumerate(scenes) if belt.see(i, image)] == PARTS[:2]


def test_a_shaken_frame_is_passed_over():
    frames = [
        (image.filter(ImageFilter.BoxBlur(2)) if abs(offset) < 0.05 else image, index, offset)
        for image, index, offset in passing(0.06)
    ]
    assert_each_once(frames)
    assert min(abs(offset) for _, offset in chosen(frames)) >= 0.05


def test_dirt_that_lands_in_the_way_does_not_hide_the_later_parts():
    frames = list(belt_frames(PARTS * 2, [0.05] * 8, [0.3] * 8))
    for image, *_ in frames[2:]:
        ImageDraw.Draw(image).rectangle((44, 44, 52, 52), "black")
    assert [index for index, _ in chosen(frames)][-7:] == [1, 2, 3, 4, 5, 6, 7]
