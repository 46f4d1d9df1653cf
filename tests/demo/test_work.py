"""A visitor's work and the panels that show it, without a browser."""

import gc
import time

import pytest
from PIL import Image, ImageDraw

from fewclip.demo import example_set
from fewclip.demo.page import panels
from fewclip.demo.photos import Photo
from fewclip.demo.work.actions import Call, call, perform
from fewclip.demo.work.desk import MAX_PHOTOS
from fewclip.demo.work.document import MAX_CLASSES, MAX_UNDO
from fewclip.demo.work.feedback import for_the_page
from fewclip.demo.work.values import Source
from fewclip.demo.work.visitors import LINGER_SECONDS, MAX_VISITORS, Visitor, Visitors
from fewclip.export import export
from fewclip.runtime import Cancelled, Classifier, Encoder, FewclipError, Inspector, list_adapters
from tests.checkpoints import write_dinov2
from tests.conftest import picture
from tests.good_parts import part

pytestmark = pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")


def read_photo(path):
    return Photo(path.read_bytes(), f"{path.parent.name}/{path.name}")


@pytest.fixture
def photo(other_photos):
    return read_photo(other_photos / "red" / "0.png")


@pytest.fixture
def textless(tmp_path):
    export(str(write_dinov2(tmp_path / "checkpoint")), output=tmp_path / "textless", precision="fp32")
    return tmp_path / "textless"


@pytest.fixture
def start(tiny, shots, tmp_path):
    """A visitor to a bundle of red, green and blue, and their desk."""

    def on_a_bundle(slim=False, encoder=tiny, **settings):
        Classifier(encoder, **settings).fit(shots).save(bundle := tmp_path / "bundle", slim)
        visitor = Visitor(Source(Encoder(bundle), bundle), tmp_path)
        return visitor, visitor.desk

    return on_a_bundle


@pytest.fixture
def empty(tiny, tmp_path):
    """A visitor to an encoder, and their desk of that kind."""

    def on_an_encoder(kind):
        visitor = Visitor(Source(Encoder(tiny), kind=kind), tmp_path)
        return visitor, visitor.desk

    return on_an_encoder


def as_photo(image, name, folder):
    image.save(path := folder / f"{name}.png")
    return read_photo(path)


def answer(desk, title):
    """Press a button of the question that is asked."""
    return perform([desk], desk.question.answers[title])


def drawn(visitor, tab):
    """The page's HTML, with every fold open."""
    folds = ["more-methods", "all-answers", "of-scores", *(f"of-{name}" for name in list_adapters())]
    parts = panels.draw(visitor, panels.View(visitor.kind, tab, folds), "all")
    assert "problem" not in parts["panel"] + parts["answer"], parts
    return " ".join(" ".join(parts.values()).split())


def finish(desk):
    while any(job.running for job in desk.jobs.values()):
        time.sleep(0.02)
    desk.collect_jobs()


def test_only_actions_can_be_called_and_only_with_their_own_types(start):
    _, desk = start()
    for name, arguments, message in (
        ("save_bundle", {"bundle": "elsewhere"}, "cannot be done here"),
        ("put_object", {"box": [0, 0, 1, 1]}, "cannot be done here"),  # a detector's
        ("put_region", {"box": [0, 0, "wide", 1]}, "the box is wrong"),
        ("rename", {"key": desk.work.keys["red"]}, "the text is wrong"),
    ):
        with pytest.raises(FewclipError, match=message):
            perform([desk], Call(name, arguments))
    assert not desk.unsaved
    with pytest.raises(TypeError):
        call(desk.rename, label="red")


def test_a_message_names_no_flag():
    assert for_the_page(FewclipError("a--b.png is dark", "give --range")) == "a--b.png is dark"
    assert for_the_page(FewclipError("it is cut short", "copy it again")) == "it is cut short; copy it again"


