"""In Chromium: no slip of the hand loses or misfiles work."""

import base64
import shutil

import pytest
from playwright.sync_api import expect

from fewclip.demo.work.uploads import MAX_UPLOAD_MB
from fewclip.runtime import Classifier
from tests.conftest import COLOURS, picture
from tests.demo.driving import PHONE, Visit

pytestmark = pytest.mark.slow


def test_a_tap_enlarges_a_photo_and_every_change_can_be_undone(visit, address, shots, tmp_path):
    folder = shutil.copytree(shots, tmp_path / "shots")
    (folder / "lone").mkdir()
    picture("red", 77, (1200, 900)).save(folder / "lone" / "only.jpg")
    user = visit(address, **PHONE).ready()
    user.teach_folder(folder)
    expect(user.find("#last")).to_have_text("Added 19 photos to “blue”, “green”, “lone” and 1 more")
    user.card("lone").locator("img").tap()
    assert user.find("#viewer img").evaluate("image => image.decode().then(() => image.naturalWidth)") >= 600
    user.press("Remove this photo")
    user.has(blue=6, green=6, lone=0, red=6)
    user.card("red").locator("img").first.tap()
    user.press("blue", user.find("#viewer"))
    user.has(blue=7, green=6, lone=0, red=5)
    user.press("Remove class", user.card("green"))
    user.has(blue=7, lone=0, red=5)
    user.has_focus_near(".class[data-label=lone]")
    user.rename("blue", "navy")
    user.has(navy=7, lone=0, red=5)
    for _ in range(4):
        user.press("Undo")
    user.has(blue=6, green=6, lone=1, red=6)
    user.press("Undo")  # the whole folder
    user.has()
    user.press("Redo")
    user.has(blue=6, green=6, lone=1, red=6)


def test_photos_follow_their_class_through_a_rename_a_merge_and_a_removal(visit, address, shots):
    user, red, blue = (
        visit(address).ready(),
        sorted((shots / "red").iterdir()),
        sorted((shots / "blue").iterdir()),
    )
    user.name("a", "b", "c")
    user.card("a").get_by_label("Class name").fill("red")
    user.teach("a", red[:2])  # with no Enter between
    user.has(red=2, b=0, c=0)

    with user.holding_requests() as wait:
        user.teach("b", blue[:3])
        wait()
        user.rename("b", "blue")
    user.has(red=2, blue=3, c=0)
    with user.holding_requests() as wait:
        user.teach("c", blue[3:])
        wait()
        user.press("Remove class", user.card("c"))
    expect(user.find("#left_out")).to_contain_text("5.png: its class has been removed")
    user.has(red=2, blue=3)

    user.try_photo(red[2])
    for label, photos in (("blue", {"red": 2, "blue": 4}), ("red", {"red": 3, "blue": 3})):
        user.press(label, user.find("#corrections"))
        user.has(**photos)
    user.is_told("Moved 2.png from “blue” to “red”")
    user.teach("blue", red[0])
    user.has(red=2, blue=4)

    user.rename("red", "blue")
    user.press("Keep both")
    expect(user.find("#asking")).to_have_count(0)
    user.rename("red", "blue")
    user.press("Merge the two")
    user.has(blue=6)


