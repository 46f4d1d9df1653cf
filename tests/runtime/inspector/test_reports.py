"""`evaluate`, and the page that it draws."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from fewclip.runtime import FewclipError, Inspector
from fewclip.runtime.inspector.report import auroc
from tests.parts import SIZE, good_parts, part, quiet, write_parts
from tests.runtime.classifier.test_report_page import Page

pytestmark = quiet


def page_of(report, folder):
    (folder / "report.html").write_text(report.html(), "utf-8")
    return Page(folder / "report.html")


def test_ties_count_half():
    good, defective = np.random.default_rng(0).integers(0, 5, (2, 40))
    assert auroc(good, defective) == pytest.approx(roc_auc_score([0] * 40 + [1] * 40, [*good, *defective]))


def test_the_figures_are_those_of_the_predictions(inspector, tmp_path):
    images = [*good_parts(9, 50), part(59, "chip"), *good_parts(3, 60, defect="stain"), *good_parts(2, 70)]
    labels = np.array(["good"] * 10 + ["stain"] * 4 + ["<b>unseen"])
    inspector.add(part(30, "stain"), "stain")
    report, results = inspector.evaluate(images, labels.tolist()), inspector.predict(images)
    scores, fails = np.array([r.score for r in results]), np.array([r.verdict == "fail" for r in results])
    good = labels == "good"
    assert report.auroc == pytest.approx(roc_auc_score(~good, scores))
    assert (report.caught, report.false_rejects) == (fails[~good].mean(), fails[good].mean()) == (0.6, 0.1)
    stain = report.defects["stain"]
    assert (stain.count, stain.caught, stain.false_rejects, stain.named) == (4, 0.75, 0.1, 1)
    assert stain.auroc == pytest.approx(roc_auc_score(~good[:14], scores[:14]))
    for threshold, false_rejects, caught in report.curve:
        assert [false_rejects, caught] == pytest.approx(
            [np.mean(scores[x] > threshold) for x in (good, ~good)]
        )
    for threshold, false_rejects, caught in report.choices:
        assert [false_rejects, caught] == [
            f"{np.mean(scores[x] > float(threshold)):.1%}" for x in (good, ~good)
        ]
    assert len(report.choices) > 1 and [scored.score for scored in report.scores] == scores.tolist()
    assert [mistake.score for mistake in report.mistakes][0] == scores[9] and len(report.mistakes) == 3
    assert json.loads(json.dumps(report.as_json(), allow_nan=False))["defects"]["stain"]["caught"] == 0.75

    page = page_of(report, tmp_path)
    assert [row[:3] for row in page.tables["defects"][1:]] == [
        ["stain", "4", "75.0%"],
        ["<b>unseen", "1", "0.0%"],
    ]
    assert len(page.every("svg")) == 2 and len(page.every("img")) == 3 and not page.every("script")


@pytest.mark.parametrize(("label", "reason"), [("good", "no defective photos"), ("dent", "labelled 'good'")])
def test_one_side_alone_gives_no_auroc(inspector, tmp_path, label, reason):
    write_parts(tmp_path / "test" / label, good_parts(2, 50))
    report = inspector.evaluate(tmp_path / "test")
    assert report.auroc is None and reason in report.reason in page_of(report, tmp_path).text


def test_taught_photos_and_unreadable_ones_are_not_counted_in_silence(tiny, tmp_path):
    inspector = Inspector(tiny).fit(write_parts(tmp_path / "good", good_parts(3)))
    write_parts(tmp_path / "stain", [part(9, "stain")])
    assert "3 of these photos were taught" in inspector.evaluate(tmp_path).reason
    (tmp_path / "stain" / "cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(FewclipError, match="cut.png"):
        inspector.evaluate(tmp_path)


def test_with_no_test_folder_it_names_the_good_photos_that_look_defective(tiny, tmp_path):
    folder = write_parts(tmp_path / "good", [*good_parts(), part(20, "chip", (0.75, 0.25))])
    inspector = Inspector(tiny, size=SIZE).fit(folder)
    inspector.add(inspector.set_aside)
    report = inspector.evaluate()
    worst = report.suspects[0]
    assert [scored.id for scored in report.scores] == [example.id for example in inspector.examples]
    assert (worst.source, worst.id) == (str(folder / "20.png"), inspector.examples[20].id)
    picture = Image.open(io.BytesIO(worst.picture))
    assert picture.getpixel((72, 24))[0] > 140 > picture.getpixel((24, 72))[0]  # the blue chip is drawn red
    assert "20.png" in page_of(report, tmp_path).text
    assert "none can be left out" in page_of(Inspector(tiny).fit([part(0)]).evaluate(), tmp_path).text