def test_a_removed_photo_comes_back_whole_after_a_save_and_an_undo(start, tmp_path):
    visitor, desk = start()
    other, duplicate = Visitor(desk.source, tmp_path), Visitor(desk.source, tmp_path, visitor)
    first = desk.model.examples[0]
    thumbnail = Classifier.load(desk.bundle).thumbnail(first.id)
    desk.remove_photo(first.id)
    for step in range(MAX_UNDO - 1):  # more saves than a bundle keeps versions of
        visitor.save()
        assert not desk.unsaved
        desk.say_unknown(step % 2)
    assert thumbnail and other.desk.model.thumbnail(first.id) == thumbnail
    duplicate.save()
    assert "someone else" in duplicate.desk.question.text
    while len(desk.done) > 1:
        desk.undo()
    visitor.save()
    saved = Classifier.load(desk.bundle)
    assert not desk.unsaved and len(saved.examples) == 18 and saved.thumbnail(first.id) == thumbnail


def test_save_says_that_it_leaves_the_heap_and_the_work_stays_unsaved(start, photo):
    visitor, desk = start()
    desk.add_to_heap(photo)
    visitor.save()
    assert "but without 1 unlabelled photo" in visitor.screen.notes[-1].text
    assert desk.unsaved and len(desk.work.heap) == 1


def test_a_refused_save_can_keep_the_changes_of_both(start, photo, other_photos):
    visitor, desk = start()
    first, second, third, *_ = (example.id for example in desk.model.examples)
    with Classifier.edit(desk.bundle) as other:
        (added,) = other.add(other_photos / "blue" / "0.png", "blue")
        other.remove(first)
        other.relabel([second], "red")
        other.declare(["theirs"])
    theirs = Classifier.load(desk.bundle).examples
    desk.remove_photo(third)
    desk.remove_class(desk.work.keys["green"])
    desk.rename(desk.work.keys["blue"], "navy")
    desk.teach(photo, desk.work.keys["red"])
    visitor.save()
    assert Classifier.load(desk.bundle).examples == theirs

    answer(desk, "Load theirs instead")
    assert desk.model.examples == theirs and not desk.unsaved
    desk.undo()  # back to work that has not seen their changes
    visitor.save()
    answer(desk, "Keep both and save")
    saved = Classifier.load(desk.bundle)
    labels = {example.id: example.label for example in saved.examples}
    assert saved.labels == list(desk.work.keys) == ["navy", "red", "theirs"] and len(labels) == 12
    assert [labels.get(key) for key in (first, second, third, added)] == [None, "red", None, "navy"]


def test_what_was_saved_and_then_undone_stays_out_when_both_are_kept(start, photo, other_photos):
    visitor, desk = start()
    desk.teach(photo, desk.work.keys["red"])
    visitor.save()
    desk.undo()
    with Classifier.edit(desk.bundle) as other:
        (added,) = other.add(other_photos / "blue" / "0.png", "blue")
    visitor.save()
    answer(desk, "Keep both and save")
    assert [example.id for example in Classifier.load(desk.bundle).examples[18:]] == [added]


def test_an_inspector_keeps_the_changes_of_both_and_says_why_its_regions_are_fixed(
    tiny, shots, photo, tmp_path
):
    Inspector(tiny).fit(shots / "red").save(bundle := tmp_path / "bundle", slim=True)
    visitor = Visitor(Source(Encoder(bundle), bundle, "inspector"), tmp_path)
    (desk := visitor.desk).try_photo(photo)
    desk.teach(photo, desk.work.keys["good"])
    with Inspector.edit(bundle) as other:
        other.add(shots / "blue" / "0.png", "stain")
    desk.keep_both()
    assert sorted(example.label for example in Inspector.load(bundle).examples) == ["good"] * 7 + ["stain"]
    with pytest.raises(FewclipError, match="holds no whole photos"):
        desk.put_region((0, 0, 0.5, 0.5))
    assert "good photos. It takes 19" in drawn(visitor, "check") and "stain" in drawn(visitor, "teach")


def test_the_example_never_mixes_with_the_visitors_own_parts(empty, photo):
    _, desk = empty("inspector")
    desk.teach(photo, desk.work.keys["good"])
    desk.load_example()
    assert [example.source for example in desk.model.examples] == [photo.name]
    answer(desk, "Replace my work")
    packs = [pack.name for pack, _ in example_set.good_packs()]
    assert [example.source for example in desk.model.examples] == packs
    desk.name_classes("dent")
    with pytest.raises(FewclipError, match="your own good parts first"):
        desk.teach(photo, desk.work.keys["dent"])
    desk.teach(photo, desk.work.keys["good"])
    assert [example.source for example in desk.model.examples] == [photo.name]
    desk.undo()
    assert [example.source for example in desk.model.examples] == packs


