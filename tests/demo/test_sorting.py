"""In Chromium: what each tab says while photos are sorted, against the runtime's own figures."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from fewclip.demo.example_set import example_photos, fabric_sample
from fewclip.runtime import Classifier, Encoder, list_adapters
from tests.conftest import COLOURS, fewclip, picture
from tests.demo.driving import PHONE, demo

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")]


def shown(prediction, most=5):
    return {label: f"{score:.0%}" for label, score in list(prediction.scores.items())[:most]}


def predicted_by_the_command(bundle, photo):
    done = fewclip("predict", bundle, photo, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_from_names_to_a_download_that_gives_the_same_answer(
    visit, address, tiny, shots, other_photos, tmp_path
):
    user, photo = visit(address).ready(), other_photos / "red" / "0.png"
    user.never_say_unknown()
    user.name("cat", "green", "blue")
    user.rename("cat", "red")  # a class without photos answers to its new name
    user.has_photos("red", 0)
    user.try_photo(photo)
    reference = Classifier(tiny, list(COLOURS))
    assert user.scores() == shown(reference.predict(photo))
    expect(user.find(".latency")).to_contain_text(" ms, by auto")

    user.teach_folder(shots)
    reference.add(shots)
    user.tab("Compare")
    user.unfold("more-methods")
    for adapter in (name for name, method in list_adapters().items() if not method.trains):
        assert user.scores(f"#method-{adapter}") == shown(reference.with_adapter(adapter).predict(photo))
    user.press("Use this", user.find("#method-zero-shot"))
    user.press("red", user.find("#corrections"))
    user.is_told("Filed under “red”")
    user.is_told("Zero-shot ignores how photos are filed")
    user.press("Use this", user.find("#method-auto"))
    reference.add(photo, "red")

    user.tab("Understand")
    for colour in ("blue", "green"):  # the explanation changes with the answer
        user.try_photo(photo := shutil.copy(other_photos / colour / "1.png", tmp_path / f"{colour}.png"))
        explanation = reference.explain(photo)
        answer = explanation.prediction
        assert (
            f"This is {answer.label} ({answer.confidence:.0%} sure), because"
            in user.find("#because").inner_text()
        )
        assert user.find("#nearest bdi").all_inner_texts() == [
            n.example.label for n in explanation.neighbours
        ]
    expect(user.find("#resemblance")).to_be_visible()
    assert not re.search("logit|tangent|leave-one-out", user.find("#page").inner_text())
    user.unfold("of-mater")
    assert [user.find(f"#of-mater .{kind}").count() for kind in ("example", "text", "query")] == [38, 6, 2]

    for kind in ("whole", "slim", "1-block"):
        bundle = user.download(kind, tmp_path)
        expect(cost := user.find(f"#choice-{kind} .cost")).to_contain_text(re.compile(r"\d+ ms, "))
        stated = float(re.search(r"([\d.]+) MB", cost.inner_text())[1])
        assert stated == pytest.approx(bundle.stat().st_size / 1e6, abs=0.07)
    assert Classifier.load(bundle).depth == 1 and len(Classifier.load(bundle).examples) == 19
    taken = predicted_by_the_command(tmp_path / "classifier-slim.zip", photo)
    assert (taken["label"], f"{taken['confidence']:.0%}") == next(iter(user.scores().items()))


def test_a_training_never_sticks_and_outlasts_a_correction(visit, address, shots, other_photos, tmp_path):
    user = visit(address).ready()
    user.never_say_unknown()
    user.name(*COLOURS)
    user.tab("Compare")
    user.press("Train DeFo")
    user.is_told("DeFo learns from photos, and there are none")
    user.tab("Teach")
    user.teach_folder(shots)
    user.try_photo(other_photos / "red" / "0.png")
    user.tab("Compare")
    user.press("Train DeFo")
    user.is_told("DeFo is trained")
    user.press("red", user.find("#corrections"))
    expect(user.find("#method-defo")).to_contain_text("Trained before your last changes")
    user.press("Use this", user.find("#method-defo"))
    expect(user.find(".latency")).to_contain_text("by DeFo")
    user.tab("Understand")
    user.unfold("of-defo")
    expect(user.find("#of-defo img").first).to_be_visible()
    user.tab("Check")
    expect(user.find("#todo")).to_contain_text("Switch to auto")
    taken = Classifier.load(user.download("whole", tmp_path))
    assert taken.adapter == "defo" and len(taken.examples) == 19 and taken.thumbnail(taken.examples[-1].id)


def test_unknown_has_no_bars_and_is_what_understand_explains(visit, address, shots, tmp_path):
    noise = np.random.default_rng(0).integers(0, 2, (32, 32, 1)).repeat(3, 2).astype(np.uint8) * 255
    Image.fromarray(noise).save(stranger := tmp_path / "stranger.tif")
    user = visit(address).ready()
    user.teach_folder(shots)
    user.try_photo(stranger)
    expect(user.verdict).to_have_text("Unknown")
    expect(user.find("#still")).to_have_js_property("naturalWidth", 32)  # though no browser reads a TIFF
    assert "%" not in user.find("#result").inner_text()
    user.download("whole", tmp_path)
    assert user.run_snippet(tmp_path, stranger) == "unknown\n"
    user.tab("Understand")
    expect(user.find("#because")).to_contain_text(re.compile(r"is unknown, because\s+it looks less like"))


def test_check_leads_with_what_to_do(visit, address, tiny, shots, tmp_path):
    user = visit(address).ready()
    user.name("red", "blue")
    user.teach("red", shots / "red" / "0.png")
    user.has_photos("red", 1)
    user.tab("Check")
    expect(user.find("#score")).to_contain_text("no score yet")
    assert user.find("#needy li > span").all_inner_texts() == [
        "red: add 3, as it has only 1 photo.",
        "blue: add 4, as it has no photos.",
    ]
    user.choose("Add photos", sorted((shots / "red").iterdir())[1:], user.find("#needy li").first)
    expect(user.find("#score")).to_contain_text("Only 1 of 2 classes could be tested")
    user.settled()
    assert "100%" not in user.find("#panel").inner_text()

    folder = shutil.copytree(shots, tmp_path / "shots")
    (folder / "blue" / "0.png").rename(folder / "red" / "stray.png")
    user.tab("Teach")
    for label in ("red", "blue"):
        user.press("Remove class", user.card(label))
        expect(user.card(label)).to_have_count(0)
    user.teach_folder(folder)
    report = Classifier(tiny).fit(folder).evaluate()
    user.tab("Check")
    doubtful = [mistake.source for mistake in report.mislabelled]
    expect(user.find("#todo")).to_contain_text(f"Look at the {len(doubtful)} doubtful photo")
    listed = user.find("#doubtful img").evaluate_all("images => images.map((image) => image.alt)")
    assert [str(tmp_path / name) for name in listed] == doubtful
    expect(user.find("#score")).to_contain_text(f"{report.accuracy:.0%} right")
    user.unfold("all-answers")
    cells = [str(report.confusions[a].get(b, "")) for a in report.classes for b in report.classes]
    assert user.find("#matrix td:not(:last-child)").all_inner_texts() == cells
    stray = user.find(".doubts figure:has([alt='shots/red/stray.png'])")
    user.press("This one is right", stray)
    expect(stray).to_have_count(0)
    user.press("Undo")
    expect(stray.locator("option:enabled")).to_have_text(["blue", "green"])
    stray.get_by_label("Move to").select_option("blue")
    user.tab("Teach")
    user.has(blue=6, green=6, red=6)


def labels_stay_in_place(page):
    """With the matrix scrolled to its far corner, the last row's and the last column's are both in sight."""
    return page.locator(".scroll:has(#matrix)").evaluate("""(box) => {
        box.scrollIntoView();
        box.scrollTo(1e4, 1e4);
        const seen = (cell) => {
            const { x, y, width, height } = cell.getBoundingClientRect();
            return cell.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        };
        const rows = box.querySelector("table").rows;
        const labels = [rows[0].lastElementChild, rows[rows.length - 5].firstElementChild];
        return box.scrollLeft > 0 && box.scrollTop > 0 && labels.every(seen);
    }""")


def test_many_classes_keep_their_labels_and_the_plot_its_colours(visit, address, tiny, tmp_path):
    for number, colour in enumerate(np.random.default_rng(0).integers(0, 255, (37, 3))):
        (folder := tmp_path / "many" / f"breed number {number}").mkdir(parents=True)
        for i in range(2):
            picture(tuple(colour), [number, i]).save(folder / f"{i}.png")
    user = visit(address, **PHONE).ready()
    user.teach_folder(folder.parent)
    user.try_photo(folder / "0.png")
    user.tab("Understand")
    user.unfold("of-mater")
    legend = user.find(".legend i").evaluate_all("dots => dots.map((dot) => dot.style.background)")
    drawn = user.find("#of-mater .example").evaluate_all(
        "dots => dots.map((dot) => getComputedStyle(dot).fill)"
    )
    assert len(set(legend)) == len(legend) == 5 and set(drawn) == set(legend) and len(drawn) == 2 * 5 * 2

    report = Classifier(tiny).fit(folder.parent).evaluate()
    user.tab("Check")
    assert user.find(".doubts figure").count() >= len(report.mistakes) > 24
    expect(user.find("#confusions li").first).to_contain_text("was taken for")
    label, rival, _ = report.main_confusions[0]
    right = report.confusions[label].get(label, 0)
    reason = f"{label}: add 4, as it gets {right} of 2 right, and is most often taken for “{rival}”."
    assert reason in user.find("#needy li > span").all_inner_texts()
    expect(user.find("#todo")).to_contain_text("Add photos to")
    user.unfold("all-answers")
    assert labels_stay_in_place(user.page)
    user.page.set_content(report.html())
    assert labels_stay_in_place(user.page)


def test_the_heap_asks_about_the_photos_that_suggest_picks(visit, address, tiny, other_photos, tmp_path):
    heap = [shutil.copy(p, tmp_path / f"{p.parent.name}-{p.name}") for p in sorted(other_photos.glob("*/*"))]
    user, reference = visit(address).ready(), Classifier(Encoder(tiny), list(COLOURS))
    user.name(*COLOURS)
    user.choose("Add unlabelled photos", heap)
    for _ in range(3):
        expect(user.find("#question")).to_contain_text(f"Of {len(heap)} unlabelled")
        asked = heap.pop(reference.suggest(heap, 1)[0])
        expect(user.find("#question img")).to_have_attribute("alt", asked.name)
        user.press(colour := asked.name.partition("-")[0], user.find("#question"))
        reference.add(asked, colour)
        expect(user.card(colour).get_by_alt_text(asked.name)).to_be_visible()
    user.press("Undo")
    expect(user.find("#question img")).to_have_attribute("alt", asked.name)
    expect(user.find(".class figure")).to_have_count(2)
    user.press("Put them all away")
    expect(user.find("#question")).to_have_count(0)


def test_on_a_phone_the_example_answers_in_view_and_all_can_be_read_and_pressed(visit, address):
    user = visit(address, **PHONE).ready()
    for kind in ("Sort photos", "Find defects", "Find and count"):
        user.switch(kind)
        user.press("Load the example")
        user.did("Loaded the example")
        expect(user.find("#result .latency")).to_be_in_viewport()
        for tab in user.page.get_by_role("tab").all_inner_texts()[::-1]:
            user.tab(tab)
            assert user.page.evaluate("document.documentElement.scrollWidth") <= 390
            assert user.small_controls() == []
            for _ in ("dark", "light"):
                user.page.evaluate("document.body.classList.toggle('dark')")
                assert (least := user.least_contrast())[0] >= 4.5, least


@pytest.mark.real
def test_the_real_model_learns_the_example_and_a_training_can_be_cancelled(visit, real):
    with demo(real) as address:
        user = visit(address).ready()
        user.press("Load the example")
        expect(user.verdict).to_have_text(fabric_sample(0)[1])
        assert set(user.scores()) == set(example_photos())
        user.tab("Compare")
        user.press("Train DeFo")
        expect(user.find("#training")).to_contain_text("Training DeFo")
        user.press("Cancel")
        expect(user.find("#notes .done", has_text="Cancelled the training of DeFo")).to_be_visible()
        user.press("Train DeFo")
        expect(user.find("#training")).to_be_visible()
        user.reload().is_told("A training does not carry over")
        user.tab("Compare")
        expect(user.page.get_by_role("button", name="Train DeFo")).to_be_enabled()
