"""A visitor's work and the panels that show it, without a browser."""

import gc
import time

import pytest
from PIL import Image

from fewclip.adapters.heads.registry import ADAPTERS
from fewclip.demo import limits
from fewclip.demo.page import panels
from fewclip.demo.work.folders import sort_listing
from fewclip.demo.work.methods import METHODS
from fewclip.demo.work.photos import read_photo
from fewclip.demo.work.source import Source
from fewclip.demo.work.visitor import Visitor
from fewclip.demo.work.visitors import Visitors
from fewclip.export import export
from fewclip.runtime import Classifier, Encoder, FewclipError, Inspector
from tests.checkpoints import write_dinov2
from tests.conftest import picture

pytestmark = pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")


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
        visitor = Visitor(Source(Encoder(bundle), bundle, slim), tmp_path)
        return visitor, visitor.desk("sort")

    return on_a_bundle


def drawn(visitor, tab, mode="sort"):
    """The page's HTML, with every fold open."""
    folds = ["more-methods", "all-answers", "of-scores", *(f"of-{name}" for name in METHODS)]
    parts = panels.draw(visitor, panels.View(mode, tab, folds, None), "all")
    assert "problem" not in parts["panel"] + parts["answer"], parts
    return " ".join(" ".join(parts.values()).split())


def finish(desk):
    while any(job.running for job in desk.jobs.values()):
        time.sleep(0.02)
    desk.collect_training()


def test_compare_knows_every_adapter():
    assert {name: (method.trains, not method.needs_text) for name, method in METHODS.items()} == {
        name: (adapter.trainer is not None, adapter.works_without_text) for name, adapter in ADAPTERS.items()
    }


def test_a_save_can_follow_an_undo_of_what_was_saved(start, photo):
    _, desk = start()
    duplicate = desk.copy_for([])
    desk.teach(photo, desk.work.keys["red"])
    desk.save()
    assert not desk.unsaved
    with pytest.raises(FewclipError, match="not saved: someone else"):
        duplicate.save()
    desk.undo()
    assert desk.unsaved
    desk.save()
    assert len(Classifier.load(desk.bundle).examples) == 18


def test_a_refused_save_can_keep_the_changes_of_both(start, photo, other_photos):
    _, desk = start()
    first, second, third, *_ = (example.id for example in desk.model.examples)
    with Classifier.edit(desk.bundle) as other:
        (added,) = other.add(other_photos / "blue" / "0.png", "blue")
        other.remove(first)
        other.relabel([second], "red")
        other.declare(["theirs"])
    theirs = Classifier.load(desk.bundle).examples
    desk.remove_photo(third)
    desk.remove_class(desk.work.keys["green"])
    desk.teach(photo, desk.work.keys["red"])
    with pytest.raises(FewclipError, match="not saved: someone else"):
        desk.save()
    assert Classifier.load(desk.bundle).examples == theirs

    desk.catch_up(keep_mine=False)
    assert desk.model.examples == theirs and not desk.unsaved
    desk.undo()  # back to work that has not seen their changes
    with pytest.raises(FewclipError, match="not saved: someone else"):
        desk.save()
    desk.catch_up(keep_mine=True)
    desk.save()
    saved = Classifier.load(desk.bundle)
    labels = {example.id: example.label for example in saved.examples}
    assert saved.labels == list(desk.work.keys) == ["blue", "red", "theirs"] and len(labels) == 12
    assert [labels.get(key) for key in (first, second, third, added)] == [None, "red", None, "blue"]


def test_an_inspector_keeps_the_changes_of_both_and_says_why_its_regions_are_fixed(
    tiny2, shots, photo, tmp_path
):
    Inspector(tiny2).fit(shots / "red").save(bundle := tmp_path / "bundle", slim=True)
    visitor = Visitor(Source(Encoder(bundle), bundle, slim=True, inspects=True), tmp_path)
    desk, visitor.photo = visitor.desk(visitor.mode), photo
    desk.teach(photo, desk.work.keys["good"])
    with Inspector.edit(bundle) as other:
        other.add(shots / "blue" / "0.png", "stain")
    desk.catch_up(keep_mine=True)
    desk.save()
    assert sorted(example.label for example in Inspector.load(bundle).examples) == ["good"] * 7 + ["stain"]
    with pytest.raises(FewclipError, match="regions cannot change"):
        desk.add_region([0, 0, 0.5, 0.5])
    assert "Add 12 good photos" in drawn(visitor, "check", "inspect") and "stain" in drawn(
        visitor, "teach", "inspect"
    )