def test_a_name_cannot_be_invisible_and_a_defect_cannot_be_called_good(empty):
    _, desk = empty("inspector")
    for typed, message in (
        ("Good", "a class “good” already"),
        ("OK", "a class “good” already"),
        ("good\u200b", "a class “good” already"),
        ("\u200b", "invisible"),
        ("a, \u2060 ", "invisible"),
    ):
        with pytest.raises(FewclipError, match=message):
            desk.name_classes(typed)
    desk.name_classes("dent")
    desk.rename(desk.work.keys["dent"], "GOOD")
    assert list(desk.work.keys) == ["good", "dent"] and desk.question


@pytest.mark.parametrize("regions", [{}, {"region 1": (0, 0, 0.6, 1), "region 2": (0.5, 0.2, 0.5, 0.6)}])
def test_the_page_gives_the_verdicts_of_fit_and_takes_an_odd_part_only_on_purpose(
    regions, empty, tiny, tmp_path
):
    visitor, desk = empty("inspector")
    good = [as_photo(part(seed, scratched=seed == 5), seed, tmp_path) for seed in range(14)]
    tried = [as_photo(part(seed, scratched=seed % 2), seed, tmp_path) for seed in range(20, 26)]
    for photo in good:
        desk.teach(photo, desk.work.keys["good"], "one upload")
    desk.set_odd_aside("one upload")
    assert [name for name, _ in visitor.screen.uploads.left_out] == [good[5].name]
    for box in regions.values():
        desk.put_region(box)
    reference = Inspector(tiny, regions=regions).fit(good)
    assert desk.model.threshold == pytest.approx(reference.threshold, rel=0.02)
    assert [desk.trial(photo).answer.verdict for photo in tried] == [
        one.verdict for one in reference.predict(tried)
    ]

    desk.try_photo(good[5])
    desk.correct(desk.work.keys["good"])
    desk.set_odd_aside("a later upload")
    assert desk.trial().answer.verdict == "pass" and "doubt-" not in drawn(visitor, "check")


def test_learning_the_photos_again_shows_progress_and_can_be_stopped(empty, shots):
    visitor, desk = empty("classifier")
    desk.name_classes("red, blue")
    for colour in ("red", "blue"):
        desk.teach(read_photo(shots / colour / "0.png"), desk.work.keys[colour])
    before, visitor.screen.meter.cancelled = desk.work, True
    with pytest.raises(Cancelled):
        desk.put_region(box := (0.5, 0, 0.5, 0.5))
    assert desk.work is before
    visitor.screen.meter.cancelled = False
    desk.put_region(box)
    assert (visitor.screen.meter.stage, visitor.screen.meter.share) == ("Learning the photos again", 1)
    reference = Classifier(desk.encoder, regions={"one": box})
    reference.add([shots / "red" / "0.png", shots / "blue" / "0.png"], ["red", "blue"])
    assert desk.model.vectors == pytest.approx(reference.vectors, abs=1e-4)


def test_a_moving_part_is_outlined_and_its_regions_are_drawn_on_the_first_photo(empty, tmp_path):
    visitor, desk = empty("inspector")
    pen = ImageDraw.Draw(key := Image.new("RGB", (192, 192), "dimgrey"))
    pen.ellipse((45, 70, 95, 120), "gold")
    pen.rectangle((90, 88, 148, 102), "gold")
    photos = [as_photo(key.rotate(47 * n, Image.BICUBIC, fillcolor="dimgrey"), n, tmp_path) for n in range(7)]
    for photo in photos[:-1]:
        desk.teach(photo, desk.work.keys["good"])
    desk.try_photo(photos[-1])
    shown = drawn(visitor, "teach")
    assert "outline pose" in shown and "to-first" in shown and "draw-region" not in shown
    desk.open_photo(desk.first_good)
    assert "draw-region" in drawn(visitor, "teach")


