import base64
import io
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix

from fewclip.runtime import Classifier, FewclipError, Report
from fewclip.runtime.bundle.folder_store import write_file
from fewclip.runtime.classifier.report import Bin, ClassFigures, Mistake
from tests.conftest import fewclip, picture


class Page(HTMLParser):
    """Each tag with its attributes, the text, and each table as rows of cells."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.tables, self.text, self._row = [], {}, "", None
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "table":
            self._table = self.tables[dict(attrs)["id"]] = []
        elif tag == "tr":
            self._table.append(row := [])
            self._row = row
        elif tag in ("th", "td"):
            self._row.append("")

    def handle_endtag(self, tag):
        if tag == "tr":
            self._row = None

    def handle_data(self, data):
        self.text += data
        if self._row:
            self._row[-1] += data.strip()

    def every(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]


def page_of(report, folder):
    (folder / "report.html").write_bytes(report.html().encode("utf-8", "backslashreplace"))
    return Page(folder / "report.html")


def test_the_command_writes_the_figures_and_pictures_of_the_predictions(tiny, shots, tmp_path):
    classifier = Classifier(tiny).fit(shots)
    classifier.save(tmp_path / "bundle")
    paths, truths = [], ["red", "red", "red", "green", "blue"]
    for i, (label, colour) in enumerate(zip(truths, ["red", "blue", "red", "green", "blue"], strict=True)):
        paths.append(tmp_path / "test" / label / f"{i}.png")
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        picture(colour, i).save(paths[-1])
    answers = [prediction.label for prediction in classifier.predict(paths)]
    wrong = {str(p) for p, truth, answer in zip(paths, truths, answers, strict=True) if truth != answer}

    done = fewclip("evaluate", tmp_path / "bundle", tmp_path / "test", "--report", tmp_path / "r.html")

    assert done.returncode == 0, done.stderr
    page, expected = Page(tmp_path / "r.html"), confusion_matrix(truths, answers, labels=classifier.labels)
    assert [[int(cell or 0) for cell in row[1:]] for row in page.tables["matrix"][1:]] == expected.tolist()
    recalls = expected.diagonal() / expected.sum(axis=1)
    assert [row[2] for row in page.tables["classes"][1:]] == [f"{recall:.1%}" for recall in recalls]
    printed = [line.split() for line in done.stdout.lower().splitlines()]
    for table in ("classes", "confusions"):
        for row in page.tables[table]:
            assert " ".join(row).lower().replace("–", "-").split() in printed
    assert "stated confidence" in page.text and "stated confidence" in done.stdout
    assert f"Accuracy{1 - len(wrong) / 5:.1%}" in page.text
    assert wrong and {image["alt"] for image in page.every("img")} == wrong
    for image in page.every("img"):
        content = base64.b64decode(image["src"].removeprefix("data:image/jpeg;base64,"))
        assert Image.open(io.BytesIO(content)).size == (48, 40)
    assert not re.search(
        r"<script|<link|href=|url\(|@import|https?:", (tmp_path / "r.html").read_text("utf-8")
    )


def made_up(labels, confusions, mistakes=(), bins=()):
    classes = {label: ClassFigures(4, 0.5, None) for label in labels}
    return Report(0.5, None, False, 8, classes, confusions, mistakes, mistakes[:1], tuple(labels), bins, 0.1)


@pytest.mark.parametrize(
    "name", ["<img src=x onerror=alert(1)>", '"><script>x</script>', "../x", "猫", "{{ 1 }}"]
)
def test_names_are_text(name, tmp_path):
    mistake = Mistake(name, None, name, "b", 0.9)
    page = page_of(made_up([name, "b"], {name: {"b": 2}}, (mistake,)), tmp_path)
    assert page.tables["classes"][1][0] == name
    assert page.tables["matrix"][1] == [f"1. {name}", "", "2"]
    assert f"Labelled {name}" in page.text and "The label may be wrong" in page.text
    assert not page.every("img") and not page.every("script")


def test_the_page_and_the_terminal_doubt_the_same_photos(tmp_path):
    mistakes = [Mistake(f"{i}.jpg", None, "a", "b", 0.9) for i in range(3)]
    report = replace(made_up("ab", {}, mistakes[:2]), mislabelled=mistakes[:0:-1])
    page = page_of(report, tmp_path).text
    (table,) = (part for part in report.as_text() if part and part[0] == "Possibly mislabelled")
    shown = re.findall(r"\d\.jpg", page[page.index("Possibly mislabelled") : page.index("Mistakes")])
    assert shown == [row[0] for row in table.rows] == ["2.jpg", "1.jpg"]


def test_a_bin_is_drawn_at_its_confidence_and_accuracy(tmp_path):
    small, large = page_of(made_up("ab", {}, bins=(Bin(1, 0.5, 0.0), Bin(7, 0.9, 0.75))), tmp_path).every(
        "circle"
    )
    assert [(float(dot["cx"]), float(dot["cy"])) for dot in (small, large)] == [(150, 300), (270, 75)]
    assert float(small["r"]) < float(large["r"])


def test_many_classes_and_mistakes_keep_the_worst(tmp_path):
    mistakes = tuple(Mistake(f"{i}.jpg", None, "c999", "c500", 0.9) for i in range(300))
    page = page_of(made_up([f"c{i}" for i in range(1000)], {"c999": {"c500": 4}}, mistakes), tmp_path)
    assert len(page.tables["classes"]) == 1001 and len(page.tables["matrix"]) == 41
    assert page.tables["matrix"][-1] == ["40. c999", *[""] * 38, "4", ""]
    assert len(page.every("figure")) == 1 + 200 and "200 most confident of 300" in page.text


def test_without_an_accuracy_the_page_says_why(tiny, tmp_path):
    page = page_of(Classifier(tiny, ["a", "b"]).evaluate(), tmp_path)
    assert "no examples to leave out" in page.text and not page.tables


@pytest.mark.parametrize("name", ["missing/report.html", "folder", "."])
def test_a_place_that_cannot_be_written_is_one_line_and_leaves_nothing(name, tmp_path, monkeypatch):
    (tmp_path / "folder").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FewclipError, match="cannot write|is a folder"):
        write_file(Path(name), made_up("ab", {}).html().encode())
    assert list(tmp_path.rglob("*")) == [tmp_path / "folder"]