def test_a_duplicated_tab_is_a_copy_and_unsaved_work_warns(visit, address, scratch, shots, tmp_path):
    first, stranger = visit(address).ready(), visit(address).ready()
    first.reload()
    assert first.warnings == 0
    first.name("heirloom")
    first.teach("heirloom", shots / "red" / "0.png")
    first.has(heirloom=1)
    expect(first.find("#unsaved")).to_have_text("Unsaved changes")
    expect(first.page.get_by_role("button", name="Save")).to_be_in_viewport()
    with first.page.expect_popup() as opened:  # like Duplicate, it copies the tab's session storage
        first.page.evaluate("open(location.href)")
    second = Visit(opened.value).ready()
    second.press("Remove class", second.card("heirloom"))
    second.has()
    first.name("more")
    first.reload().has(heirloom=1, more=0)
    assert first.warnings == 1
    stranger.name("other")
    stranger.has(other=0)

    with first.page.expect_download() as saved:
        first.press("Save")
    assert Classifier.load(shutil.copy(saved.value.path(), tmp_path / "a.zip")).labels == ["heirloom", "more"]
    expect(first.find("#unsaved")).to_have_text("Unsaved changes")  # the download may have been cancelled
    first.press("Yes, I have it")
    expect(first.find("#unsaved")).to_be_empty()
    (download,) = scratch.rglob("classifier.zip")
    with first.holding_requests(from_first_file=True) as wait:
        first.teach("more", [shots / "red" / "1.png", shots / "red" / "2.png"])
        wait()
        first.page.reload()
    assert first.warnings == 2
    expect(first.find("#left_out li").last).to_have_text("2.png: the page was reloaded before it was sent")
    for _ in range(1200):
        if download.exists():
            first.page.wait_for_timeout(100)
    assert not download.exists()


def test_a_folder_follows_the_runtimes_rules_and_every_file_left_out_is_named(
    visit, address, shots, tmp_path
):
    for split in ("train", "test"):
        shutil.copytree(shots, tmp_path / "set" / split)
    user, folder = visit(address).ready(), tmp_path / "set" / "train"
    user.choose("Add a folder of class folders", folder.parent)
    user.is_told("set holds the splits of a data set")
    user.is_told("such as set/train")
    user.has()

    (folder / "red" / "0.png").rename(folder / "red" / "no-extension")
    (folder / "__MACOSX").mkdir()
    strays = [
        "loose.png",
        "__MACOSX/0.png",
        "red/notes.txt",
        "red/._1.png",
        *(f"blue/cut{i}.jpg" for i in range(5)),
    ]
    for name in strays:
        (folder / name).write_text("no picture")
    user.teach_folder(folder)
    user.has(blue=6, green=6, red=6)
    lines = user.find("#left_out li").all_inner_texts()
    assert sorted(line.partition(":")[0] for line in lines) == sorted(f"train/{name}" for name in strays)


def test_names_stay_text_and_bad_input_loses_nothing(visit, address, shots, tmp_path):
    names = ["<img src=x onerror=alert(1)>", "../x", "猫", '"${alert(2)}{{value}}`']
    user = visit(address).ready()
    user.never_say_unknown()
    user.name(*names)
    for name, colour in zip(names, COLOURS, strict=False):
        user.teach(name, sorted((shots / colour).iterdir())[:3])
        user.has_photos(name, 3)
    user.page.evaluate(
        """(content) => {
            const clipboardData = new DataTransfer();
            const bytes = Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0));
            clipboardData.items.add(new File([bytes], "pasted"));
            document.body.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
        }""",
        base64.b64encode((shots / "red" / "5.png").read_bytes()).decode(),
    )
    before = user.scores()
    assert set(before) == set(names)

    (notes := tmp_path / "<b>notes.jpg").write_text("no picture")
    (huge := tmp_path / "huge.png").write_bytes(bytes(MAX_UPLOAD_MB * 2**20 + 1))
    user.teach("猫", notes)
    user.is_told("Left out <b>notes.jpg: not an image")
    user.choose("Choose a photo", huge)
    user.is_told(f"huge.png is larger than the limit of {MAX_UPLOAD_MB} MB")
    user.press("Add classes")
    user.is_told("label is empty")
    user.rename("猫", " ")
    expect(user.card("猫").get_by_label("Class name")).to_have_value("猫")
    for tab in ("Compare", "Understand", "Check"):
        user.tab(tab)
        expect(user.find("#panel")).to_contain_text(names[0])
    assert user.scores() == before and not user.find("img[src=x]").count()
    assert Classifier.load(user.download("slim", tmp_path)).labels == names
