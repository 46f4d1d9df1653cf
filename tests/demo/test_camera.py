"""In Chromium, with its fake camera: the webcam, and finding defects."""

import shutil

import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from fewclip.runtime import Inspector
from tests.conftest import picture

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")]

_LIST_STREAMS = """() => {
    const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    window.streams = [];
    navigator.mediaDevices.getUserMedia = (wanted) => (streams.push(open(wanted)), streams.at(-1));
}"""
_UNPLUG = """() => {
    navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException("", "NotFoundError"));
}"""
_RUNNING = "async () => (await Promise.all(streams)).filter((stream) => stream.active).length"


def test_teaching_while_the_webcam_runs_and_a_slow_answer_drops_frames(visit, address):
    user = visit(address).ready()
    user.name("here", "gone")
    user.press("Start webcam")
    expect(user.verdict).to_be_visible()
    user.card("here").get_by_text("Add from webcam").hover()
    user.page.mouse.down()
    expect(user.card("here").locator("figure").nth(2)).to_be_visible()
    user.page.mouse.up()
    user.press("gone", user.find("#corrections"))
    user.has_photos("gone", 1)
    with user.holding_requests() as wait:
        held = wait()
        user.page.wait_for_timeout(1000)  # ten more frames were due
        assert len(held) == 1


def test_stop_ends_every_stream_and_a_missing_camera_is_called_that(visit, address):
    user = visit(address).ready()
    user.page.evaluate(_LIST_STREAMS)
    user.find("#camera").dblclick()
    expect(user.find("video")).to_be_visible()
    user.press("Stop webcam")
    assert user.page.evaluate(_RUNNING) == 0
    # Start, Stop and Start again, before any stream comes.
    user.find("#camera").evaluate("(button) => [1, 2, 3].forEach(() => button.click())")
    assert user.page.evaluate(_RUNNING) == 1
    user.press("Stop webcam")
    assert user.page.evaluate(_RUNNING) == 0

    user.page.evaluate(_UNPLUG)
    user.press("Start webcam")
    user.is_told("No webcam was found")
    expect(user.find("#camera")).to_have_text("Start webcam")


@pytest.fixture
def parts(tmp_path):
    """Eight good parts that differ a little, and one with a mark at its lower right."""
    base, good = picture("red", 5, (96, 64)), [tmp_path / f"good{i}.png" for i in range(8)]
    for seed, path in enumerate(good):
        Image.blend(base, picture("red", seed + 10, base.size), 0.3).save(path)
    ImageDraw.Draw(base).rectangle((66, 40, 86, 58), "cyan")
    base.save(tmp_path / "marked.png")
    return good, tmp_path / "marked.png"


def boxes_on_the_picture(user, kind):
    """As fractions of the picture that is shown."""
    frame = user.find("#still").bounding_box()
    boxes = [box.bounding_box() for box in user.find(f"#overlay .{kind}").all()]
    origin = {"x": frame["x"], "y": frame["y"], "width": 0, "height": 0}
    sides = {"x": "width", "y": "height", "width": "width", "height": "height"}
    return [(box[key] - origin[key]) / frame[side] for box in boxes for key, side in sides.items()]


def test_finding_defects_with_a_heat_map_regions_and_a_slider(visit, address, tiny2, parts, tmp_path):
    (good, marked), user = parts, visit(address).ready()
    user.page.get_by_role("button", name="Find defects from good photos").click()
    user.teach("good", good)
    user.has(good=8)
    user.try_photo(marked)
    reference = Inspector(tiny2).fit(good)
    result = reference.predict(marked)
    expect(user.verdict).to_have_text("Fail")
    expect(user.find("#heat")).to_be_visible()
    expect(user.find("#frame")).to_have_css("aspect-ratio", "1.5 / 1")
    assert result.boxes and boxes_on_the_picture(user, "defect") == pytest.approx(
        sum(result.boxes, ()), abs=0.01
    )

    user.page.get_by_role("slider").fill("30")
    reference.reject = 0.3
    assert reference.threshold < result.threshold
    expect(user.find(".latency")).to_contain_text(f"fails above {reference.threshold:.2f}")
    user.name("stain")
    user.press("stain", user.find("#corrections"))
    expect(user.find("#defect")).to_have_text("stain")

    user.press("Draw a region")
    frame = user.find("#still").bounding_box()
    for step, (x, y) in ((user.page.mouse.down, (0.5, 0.5)), (user.page.mouse.up, (0.1, 0.1))):
        user.page.mouse.move(frame["x"] + x * frame["width"], frame["y"] + y * frame["height"])
        step()
    expect(user.verdict).to_have_text("Pass")  # the mark lies outside it
    assert boxes_on_the_picture(user, "region") == pytest.approx([0.1, 0.1, 0.4, 0.4], abs=0.01)
    user.press("stain", user.find("#corrections"))
    user.is_told("It still passes")
    taken = Inspector.load(user.download("slim", tmp_path))
    assert taken.regions["region 1"] == pytest.approx((0.1, 0.1, 0.4, 0.4), abs=0.01)
    assert (taken.reject, taken.labels, taken.predict(marked).verdict) == (0.3, ["good", "stain"], "pass")
    user.press("Undo")
    expect(user.verdict).to_have_text("Fail")

    user.tab("Teach")
    user.teach("good", shutil.copy(marked, tmp_path / "slip.png"))  # the same photo, so it moves
    user.has(good=9, stain=0)
    user.tab("Check")
    expect(user.find("#doubtful img").first).to_have_attribute("alt", "slip.png")
    heat = user.find("#heat").get_attribute("src")
    user.press("Start webcam")
    expect(user.find("#heat")).not_to_have_attribute("src", heat)
    assert user.find("#heat").bounding_box() == user.find("video").bounding_box()
