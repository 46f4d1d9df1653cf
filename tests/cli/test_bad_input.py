"""Bad input gets one line with the cause and the remedy, and changes no file."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.cli.running import ok, run
from tests.folders import another_export, contents, rewrite_manifest

OVER = "-o bundle --force"


@pytest.fixture
def mess(place):
    for name in ("empty", "splits/train/red", "splits/test/red", "broken/red", "strangers/cat"):
        Path(name).mkdir(parents=True)
        if name != "empty":
            shutil.copy("photo.png", name)
    Path("broken/red/z.png").write_bytes(Path("photo.png").read_bytes()[:500])
    Path("templates.txt").write_text("a {}\nno gap\n")
    Path("columns.txt").write_text("cat,kitten\n")
    Path("sound.txt").write_text("the {}\n")
    another_export("encoder", Path("foreign"), space="0" * 32)
    return place


def refused(command, folder, status=1):
    before, names = contents(folder), set(folder.rglob("*"))
    done = run(*shlex.split(command))
    assert (done.status, done.out) == (status, ""), done.err
    assert contents(folder) == before
    assert {path.name for path in set(folder.rglob("*")) - names} <= {".lock"}
    if status == 1:
        assert re.fullmatch(r"error: .+; .+\n", done.err)
    return done.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"fit encoder absent {OVER}", "absent does not exist"),
        (f"fit encoder empty {OVER}", "empty holds no images"),
        (f"fit encoder yellow {OVER}", "photos but no class folders"),
        (f"fit encoder photo.png {OVER}", "the label is missing"),
        (f"fit encoder splits {OVER}", "splits of a data set.*splits.train"),
        (f"fit encoder broken {OVER}", "z.png is cut short"),
        (f"fit encoder shots --unlabelled broken {OVER}", "z.png is cut short"),
        (f"fit encoder shots --unlabelled empty {OVER}", "empty holds no images"),
        ("fit encoder broken -o new", "z.png is cut short"),
        (f"fit encoder {OVER}", "no classes.*--label"),
        (f"fit encoder --unlabelled yellow {OVER}", "no classes.*--label"),
        (f"fit encoder --label '' {OVER}", "label is empty"),
        (f"fit encoder --labels absent.txt {OVER}", "absent.txt cannot be read"),
        (f"fit encoder --labels columns.txt {OVER}", "columns.txt, line 1.*tabs"),
        (f"fit encoder --labels photo.png {OVER}", "photo.png is not UTF-8"),
        (f"fit bundle --templates templates.txt {OVER}", "line 2.*'no gap' has no {}"),
        (f"fit bundle --adapter knn {OVER}", "unknown adapter 'knn'.*mater"),
        (f"fit bundle --adapter mater --option beta=1 {OVER}", "unknown option 'beta'.*alpha"),
        (f"fit bundle --adapter mater --option alpha=nan {OVER}", "alpha is nan"),
        (f"fit bundle --adapter defo --option recipe=quick --option queries=2 {OVER}", "queries"),
        (f"fit bundle --shots 0 {OVER}", "shots is 0"),
        (f"fit bundle --seed -1 {OVER}", "seed is -1"),
        (f"fit bundle --reject 5 {OVER}", "reject is 5"),
        (f"fit bundle --reject nan {OVER}", "reject is nan"),
        (f"fit encoder shots --crop 100,100,50,50 {OVER}", "crop.*fractions"),
        (f"fit encoder shots --crop 0,0,1 {OVER}", "crop.*X,Y,W,H"),
        (f"fit bundle --crop 0,0,0.5,0.5 {OVER}", "another crop; give the photos again"),
        (f"fit bundle --encoder foreign {OVER}", "makes other vectors than those stored in bundle"),
        (f"fit encoder shots --encoder foreign {OVER}", "--encoder moves a bundle"),
        (f"fit absent shots {OVER}", "absent does not exist"),
        (f"fit shots encoder {OVER}", "shots has no manifest.json"),
        ("fit encoder shots -o test --force", "fewclip did not write it"),
        ("fit encoder shots -o photo.png --force", "fewclip did not write it"),
        ("fit encoder shots -o photo.png/new", "cannot write"),
        ("export -o test --force", "fewclip did not write it"),
        ("export -o bundle", "holds 18 examples"),
        (f"export --precision int4 {OVER}", "unknown precision 'int4'"),
        ("predict absent photo.png --csv", "absent does not exist"),
        ("predict photo.png bundle", "photo.png is not a folder"),
        ("predict encoder photo.png", "is an encoder, with no classes"),
        ("predict encoder photo.png --templates sound.txt --csv", "no classes"),
        ("predict bundle photo.png --device tpu", "unknown device 'tpu'"),
        ("predict bundle photo.png --threads 0", "threads is 0"),
        ("evaluate bundle empty --report report.html", "empty holds no images"),
        ("evaluate bundle broken --json", "z.png is cut short"),
        ("evaluate bundle strangers", "no class 'cat'.*'red'"),
        ("explain bundle broken/red/z.png", "z.png is cut short"),
        ("explain bundle yellow", "yellow is a folder"),
        ("add bundle yellow broken --label new", "z.png is cut short"),
        ("add bundle yellow empty --label new", "empty holds no images"),
        ("add bundle yellow absent.jpg --label new", "absent.jpg does not exist"),
        ("add bundle yellow --label ' '", "label is empty"),
        ("add encoder yellow --label new", "is an encoder"),
        ("add absent yellow --label new", "absent does not exist"),
        ("remove bundle --label red --label cat", "no class 'cat'"),
        ("remove bundle --id 123", "no example with id '123'"),
        ("rename bundle red green", "'green' already"),
        ("rename bundle cat dog", "no class 'cat'"),
        ("predict shots photo.png", "shots has no manifest.json"),
    ],
)
def test_it_is_named_with_its_remedy(command, message, mess):
    assert re.search(message, refused(command, mess))


@pytest.mark.parametrize(
    "command",
    [
        "fit encoder shots",
        f"fit encoder '' {OVER}",
        "fit encoder shots -o ''",
        f"fit bundle --option alpha {OVER}",
        f"fit bundle --shots many {OVER}",
        "predict bundle",
        "predict bundle photo.png --json --csv",
        "predict bundle photo.png --label cat",
        "remove bundle",
        "remove bundle --label red --id 123",
        "teach bundle",
    ],
)
def test_wrong_usage_exits_with_2(command, place):
    assert "Error: " in refused(command, place, status=2)


def cut_state(bundle):
    (state,) = bundle.glob("state-*")
    state.write_bytes(state.read_bytes()[:-1])


@pytest.mark.parametrize(
    ("harm", "message"),
    [(cut_state, "safetensors is damaged"), (lambda b: rewrite_manifest(b, version=4), "format version 4")],
)
def test_every_command_refuses_a_damaged_or_newer_bundle(harm, message, place):
    harm(place / "bundle")
    for command in (
        "predict bundle photo.png",
        "evaluate bundle",
        "explain bundle photo.png",
        "info bundle",
        "add bundle photo.png --label red",
        "remove bundle --label red",
        "rename bundle red rouge",
        "fit bundle -o new",
        "fit encoder shots -o bundle",
    ):
        assert message in refused(command, place)


@pytest.mark.parametrize("flags", ["--label cat", "--templates sound.txt", "--adapter defo"])
def test_a_slim_bundle_refuses_what_needs_text_and_its_remedy_works(flags, mess):
    ok("fit", "bundle", "-o", "bundle", "--slim")
    assert re.search("is slim.*--encoder", refused(f"fit bundle -o bundle {flags}", mess))
    ok(*f"fit bundle -o bundle {flags} --encoder encoder".split())


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("onnxruntime", "predict bundle photo.png --csv --device onnxruntime", "cpu"),
        ("faiss", f"fit bundle --adapter mater {OVER}", "cpu"),
        ("torch", f"export empty {OVER}", "export"),
    ],
)
def test_a_missing_extra_says_what_to_install(module, command, extra, mess, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("fewclip.export.")]:
        monkeypatch.delitem(sys.modules, name)
    for name in (module, "open_clip"):
        monkeypatch.setitem(sys.modules, name, None)
    assert f'pip install ".[{extra}]"' in refused(command, mess)


@pytest.mark.parametrize(
    ("model", "message"),
    [("empty", "give a checkpoint's folder"), ("bert", "'bert'"), ("some/model", "cannot be fetched")],
)
def test_a_checkpoint_that_is_unsupported_or_out_of_reach(model, message, mess, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    Path("bert").mkdir()
    Path("bert/config.json").write_text('{"model_type": "bert"}')
    assert message in refused(f"export {model} {OVER}", mess)
