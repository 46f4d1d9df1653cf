"""The shared commands, on an inspector."""

import csv
import shutil
from pathlib import Path

import onnxruntime
import pytest
from PIL import Image

from fewclip.runtime import Inspector
from tests.cli.running import data, ok, run, unversioned
from tests.parts import SIZE, good_parts, part, quiet, write_parts
from tests.videos import write_video

pytestmark = quiet


@pytest.fixture(scope="module")
def _line(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    shutil.copytree(tiny, folder / "encoder")
    write_parts(folder / "good", good_parts())
    write_parts(folder / "test" / "good", good_parts(2, 50))
    write_parts(folder / "test" / "stain", good_parts(2, 60, defect="stain"))
    ok("fit", tiny, folder / "good", "-o", folder / "part", "--inspect", "--size", SIZE)
    return folder


@pytest.fixture(autouse=True)
def line(_line, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_line, tmp_path / "line"))


def test_predict_prints_the_inspectors_answers_in_each_form():
    inspector = Inspector.load("part")
    answers = ok("predict", "part", "test", "--json").json_lines()
    assert [answer["verdict"] for answer in answers] == ["pass", "pass", "fail", "fail"]
    assert answers == [{"path": a["path"], **inspector.predict(a["path"]).as_json()} for a in answers]
    rows = list(csv.DictReader(ok("predict", "part", "test", "--csv").out.splitlines()))
    assert [(row["verdict"], float(row["score"])) for row in rows] == [
        (a["verdict"], a["score"]) for a in answers
    ]
    assert list(map(float, rows[2]["boxes"].split(";")[0].split())) == pytest.approx(
        answers[2]["boxes"][0], abs=1e-4
    )
    lines = ok("predict", "part", "test").out.splitlines()
    assert [line.split()[:3] for line in lines] == [
        [a["path"], a["verdict"], f"{a['score']:.2f}"] for a in answers
    ]


def test_heat_maps_keep_the_folders_and_never_take_a_photos_place():
    photo = Path("test/stain/00.png").read_bytes()
    part(70).save("test/stain/00.jpg")
    for _ in range(2):
        answers = ok("predict", "part", "test", "--heatmaps", "test", "--json").json_lines()
        assert len({answer["heatmap"] for answer in answers}) == len(answers) == 5
    assert Path("test/stain/00.png").read_bytes() == photo
    assert Image.open("test/stain/01-heatmap.png").size == (96, 96)


def test_an_unreadable_photo_fails_and_the_rest_go_on():
    Path("test/good/00.png").write_bytes(b"")
    done = run("predict", "part", "test", "missing.png", "--json")
    assert done.status == 1 and "00.png" in done.err
    assert [answer["verdict"] for answer in done.json_lines()] == ["fail", "pass", "fail", "fail", "fail"]


def test_evaluate_gives_the_figures_by_defect_and_a_page():
    report = data("evaluate", "part", "test", "--report", "report.html")
    for figures in (report, report["defects"]["stain"]):
        assert (figures["auroc"], figures["caught"], figures["false_rejects"]) == (1, 1, 0)
    assert "The trade-off" in Path("report.html").read_text("utf-8")
    assert "caught 100.0% of 2" in ok("evaluate", "part", "test").out
    assert "of 20 good parts, each left out" in ok("evaluate", "part").out


def test_add_and_remove_change_the_bundle():
    photo = "test/stain/01.png"
    before = unversioned(data("predict", "part", photo))
    ok("add", "part", "test/stain/00.png", "--label", "stain")
    after = data("predict", "part", photo)
    assert after["defect"] == "stain" and after["score"] > before["score"]
    assert data("info", "part")["classes"] == {"good": 20, "stain": 1}
    ok("remove", "part", "--label", "stain")
    key = ok("add", "part", "test/stain/00.png").out.strip()
    assert data("predict", "part", photo)["verdict"] == "pass"
    ok("remove", "part", "--id", key)
    assert unversioned(data("predict", "part", photo)) == before


def test_the_threshold_the_ignored_areas_and_the_good_folder_can_be_given():
    Path("test/good").rename("test/A")
    assert "--good NAME" in run("fit", "encoder", "test", "-o", "new", "--inspect").err
    ok(
        *[
            "fit",
            "encoder",
            "test",
            "-o",
            "new",
            "--inspect",
            "--good",
            "A",
            "--no-align",
            "--ignore",
            "0,0,0.2,0.1",
            "--threshold",
            "7.5",
        ]
    )
    info = data("info", "new")
    assert (info["threshold"], info["align"], info["ignore"]) == (7.5, False, [[0, 0, 0.2, 0.1]])
    assert "With --threshold" in ok("evaluate", "new", "test", "--good", "A").out
    ok("fit", "new", "-o", "new", "--threshold", "auto")
    assert data("info", "new")["threshold"] != 7.5


def test_the_rate_changes_without_the_photos_but_the_regions_do_not():
    before = data("predict", "part", "test/stain/00.png")
    shutil.rmtree("good")
    ok("fit", "part", "-o", "part", "--reject", 0.5, "--slim")
    after = data("predict", "part", "test/stain/00.png")
    assert after["score"] == before["score"] and after["threshold"] < before["threshold"]
    assert "give the photos again" in run("fit", "part", "-o", "part", "--region", "a=0,0,0.5,1").err


def test_regions_are_named_in_the_answer():
    ok(
        "fit",
        "encoder",
        "good",
        "-o",
        "two",
        "--inspect",
        "--region",
        "cap=.5,0,.5,.5",
        "--region",
        "foot=0,.5,1,.5",
    )
    assert ok("predict", "two", "test/stain/00.png").out.split()[-2:] == ["in", "cap"]
    assert "cap=0.5,0,0.5,0.5" in ok("info", "two").out


def test_watch_does_not_smooth_away_one_failed_part():
    frames = [*good_parts(4), part(60, "stain"), *good_parts(4, 4)]
    write_video(Path("clip.mkv"), frames, "ffv1", "bgr0")
    verdicts = [line["verdict"] for line in ok("watch", "part", "clip.mkv", "--changes").json_lines()]
    assert verdicts[:2] == ["pass", "fail"] and verdicts.count("fail") == 1


def test_doctor_and_freeze_take_an_inspector():
    ok("doctor", "part")
    ok("freeze", "part", "-o", "part.onnx")
    assert [output.name for output in onnxruntime.InferenceSession("part.onnx").get_outputs()] == [
        "heatmap",
        "score",
    ]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit encoder -o new --inspect", "no good photos"),
        ("fit encoder good -o new --inspect --region cap", "NAME=X,Y,W,H"),
        ("fit encoder good -o new --inspect --region cap=0,0,2,2", "in the region 'cap'"),
        ("fit encoder good -o new --inspect --reject 5", "reject is 5"),
        ("fit encoder good -o new --no-align", "--inspect"),
        ("fit encoder good -o new --inspect --threshold high", "not a score"),
        ("fit encoder good -o new --inspect --ignore 0,0,2", "the ignored area"),
        ("fit encoder good -o part --inspect", "--force"),
        ("explain part test/good/00.png", "inspector"),
    ],
)
def test_a_slip_is_named_and_writes_nothing(command, message):
    done = run(*command.split())
    assert done.status and message in done.err and not Path("new").exists()