def test_a_burst_of_one_good_part_gets_no_all_clear(tiny2, tmp_path):
    visitor, part = Visitor(Source(Encoder(tiny2)), tmp_path), picture("red", 5)
    desk = visitor.desk("inspect")
    desk.set_reject(0.3)
    for seed in range(4):
        Image.blend(part, picture("red", seed + 10), 0.03).save(path := tmp_path / f"{seed}.png")
        desk.teach(read_photo(path), desk.work.keys["good"])
    shown = drawn(visitor, "check", "inspect")
    assert "Add 2 good photos" in shown and "Your 4 count as 1" in shown and "stands out" not in shown


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["slim", "cut", "without text"])
def test_a_model_that_reads_no_names_learns_a_class_from_photos_and_fills_every_tab(
    kind, start, photo, request
):
    encoder = request.getfixturevalue("textless" if kind == "without text" else "tiny2")
    visitor, desk = start(kind == "slim", encoder, depth=2 if kind == "cut" else None)
    desk.name_classes("new, spare")
    desk.rename(desk.work.keys["new"], "newer")
    desk.remove_class(desk.work.keys["spare"])
    assert desk.waiting == ["newer"] and "Needs a photo" in drawn(visitor, "teach")
    visitor.photo = photo
    desk.teach(photo, desk.work.keys["newer"])
    assert list(desk.work.keys) == desk.model.labels == ["blue", "green", "red", "newer"]
    assert all("newer" in drawn(visitor, tab) for tab in panels.TABS["sort"])
    compared = drawn(visitor, "compare")
    assert 'data-act="train"' not in compared and ("Zero-shot" in compared) == (kind == "slim")
    finish(desk)
    assert " MB" in drawn(visitor, "take") and "not measured" not in drawn(visitor, "take")


def test_a_class_says_which_name_it_answers_to(tiny, tmp_path):
    classifier = Classifier(tiny, ["cat", "dog"])
    classifier.rename("cat", "bottle")
    classifier.save(bundle := tmp_path / "bundle", slim=True)
    visitor = Visitor(Source(Encoder(bundle), bundle, True), tmp_path)
    assert "Works from the name “<bdi>cat</bdi>”" in drawn(visitor, "teach")
    desk = visitor.desk("sort")
    desk.rename(desk.work.keys["dog"], "cup")
    assert desk.model.labels == ["bottle"] and desk.waiting == ["cup"]


def test_a_photo_of_the_bundle_moves_when_it_is_filed_again(start, shots):
    _, desk = start(slim=True)
    desk.teach(read_photo(shots / "red" / "0.png"), desk.work.keys["blue"])
    assert [e.label for e in desk.model.examples if e.source.endswith("red/0.png")] == ["blue"]


def test_the_photo_on_trial_follows_the_bundles_crop(start, photo):
    _, desk = start(crop=(0.5, 0.5, 0.5, 0.5))
    tried = desk.model.predict_embeddings(desk.trial(photo).features)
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
@pytest.mark.parametrize("adapter", [name for name, method in METHODS.items() if method.trains])
def test_a_trained_adapter_follows_every_change(adapter, start, photo):
    visitor, desk = start()
    desk.train(adapter)
    desk.teach(photo, desk.work.keys["red"])  # while it trains
    finish(desk)
    desk.rename(desk.work.keys["blue"], "navy")
    desk.move_photo(desk.model.examples[0].id, desk.work.keys["red"])
    desk.remove_class(desk.work.keys["green"])
    followed, visitor.photo = desk.adapted(adapter), photo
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
        desk.name_classes(",".join(map(str, range(limits.MAX_CLASSES - 2))))
    with pytest.raises(FewclipError, match="at most 2,000 photos"):
        desk.check_room(limits.MAX_PHOTOS - 17)
    assert not desk.unsaved


def test_a_photo_stays_on_the_disk_only_while_undo_can_reach_it(start, photo, tmp_path):
    _, desk = start()
    desk.teach(photo, desk.work.keys["red"])
    desk.remove_photo(desk.model.examples[-1].id)
    for step in range(limits.MAX_UNDO):
        assert sum(path.is_file() for path in tmp_path.iterdir()) == 1
        desk.say_unknown(step % 2)
    gc.collect()
    assert not any(path.is_file() for path in tmp_path.iterdir())


def test_a_listed_file_cannot_lie_outside_the_chosen_folder(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    for name in ("photos/../../../out.png", str(tmp_path / "out.png")):
        with pytest.raises(FewclipError, match="outside the chosen folder"):
            sort_listing({name: b""}, scratch)
    assert list(tmp_path.rglob("*")) == [scratch]


def test_only_visitors_who_left_are_forgotten(tiny, tmp_path):
    visitors = Visitors(Source(Encoder(tiny)), tmp_path)
    tokens = [visitors.arrive(None, f"page {i}") for i in range(limits.MAX_VISITORS)]
    with pytest.raises(FewclipError, match="limit of 32 visitors"):
        visitors.arrive(None, "late page")
    for session in ("page 0", "page 1"):
        visitors.leave(session)
    visitors.arrive(tokens[1], "reloaded page")  # its own earlier self makes room, and no one else
    visitors.sweep(time.monotonic())
    assert [visitors.get(token) is not None for token in tokens[:3]] == [True, False, True]
    visitors.sweep(time.monotonic() + limits.LINGER_SECONDS + 1)
    assert [visitors.get(token) is not None for token in tokens[:3]] == [False, False, True]
