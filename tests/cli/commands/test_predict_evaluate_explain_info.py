"""predict, evaluate, explain and info."""

import csv
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from fewclip.runtime import Classifier, Inspector
from fewclip.runtime.encoder import image_tower
from tests import good_parts
from tests.cli.running import data, ok, run, unversioned
from tests.conftest import picture
from tests.folders import contents

pytestmark = pytest.mark.usefixtures("place")


def record(classifier, path):
    answer = classifier.predict(path)
    return {
        "path": str(path),
        **{key: getattr(answer, key) for key in ("label", "confidence", "unknown", "novelty")},
    }


def test_predict_answers_in_input_order_and_goes_on_past_bad_paths():
    Path("cut.png").write_bytes(Path("photo.png").read_bytes()[:500])
    Path("empty").mkdir()
    arguments = ["predict", "bundle", "photo.png", "cut.png", "yellow", "absent.jpg", "empty", "photo.png"]
    clf, done = Classifier.load("bundle"), run(*arguments, "--json")
    expected = [
        record(clf, "photo.png"),
        {"path": "cut.png", "error": "cut.png is cut short; copy it again or remove it"},
        *(record(clf, path) for path in sorted(Path("yellow").iterdir())),
        {"path": "absent.jpg", "error": "absent.jpg does not exist; check the path"},
        {"path": "empty", "error": "empty holds no images; pass a folder of photos, or the files themselves"},
        record(clf, "photo.png"),
    ]
    assert (done.status, [*map(unversioned, done.json_lines())]) == (1, expected) and expected[0][
        "label"
    ] == "red"
    errors = "".join(f"error: {line['error']}\n" for line in expected if "error" in line)

    table, text = run(*arguments, "--csv"), run(*arguments)
    assert table.out.startswith("path,label,confidence,unknown,novelty,error\n")
    assert [{k: v for k, v in row.items() if v} for row in csv.DictReader(table.out.splitlines())] == [
        {key: str(value) for key, value in line.items()} for line in expected
    ]
    assert text.out.splitlines() == [
        f"{line['path']}\t{line['label']}\t{line['confidence']:.1%}" for line in expected if "label" in line
    ]
    assert (table.status, text.status) == (1, 1) and done.err == table.err == text.err == errors


def test_predict_decodes_a_folder_ahead_of_the_tower(monkeypatch):
    threads, open_image = set(), image_tower.open_image
    monkeypatch.setattr(
        image_tower,
        "open_image",
        lambda *given: threads.add(threading.current_thread()) or open_image(*given),
    )
    assert len(ok("predict", "bundle", "shots").out.splitlines()) == 18
    assert threads and threading.current_thread() not in threads


def test_predict_marks_a_stranger_without_failing():
    picture((255, 255, 255), 0).point(lambda _: 255).save("white.png")
    ok("fit", "bundle", "-o", "bundle", "--reject", 0.2)
    assert data("predict", "bundle", "white.png")["unknown"] is True
    assert ok("predict", "bundle", "white.png").out.endswith("%\tunknown\n")


def test_predict_on_a_bare_encoder_is_zero_shot_and_writes_nothing(place):
    Path("templates.txt").write_text("the {}\n")
    before = contents(place)
    names = ["--label", "cat", "--label", "dog", "--templates", "templates.txt"]
    expected = record(Classifier("encoder", ["cat", "dog"], templates=["the {}"]), "photo.png")
    assert (
        unversioned(data("predict", "encoder", "photo.png", *names)) == expected and contents(place) == before
    )


def test_a_zipped_bundle_answers_as_its_folder_does():
    shutil.make_archive("pets", "zip", "bundle")
    for command, *rest in (["predict", "photo.png"], ["explain", "photo.png"], ["evaluate"], ["info"]):
        assert data(command, "pets.zip", *rest) == data(command, "bundle", *rest)


def test_evaluate_counts_what_predict_answers():
    Path("test/red/0.png").rename("test/blue/misfiled.png")
    answers = ok("predict", "bundle", "test", "--json").json_lines()
    wrong = {line["path"] for line in answers if line["label"] != Path(line["path"]).parent.name}
    assert str(Path("test/blue/misfiled.png")) in wrong

    report = data("evaluate", "bundle", "test", "--report", "report.html")
    assert (report["accuracy"], report["count"]) == (pytest.approx(1 - len(wrong) / 12), 12)
    assert {mistake["source"] for mistake in report["mistakes"]} == wrong
    assert {label: c["count"] for label, c in report["classes"].items()} == {"blue": 5, "green": 4, "red": 3}
    assert report["confusions"]["blue"]["red"] >= 1 and not report["leave_one_out"]
    assert Path("report.html").read_text("utf-8").count("data:image/jpeg") >= len(wrong)

    text = ok("evaluate", "bundle", "test").out
    assert text.startswith(f"accuracy {report['accuracy']:.1%} on 12 images (95% interval")
    assert ["blue", "red", str(report["confusions"]["blue"]["red"])] in map(str.split, text.splitlines())


