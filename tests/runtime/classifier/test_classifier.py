import dataclasses
import io
import itertools

import numpy as np
import pytest
from PIL import Image

from fewclip.base.limits import MAX_CLASSES, MAX_EXAMPLES, MAX_LABEL_LENGTH
from fewclip.runtime import Cancelled, Classifier, Encoder, FewclipError, FewclipWarning, Prediction
from tests.conftest import COLOURS, picture

YELLOW = [picture((230, 220, 30), seed) for seed in range(4)]
PROBE = picture("red", 99)


@pytest.fixture(scope="module")
def encoder(tiny):
    return Encoder(tiny)


@pytest.fixture
def clf(encoder, shots):
    return Classifier(encoder).fit(shots)


def snapshot(clf):
    return clf.labels, clf.examples, clf.predict(PROBE)


def test_names_alone_rank_classes_by_the_cosine_to_their_prompts(encoder):
    clf = Classifier(encoder, {"a": "red cat", "b_c": "b_c", "d": ["dog"]}, templates=["the {}"])
    cosines = encoder.encode_text(["the red cat", "the b c", "the dog"]) @ encoder.encode_image(PROBE)[0]
    assert list(clf.predict(PROBE).scores) == [clf.labels[i] for i in np.argsort(-cosines)]
    assert clf.labels == ["a", "b_c", "d"]


def test_a_folder_lists_and_vectors_teach_the_same(clf, encoder, shots, other_photos):
    paths = sorted(shots.glob("*/*"))
    labels, vectors = [path.parent.name for path in paths], encoder.encode_image(paths)
    assert [(e.label, e.source) for e in clf.examples] == list(zip(labels, map(str, paths), strict=True))
    expected = clf.predict(PROBE).scores
    for other in (
        Classifier(encoder).fit(paths, labels),
        Classifier(encoder).fit_embeddings(vectors, labels),
    ):
        assert other.predict_embeddings(encoder.encode_image(PROBE))[0].scores == pytest.approx(
            expected, abs=1e-4
        )
    assert clf.evaluate(other_photos).accuracy > 0.8


def test_one_image_gives_one_prediction_and_a_list_a_list(clf):
    before = snapshot(clf)
    one = clf.predict(PROBE)
    assert clf.predict([PROBE]) == [one] == clf.predict(np.asarray(PROBE)[None]) and clf.predict([]) == []
    assert (one.label, one.confidence, one.unknown) == ("red", max(one.scores.values()), False)
    assert sum(one.scores.values()) == pytest.approx(1) and set(one.scores) == set(COLOURS)
    assert snapshot(clf) == before
    with pytest.raises(dataclasses.FrozenInstanceError):
        one.label = "blue"


def test_predict_iter_is_lazy_keeps_order_and_yields_errors(clf):
    results = list(itertools.islice(clf.predict_iter(itertools.cycle([PROBE, "absent.jpg"])), 6))
    assert [type(result) for result in results] == [Prediction, FewclipError] * 3
    with pytest.raises(FewclipError, match="absent.jpg"):
        clf.predict([PROBE, "absent.jpg"])


def test_predict_iter_takes_nothing_from_an_iterator_before_the_last_answer(clf):
    frames = iter([PROBE, *YELLOW])
    assert next(clf.predict_iter(frames)).label == "red"
    assert list(frames) == YELLOW


def test_an_example_and_an_error_carry_the_name_of_the_source(clf, shots):
    class Upload(bytes):
        name = "caf\udce9.png"

    path = shots / "red" / "0.png"
    clf.remove(label="red")
    with Image.open(path) as opened, pytest.warns(FewclipWarning, match="duplicate"):
        clf.add([Upload(path.read_bytes()), path.read_bytes(), opened, PROBE, np.asarray(PROBE)], "red")
    sources = [example.source for example in clf.examples[-5:]]
    assert sources == ["caf\\udce9.png", "<bytes>", str(path), "<PIL image>", "<array>"]
    with pytest.raises(FewclipError, match=r"^caf\\udce9.png is not an image"):
        clf.predict(Upload(b"text"))


