"""fit, add, remove and rename."""

from pathlib import Path

import numpy as np
import pytest

from fewclip.runtime import Classifier, Encoder
from fewclip.runtime.images.image import open_image
from tests.cli.running import data, ok, run, unversioned
from tests.conftest import picture
from tests.folders import another_export, contents, stored_arrays, stored_header

pytestmark = pytest.mark.usefixtures("place")


def scores(bundle):
    return Classifier.load(bundle).predict("photo.png").scores


def sources(bundle):
    return {example.source for example in Classifier.load(bundle).examples}


@pytest.mark.parametrize(
    ("adapter", "options"),
    [("auto", {}), ("zero-shot", {}), ("mater", {"alpha": 0.5}), ("defo", {"steps": 2, "form": "free"})],
)
def test_fit_teaches_what_python_teaches(adapter, options):
    flags = [f"--option={key}={value}" for key, value in options.items()]
    done = ok("fit", "encoder", "shots", "-o", "new", "--adapter", adapter, "--seed", 3, *flags)
    assert (done.out, done.err) == ("", f"saved new: 3 classes, 18 examples, adapter {adapter}\n")
    expected = Classifier("encoder", adapter=adapter, options=options, seed=3).fit("shots")
    assert scores("new") == expected.predict("photo.png").scores


def test_names_come_from_flags_and_files_and_go_through_the_templates():
    Path("labels.txt").write_bytes("\ufeffpet\tcat\tdog\r\nred_fox\r\n".encode())
    Path("templates.txt").write_text("the {}\n")
    files = ["--labels", "labels.txt", "--templates", "templates.txt"]
    ok("fit", "encoder", "-o", "new", "--label", "bird", "--label", "pet", *files)
    assert data("info", "new")["classes"] == {"pet": 0, "red_fox": 0, "bird": 0}
    cat, dog, fox, bird = Encoder("encoder").encode_text(["the cat", "the dog", "the red fox", "the bird"])
    expected = [(cat + dog) / np.linalg.norm(cat + dog), fox, bird]
    np.testing.assert_allclose(stored_arrays(Path("new"))["text"], expected, atol=1e-5)


def test_shots_are_drawn_by_the_seed_from_photos_or_from_stored_examples():
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        ok("fit", "encoder", "shots", "-o", name, "--shots", 2, "--seed", seed)
    assert data("info", "a")["classes"] == {"blue": 2, "green": 2, "red": 2}
    assert sources("a") == sources("b") != sources("c")
    ok("fit", "a", "-o", "fewer", "--shots", 1)
    assert len(sources("fewer")) == 3 and sources("fewer") < sources("a")


def test_unlabelled_photos_teach_without_any_example():
    names = ["--label", "cat", "--label", "dog", "--adapter", "mater-text"]
    ok("fit", "encoder", "-o", "new", *names, "--unlabelled", "shots")
    ok("fit", "encoder", "-o", "bare", *names)
    assert data("info", "new")["unlabelled"] == 18 and scores("new") != scores("bare")


def test_a_refit_changes_what_was_asked_and_keeps_the_rest():
    examples = Classifier.load("bundle").examples
    steps = [
        (["--adapter", "mater", "--option", "alpha=3"], {"adapter": "mater", "options": {"alpha": 3}}),
        (["--reject", 0.2], {"reject": 0.2}),
        (["--slim"], {"slim": True}),
        (["--reject", 0, "--adapter", "auto"], {"reject": None, "adapter": "auto", "options": {}}),
        (["--encoder", "encoder"], {"slim": False}),
        (["--encoder", another_export("encoder", Path("fp32"), precision="fp32")], {"precision": "fp32"}),
    ]
    expected, first = data("info", "bundle"), scores("bundle")
    for flags, changes in steps:
        ok("fit", "bundle", "-o", "bundle", *flags)
        expected |= changes
        assert unversioned(data("info", "bundle")) == unversioned(expected)
    assert Classifier.load("bundle").examples == examples and scores("bundle") == first