def test_evaluate_without_photos_leaves_each_out_or_says_why_it_cannot():
    report = data("evaluate", "bundle")
    assert report["leave_one_out"] and report["accuracy"] == Classifier.load("bundle").evaluate().accuracy
    assert "18 examples, each left out in turn" in ok("evaluate", "bundle").out
    ok("fit", "bundle", "-o", "bundle", "--adapter", "defo", "--option", "steps=1")
    report = data("evaluate", "bundle")
    assert report["accuracy"] is None and "seen every example" in report["reason"]
    assert ok("evaluate", "bundle").out.startswith(f"no accuracy: {report['reason']}\n")


@pytest.mark.parametrize("adapter", ["auto", "zero-shot", "mater", "mater-text", "defo"])
def test_explain_shows_the_parts_that_make_the_answer(adapter):
    ok("fit", "bundle", "-o", "bundle", "--adapter", adapter, *["--option=steps=1"] * (adapter == "defo"))
    photo = "shots/red/2.png"
    explained, answer = data("explain", "bundle", photo), data("predict", "bundle", photo)
    parts, nearest = explained["contributions"], explained["neighbours"][0]
    logits = np.array([part["names"] + part["photos"] for part in parts])
    odds = np.exp(logits - logits.max())
    np.testing.assert_allclose(odds / odds.sum(), [part["probability"] for part in parts], atol=1e-4)
    assert (parts[0]["label"], parts[0]["probability"]) == (answer["label"], answer["confidence"])
    assert nearest["example"]["source"].endswith(str(Path("red/2.png")))
    assert nearest["similarity"] == pytest.approx(1) and bool(explained["queries"]) == (adapter == "defo")

    text = ok("explain", "bundle", photo).out
    rows = [line.split() for line in text.splitlines()]
    assert text.startswith(f"{answer['label']} ({answer['confidence']:.1%})") and rows[0][-1] == adapter
    for part in parts:
        figures = f"{part['probability']:.1%} {part['names']:+.2f} {part['photos']:+.2f}"
        assert [part["label"], *figures.split()] in rows
    assert ["red", "1.000", nearest["example"]["id"], nearest["example"]["source"]] in rows
    assert all(" ".join(query["words"]) in text for query in explained["queries"][:10])


def test_info_describes_an_encoder_and_a_bundle():
    encoder, bundle = data("info", "encoder"), data("info", "bundle")
    assert (encoder["source"], encoder["dim"], encoder["classes"]) == ("tiny-siglip", 64, {})
    assert bundle["classes"] == {"blue": 6, "green": 6, "red": 6} and bundle["space"] == encoder["space"]
    assert "adapter" not in encoder and "examples" not in bundle
    rows = [line.split() for line in ok("info", "bundle", "--examples").out.splitlines()]
    assert all(row in rows for row in (["adapter", "auto"], ["slim", "no"], ["green", "6"]))
    assert rows[-18:] == [[e.id, e.label, e.source] for e in Classifier.load("bundle").examples]


def test_info_gives_the_depth_and_the_range_in_use(tiny, shots):
    deep = [np.linspace(51000, 52000, 64, dtype=np.uint16).reshape(8, 8) + i for i in (0, 1, 2, 181)]
    Classifier(tiny, depth=2).fit(deep, list("aabb")).save("thermal")
    Classifier(tiny).fit(shots).save("whole")
    facts = [data("info", name) for name in ("thermal", "whole", tiny)]
    assert [(f["kind"], f["depth"], f.get("range")) for f in facts] == [
        ("classifier", 2, [51000, 52181]),
        ("classifier", 3, None),
        ("encoder", 3, None),
    ]
    assert ["range", "51000,52181"] in map(str.split, ok("info", "thermal").out.splitlines())


def test_info_describes_an_inspector(tiny):
    inspector = Inspector(tiny, 0.1, {"cap": (0, 0, 0.5, 1)}, range=(0, 4095)).fit(
        map(good_parts.part, range(12))
    )
    inspector.save("part")
    facts = data("info", "part", "--examples")
    assert (facts["kind"], facts["classes"], facts["range"]) == ("inspector", {"good": 12}, [0, 4095])
    assert (facts["threshold"], len(facts["examples"])) == (inspector.threshold, 12)
    assert ["regions", "cap=0,0,0.5,1"] in map(str.split, ok("info", "part").out.splitlines())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_that_cannot_be_written_ends_without_a_traceback():
    command = [sys.executable, "-m", "fewclip.cli", "predict", "bundle", "shots"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as unread:
        unread.stdout.close()
        assert unread.stderr.read() == b""
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr == "error: cannot write the output (No space left on device); send it elsewhere\n"