def test_boxes_follow_their_class_and_a_frame_is_taught_once(empty):
    visitor, desk = empty("detector")
    desk.load_example()
    assert all(drawn(visitor, tab) for tab in ("teach", "check")) and desk.marks()[0] == "proposed"
    desk.open_photo(desk.model.examples[0].id)
    state, marks = desk.marks()
    assert state == "taught" and [label for label, _ in marks] == [
        label for label, _ in example_set.tray(0)[1]
    ]
    desk.remove_object(0)
    desk.rename(desk.work.keys["white tablet"], "red capsule", merge=True)
    desk.rename(desk.work.keys["red capsule"], "pill")
    assert desk.marks() == ("changed", tuple(("pill", box) for _, box in marks[1:]))
    desk.teach_frame()
    assert len(desk.model.examples) == 4 and desk.model.labels == ["pill"] and not desk.work.heap
    desk.expect_counts(True)
    assert desk.model.settings["expect"] == {"pill": len(marks) - 1} and "verdict" in drawn(visitor, "teach")


def test_understand_shows_a_photo_of_the_class_that_it_names(start, shots):
    visitor, desk = start()
    desk.use("zero-shot")  # which answers by the names, whatever photo is nearest
    for colour in ("red", "green", "blue"):
        desk.try_photo(read_photo(shots / colour / "0.png"))
        beside = drawn(visitor, "understand").partition("Your photo of")[2].partition("</figcaption>")[0]
        assert f"<bdi>{desk.trial().answer.label}</bdi>" in beside


def test_a_burst_of_one_good_part_gets_no_all_clear(empty, tmp_path):
    visitor, desk = empty("inspector")
    desk.set_reject(30)
    for seed in range(4):
        shot = Image.blend(picture("red", 5), picture("red", seed + 10), 0.006)
        desk.teach(as_photo(shot, seed, tmp_path), desk.work.keys["good"])
    shown = drawn(visitor, "check")
    assert "Add 2 good photos" in shown and "Your 4 count as 1" in shown and "in doubt" not in shown


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["slim", "cut", "without text"])
def test_a_model_that_reads_no_names_learns_a_class_from_photos_and_fills_every_tab(
    kind, start, photo, request
):
    encoder = request.getfixturevalue("textless" if kind == "without text" else "tiny")
    visitor, desk = start(kind == "slim", encoder, depth=2 if kind == "cut" else None)
    desk.name_classes("new, spare")
    desk.rename(desk.work.keys["new"], "newer")
    desk.remove_class(desk.work.keys["spare"])
    assert desk.waiting == ["newer"] and "Needs a photo" in drawn(visitor, "teach")
    visitor.screen.photo = photo
    desk.teach(photo, desk.work.keys["newer"])
    assert list(desk.work.keys) == desk.model.labels == ["blue", "green", "red", "newer"]
    assert all("newer" in drawn(visitor, tab) for tab in ("teach", "compare", "understand", "check", "take"))
    compared = drawn(visitor, "compare")
    assert 'data-act="train"' not in compared and ("Zero-shot" in compared) == (kind == "slim")
    finish(desk)
    assert " MB" in drawn(visitor, "take") and "not measured" not in drawn(visitor, "take")


def test_a_class_says_which_name_it_answers_to(tiny, tmp_path):
    classifier = Classifier(tiny, ["cat", "dog"])
    classifier.rename("cat", "bottle")
    classifier.save(bundle := tmp_path / "bundle", slim=True)
    visitor = Visitor(Source(Encoder(bundle), bundle), tmp_path)
    assert "Works from the name “<bdi>cat</bdi>”" in drawn(visitor, "teach")
    desk = visitor.desk
    desk.rename(desk.work.keys["dog"], "cup")
    assert desk.model.labels == ["bottle"] and desk.waiting == ["cup"]


def test_a_photo_of_the_bundle_moves_when_it_is_filed_again(start, shots):
    _, desk = start(slim=True)
    desk.teach(read_photo(shots / "red" / "0.png"), desk.work.keys["blue"])
    assert [e.label for e in desk.model.examples if e.source.endswith("red/0.png")] == ["blue"]