def test_new_templates_make_new_text_vectors():
    Path("templates.txt").write_text("the {}\n")
    ok("fit", "bundle", "-o", "bundle", "--templates", "templates.txt")
    expected = Encoder("encoder").encode_text(["the blue", "the green", "the red"])
    np.testing.assert_allclose(stored_arrays(Path("bundle"))["text"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("command", "left"), [("encoder test", 12), ("bundle test", 12), ("bundle --shots 1", 3)]
)
def test_a_fit_that_would_lose_examples_takes_force(command, left, place):
    before, arguments = contents(place), ["fit", *command.split(), "-o", "bundle"]
    refused = run(*arguments)
    assert refused.status == 1 and "holds 18 examples" in refused.err and "--force" in refused.err
    assert contents(place) == before
    ok(*arguments, "--force")
    assert len(Classifier.load("bundle").examples) == left


def test_a_change_made_while_a_fit_runs_is_not_overwritten(monkeypatch):
    ok("fit", "encoder", "-o", "names", "--label", "cat")
    fit = Classifier.refit

    def fit_beside_a_rename(*arguments, **keywords):
        ok("rename", "names", "cat", "dog")
        return fit(*arguments, **keywords)

    monkeypatch.setattr(Classifier, "refit", fit_beside_a_rename)
    refused = run("fit", "names", "shots", "-o", "names")
    assert refused.status == 1 and "has changed since it was loaded" in refused.err
    assert data("info", "names")["classes"] == {"dog": 0}


def test_add_prints_the_ids_that_remove_takes():
    before = scores("bundle")
    done = ok("add", "bundle", "yellow", "photo.png", "--label", "new")
    assert done.err == "saved bundle: 4 classes, 22 examples, adapter auto\n"
    ids, names = done.out.split(), [*(str(Path(f"yellow/{i}.png")) for i in range(3)), "photo.png"]
    listed = data("info", "bundle", "--examples")["examples"][18:]
    assert [(e["id"], e["label"], e["source"]) for e in listed] == list(
        zip(ids, ["new"] * 4, names, strict=True)
    )
    assert data("predict", "bundle", "yellow/0.png")["label"] == "new"
    ok("remove", "bundle", *(f"--id={key}" for key in ids))
    assert scores("bundle") == before


def test_rename_keeps_every_number_and_remove_takes_several_classes():
    expected = scores("bundle")
    expected["rouge"] = expected.pop("red")
    ok("rename", "bundle", "red", "rouge")
    assert scores("bundle") == expected
    ok("remove", "bundle", "--label", "blue", "--label", "green")
    assert data("info", "bundle")["classes"] == {"rouge": 6}


def test_a_warning_is_one_line_on_stderr_and_the_work_goes_on():
    done = ok("add", "bundle", "shots/red/0.png", "--label", "blue")
    warning, saved = done.err.splitlines()
    assert warning.startswith("warning: the same photo is under two labels") and "19 examples" in saved


@pytest.mark.slow
def test_a_crop_is_stored_and_every_command_reads_only_that_region(place, monkeypatch):
    def session(*crop):
        ok("fit", "encoder", "shots", "-o", "new", "--adapter", "mater", "--unlabelled", "test", *crop)
        ok("add", "new", "yellow", "--label", "yellow")
        ok("fit", "new", "-o", "new", "--slim", "--reject", 0.2)
        explained = data("explain", "new", "photo.png")
        arrays = stored_arrays(Path("new"))
        return (
            [arrays[name].tolist() for name in ("vectors", "unlabelled")],
            ok("predict", "new", "test", "photo.png", "--csv").out,
            data("evaluate", "new", "test"),
            explained["contributions"],
        )

    expected = session()
    monkeypatch.chdir(place.rename(place.with_name("framed")))
    Path("new").rename("uncropped")
    for path in Path().rglob("*.png"):
        frame = picture("green", 7, (192, 80))
        frame.paste(open_image(path), (48, 40))
        frame.save(path)
    assert session("--crop", "0.25, 0.5, 0.25, 0.5") == expected
    assert stored_header(Path("new"))["settings"]["crop"] == [0.25, 0.5, 0.25, 0.5]
    assert "crop        0.25,0.5,0.25,0.5\n" in ok("info", "new").out