def test_declared_classes_outlive_their_photos_and_others_do_not(encoder, shots):
    clf = Classifier(encoder, ["cat", "red"]).fit(shots)
    assert clf.labels == ["cat", "red", "blue", "green"]
    clf.remove([e.id for e in clf.examples if e.label != "green"])
    assert clf.labels == ["cat", "red", "green"]
    clf.fit(YELLOW, "yellow")
    assert clf.labels == ["cat", "red", "yellow"] and len(clf.examples) == 4
    clf.remove(label="cat")
    assert clf.labels == ["red", "yellow"]


def test_a_new_class_is_learned_at_once_and_removing_it_undoes_that(clf):
    before = snapshot(clf)
    ids = clf.add(YELLOW[:3], "yellow")
    assert [e.id for e in clf.examples[-3:]] == ids and clf.predict(YELLOW[3]).label == "yellow"
    clf.remove(ids)
    assert snapshot(clf) == before
    assert not set(ids) & set(clf.add(YELLOW[:3], "yellow"))


def test_without_its_last_class_it_says_so_and_can_learn_again(encoder):
    clf = Classifier(encoder, ["cat"])
    clf.remove(label="cat")
    with pytest.raises(FewclipError, match="no classes"):
        clf.predict(PROBE)
    clf.add(YELLOW, "yellow")
    assert clf.predict(PROBE).scores == {"yellow": 1}


@pytest.mark.parametrize("adapter", ["auto", "zero-shot", "mater", "mater-text", "defo"])
def test_rename_changes_the_label_and_no_number(clf, adapter):
    clf = clf.with_adapter(adapter, {"steps": 2} if adapter == "defo" else None)
    before, ids = clf.predict(PROBE).scores, [e.id for e in clf.examples]
    clf.rename("red", "dog")
    before["dog"] = before.pop("red")
    assert clf.predict(PROBE).scores == before
    assert [e.id for e in clf.examples] == ids and clf.labels == ["blue", "green", "dog"]


def test_with_adapter_shares_the_examples_and_nothing_that_follows(clf):
    before, other = snapshot(clf), clf.with_adapter("mater", {"alpha": 1})
    assert (other.adapter, other.examples) == ("mater", clf.examples)
    other.remove(label="red")
    assert (clf.adapter, snapshot(clf)) == ("auto", before)


def test_reject_marks_a_stranger_and_keeps_its_best_class(clf):
    stranger = Image.new("RGB", (32, 32), "white")
    before = clf.predict(stranger)
    clf.reject = 0.2
    assert not before.unknown and clf.predict(stranger) == dataclasses.replace(before, unknown=True)


@pytest.mark.parametrize("stage", ["encoding images", "encoding names", "training DeFo"])
def test_cancelling_at_any_stage_changes_nothing(encoder, shots, stage):
    clf = Classifier(encoder, ["cat", "dog"], adapter="defo", options={"steps": 2})
    before = snapshot(clf)
    with pytest.raises(Cancelled, match=stage):
        clf.fit(shots, progress=lambda now, done, total: not (now == stage and done > 0))
    assert snapshot(clf) == before