def test_the_photo_on_trial_follows_the_bundles_crop(start, photo):
    _, desk = start(crop=(0.5, 0.5, 0.5, 0.5))
    tried = desk.trial(photo).answer
    whole = desk.model.predict_embeddings(desk.source.encoder.encode_image(photo)[0])
    assert tried.novelty == pytest.approx(desk.model.predict(photo).novelty, abs=1e-3)
    assert tried.novelty != pytest.approx(whole.novelty, abs=1e-3)


def test_unknown_comes_back_at_the_bundles_own_rate(start):
    _, desk = start(reject=0.2)
    desk.say_unknown(False)
    assert desk.model.reject is None
    desk.say_unknown(True)
    assert desk.model.reject == 0.2


@pytest.mark.slow
@pytest.mark.parametrize("adapter", [name for name, method in list_adapters().items() if method.trains])
def test_a_trained_adapter_follows_every_change(adapter, start, photo):
    visitor, desk = start()
    desk.train(adapter)
    desk.teach(photo, desk.work.keys["red"])  # while it trains
    finish(desk)
    desk.rename(desk.work.keys["blue"], "navy")
    desk.move_photo(desk.model.examples[0].id, desk.work.keys["red"])
    desk.remove_class(desk.work.keys["green"])
    followed, visitor.screen.photo = desk.adapted(adapter), photo
    assert (followed.adapter, followed.examples, followed.names) == (
        adapter,
        desk.model.examples,
        desk.model.names,
    )
    assert followed.explain(photo).queries and desk.is_stale(adapter)
    assert "Best-matching photos" in drawn(visitor, "understand")


def test_limits_refuse_and_change_nothing(start):
    _, desk = start()
    with pytest.raises(FewclipError, match="at most 100 classes"):
        desk.name_classes(",".join(map(str, range(MAX_CLASSES - 2))))
    with pytest.raises(FewclipError, match="at most 2,000 photos"):
        desk.check_room(MAX_PHOTOS - 17)
    assert not desk.unsaved


def test_a_photo_stays_on_the_disk_only_while_undo_can_reach_it(start, photo, tmp_path):
    _, desk = start()
    desk.teach(photo, desk.work.keys["red"])
    desk.remove_photo(desk.model.examples[-1].id)
    for step in range(MAX_UNDO):
        assert sum(path.is_file() for path in tmp_path.iterdir()) == 1
        desk.say_unknown(step % 2)
    gc.collect()
    assert not any(path.is_file() for path in tmp_path.iterdir())


def test_a_listed_file_cannot_lie_outside_the_chosen_folder(empty, tmp_path):
    _, desk = empty("classifier")
    for name in ("photos/../../out.png", str(tmp_path / "out.png")):
        with pytest.raises(FewclipError, match="outside the chosen folder"):
            desk.plan_folder({name: ""}, "batch")
    assert list(tmp_path.rglob("*")) == []


def test_a_folder_may_be_labelled_by_a_table(empty, photo):
    _, desk = empty("classifier")
    table = b"file,label\nphotos/a.png,cat\nphotos/b.png,dog\n"
    starts = {f"set/photos/{name}.png": photo[:64].hex() for name in "ab"} | {"set/labels.csv": table.hex()}
    plan = [(name, desk.work.label(key)) for name, key in desk.plan_folder(starts, "batch")]
    assert plan == [("set/photos/a.png", "cat"), ("set/photos/b.png", "dog")]


def test_only_visitors_who_left_are_forgotten(tiny, tmp_path):
    visitors = Visitors(Source(Encoder(tiny)), tmp_path)
    tokens = [visitors.arrive(None, f"page {i}") for i in range(MAX_VISITORS)]
    with pytest.raises(FewclipError, match="limit of 32 visitors"):
        visitors.arrive(None, "late page")
    for session in ("page 0", "page 1"):
        visitors.leave(session)
    visitors.arrive(tokens[1], "reloaded page")  # its own earlier self makes room, and no one else
    visitors.sweep(time.monotonic())
    assert [visitors.get(token) is not None for token in tokens[:3]] == [True, False, True]
    visitors.sweep(time.monotonic() + LINGER_SECONDS + 1)
    assert [visitors.get(token) is not None for token in tokens[:3]] == [False, False, True]
