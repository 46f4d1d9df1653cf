"""In Chromium, with its fake camera: the webcam, and finding defects."""

import re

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
_FAIL = """(name) => {
    navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException("", name));
}"""
_UNPLUG = "async () => (await streams.at(-1)).getTracks()[0].dispatchEvent(new Event('ended'))"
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

    user.switch("Find and count objects")
    expect(user.find("#draw-object")).to_be_enabled()
    user.drag((0.2, 0.3), (0.5, 0.7))  # which holds the frame
    user.did("Drew a box")
    expect(user.find("#still")).to_have_js_property("naturalWidth", 320)
    user.press("Teach this frame")
    user.did("Taught a frame with 1 box")
    user.press("Start webcam")
    expect(user.find("#teach-frame")).to_be_visible()  # a later frame, with what is proposed there
    expect(user.find("#counts")).to_contain_text("object")


def test_stop_ends_every_stream_and_an_unplugged_or_busy_camera_is_called_that(visit, address):
    user = visit(address).ready()
    user.page.evaluate(_LIST_STREAMS)
    user.find("#camera").dblclick()
    expect(user.find("video")).to_be_visible()
    user.press("Stop webcam")
    assert user.page.evaluate(_RUNNING) == 0
    # Start, Stop and Start again, before any stream comes.
    user.find("#camera").evaluate("(button) => [1, 2, 3].forEach(() => button.click())")
    assert user.page.evaluate(_RUNNING) == 1
    expect(user.find("video")).to_be_visible()
    user.page.evaluate(_UNPLUG)
    user.is_told("The webcam has stopped")
    assert user.page.evaluate(_RUNNING) == 0

    for fault, said in (("NotFoundError", "No webcam was found"), ("NotReadableError", "in use by another")):
        user.page.evaluate(_FAIL, fault)
        user.press("Start webcam")
        user.is_told(said)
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


def test_finding_defects_with_a_heat_map_a_threshold_regions_and_an_ignored_area(
    visit, address, tiny, parts, tmp_path
):
    (good, marked), user = parts, visit(address).ready()
    user.switch("Find defects from good photos")
    user.teach("good", good)
    user.has(good=8)
    user.try_photo(marked)
    reference = Inspector(tiny).fit(good)
    result = reference.predict(marked)
    expect(user.verdict).to_have_text("Fail")
    expect(user.find("#heat")).to_be_visible()
    expect(user.find("#frame")).to_have_css("aspect-ratio", "1.5 / 1")
    assert result.boxes and user.boxes("defect") == pytest.approx(sum(result.boxes, ()), abs=0.01)
    expect(user.find("#scores .pass")).to_have_count(8)
    assert user.find("#scores .own").bounding_box()["x"] > user.find("#threshold").bounding_box()["x"]

    user.page.get_by_role("spinbutton").fill(f"{1.2 * result.score:.2f}")
    user.page.keyboard.press("Enter")
    expect(user.verdict).to_have_text("Pass")
    user.page.get_by_role("slider").fill("30")
    reference.reject = 0.3
    expect(user.find(".latency")).to_contain_text(f"fails above {reference.threshold:.2f}")
    expect(user.page.get_by_role("spinbutton")).to_have_value("")

    user.press("Ignore an area")
    user.drag((0.5, 0.4), (1.1, 1.1))
    user.did("Drew an area to ignore")
    assert float(re.search(r"scores ([\d.]+)", user.find(".latency").inner_text())[1]) < result.score / 3
    user.press("Delete")
    user.did("Removed an area")
    user.press("Draw a region")
    user.drag((0.5, 0.5), (0.1, 0.1))
    expect(user.verdict).to_have_text("Pass")  # the mark lies outside it
    assert user.boxes("region") == pytest.approx([0.1, 0.1, 0.4, 0.4], abs=0.01)
    taken = Inspector.load(user.download("slim", tmp_path))
    assert taken.regions["region 1"] == pytest.approx((0.1, 0.1, 0.4, 0.4), abs=0.01)
    assert (taken.reject, taken.predict(marked).verdict) == (0.3, "pass")
    user.press("Undo")
    expect(user.verdict).to_have_text("Fail")

    user.tab("Teach")
    user.press("This is a defect")
    user.has(good=8, defect=1)
    expect(user.find("#scores .fail")).to_have_count(1)
    score = re.search(r"scores [\d.]+,", user.find(".latency").inner_text())[0]
    user.press("Start webcam")
    expect(user.find(".latency")).not_to_contain_text(score)
    expect(user.find("#frame")).to_have_css("aspect-ratio", "1.33333 / 1")
    assert user.find("#heat").bounding_box() == user.find("video").bounding_box()