def test_progress_counts_each_stage_up_to_its_total(encoder, shots):
    heard = []
    Classifier(encoder, adapter="defo", options={"steps": 2}).fit(shots, progress=lambda *a: heard.append(a))
    stages = {stage: list(calls) for stage, calls in itertools.groupby(heard, lambda call: call[0])}
    assert list(stages) == ["encoding images", "encoding names", "training DeFo"]
    for calls in stages.values():
        done = [call[1] for call in calls]
        assert done == sorted(done) and (done[0], done[-1]) == (0, calls[-1][2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.add([*YELLOW, b"no image"], "yellow"), "<bytes>"),
        (lambda c: c.fit([*YELLOW, "absent.jpg"], "yellow"), "absent.jpg does not exist"),
        (lambda c: c.fit(YELLOW, "yellow", unlabelled=["absent.jpg"]), "absent.jpg does not exist"),
        (lambda c: c.fit("absent"), "absent does not exist"),
        (lambda c: c.fit([], []), "no images"),
        (lambda c: c.fit(labels=["a"]), "no images"),
        (lambda c: c.fit_embeddings(labels=["a"]), "no images"),
        (lambda c: c.evaluate(labels=["red"]), "no images"),
        (lambda c: c.fit(YELLOW), "a label for each image"),
        (lambda c: c.fit(YELLOW, ["a", "b"]), "4 images came with 2 labels"),
        (lambda c: c.fit(YELLOW, [0, 1, 2, 3]), "pass a string"),
        (lambda c: c.add(YELLOW, " "), "empty"),
        (lambda c: c.add(YELLOW, "x" * (MAX_LABEL_LENGTH + 1)), "past the limit"),
        (lambda c: c.fit_embeddings(np.ones((2, 63)), "a"), r"\(2, 63\), not \(n, 64\)"),
        (lambda c: c.add_embeddings(np.full((2, 64), np.nan), "a"), "NaN"),
        (lambda c: c.predict_embeddings(np.zeros((1, 64))), "all zero"),
        (lambda c: c.remove([c.examples[0].id, "absent"]), "no example with id 'absent'"),
        (lambda c: c.remove(3), "no example with id 3"),
        (lambda c: c.remove(label="absent"), "no class 'absent'.*'red'"),
        (lambda c: c.remove(), "exactly one"),
        (lambda c: c.rename("red", "green"), "'green' already"),
        (lambda c: c.rename("absent", "x"), "no class 'absent'"),
        (lambda c: c.evaluate(YELLOW, "yellow"), "no class 'yellow'"),
        (lambda c: c.with_adapter("knn"), "unknown adapter 'knn'.*mater"),
        (lambda c: c.with_adapter("mater", {"beta": 1}), "unknown option 'beta'.*alpha"),
        (lambda c: setattr(c, "reject", 5), "reject is 5"),
        (lambda c: Classifier(c.encoder, "cat"), "list of strings"),
        (lambda c: Classifier(c.encoder, templates=["a photo"]), "has no {}"),
        (lambda c: Classifier(c.encoder, crop=(0.5, 0, 0.6, 1)), "inside the frame"),
        (lambda c: Classifier(c.encoder, seed=-1), "seed is -1"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(clf, call, message):
    before = snapshot(clf)
    with pytest.raises(FewclipError, match=message) as caught:
        call(clf)
    assert "\n" not in str(caught.value) and "; " in str(caught.value)
    assert snapshot(clf) == before


def test_limits_count_what_is_there_and_are_checked_before_any_image_is_read(clf):
    with pytest.raises(FewclipError, match=f"{MAX_EXAMPLES + 1:,} examples are past the limit"):
        clf.add([b""] * (MAX_EXAMPLES - 17), "red")
    labels = [f"class {i}" for i in range(MAX_CLASSES - 2)]
    with pytest.raises(FewclipError, match=f"{MAX_CLASSES + 1:,} classes are past the limit"):
        clf.add([b""] * len(labels), labels)
    with pytest.raises(FewclipError, match=f"{MAX_CLASSES + 1:,} classes are past the limit"):
        clf.declare(labels)


def test_classes_that_are_one_prompt_get_a_warning_that_names_both(encoder):
    with pytest.warns(FewclipWarning, match=r"'A\+' and 'A-'"):
        Classifier(encoder, ["A+", "A-"])


def test_the_crop_is_stored_and_applies_wherever_an_image_is_read(encoder, tmp_path):
    def framed(image):
        frame = picture("green", 7, (192, 80))
        frame.paste(image, (48, 40))
        return frame

    def taught(crop, show):
        clf = Classifier(encoder, adapter="mater", crop=crop)
        photos = [show(picture(colour, seed)) for colour in ("red", "blue") for seed in range(2)]
        clf.fit(photos, ["red", "red", "blue", "blue"], unlabelled=[show(YELLOW[0])])
        clf.save(tmp_path / "bundle", force=True)
        clf = Classifier.load(tmp_path / "bundle")
        thumbnail = clf.thumbnail(clf.add(show(YELLOW[1]), "yellow")[0])
        mistake = clf.evaluate([show(picture("red", 0))], "blue").mistakes[0]
        return thumbnail, mistake, clf.predict(show(PROBE)), clf.explain(show(PROBE)).prediction

    cropped = taught((0.25, 0.5, 0.25, 0.5), framed)
    assert cropped == taught(None, lambda image: image)
    assert Image.open(io.BytesIO(cropped[0])).size == PROBE.size
