"""What every kind of model does. Each test runs on each kind in the table."""

import copy
import csv
import io
import json
import pickle
import shutil
from dataclasses import dataclass
from datetime import datetime, timezone

import numpy as np
import pytest
from PIL import Image

from fewclip.runtime import Cancelled, Encoder, FewclipError, FewclipWarning, history, load, rollback
from fewclip.runtime.bundle import folder_store
from fewclip.runtime.kinds import KINDS
from tests.cli.running import ok, run
from tests.conftest import picture

pytestmark = pytest.mark.filterwarnings("ignore::fewclip.runtime.FewclipWarning")


@dataclass
class Lessons:
    """How to teach one kind."""

    fit: object  # (model, the `shots` folder)
    add: object  # (model, an image, a label), which gives the ids
    setting: dict  # a change that needs no photos


LESSONS = {
    "classifier": Lessons(
        lambda m, shots: m.fit(shots), lambda m, i, label: m.add(i, label), {"reject": 0.3}
    ),
    "inspector": Lessons(
        lambda m, shots: m.fit(shots / "red"), lambda m, i, label: m.add(i, label), {"reject": 0.3}
    ),
    "detector": Lessons(
        lambda m, shots: m.fit(sorted((shots / "red").iterdir())[:2], [[("red", BOX)]] * 2),
        lambda m, i, label: m.add(i, [(label, BOX)]),
        {"regions": {"all": (0, 0, 1, 1)}},
    ),
}
BOX = (0.25, 0.25, 0.5, 0.5)
FRAMES = [picture(colour, 50) for colour in ("red", "green", "blue")]


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture(scope="module")
def taught(kind, tiny, shots):
    model = LESSONS[kind.KIND].fit(kind(Encoder(tiny)), shots)
    teach(model, "dark", 0)
    return model


@pytest.fixture
def model(taught):
    return copy.copy(taught)


@pytest.fixture
def bundle(model, tmp_path):
    model.save(tmp_path / "bundle")
    return tmp_path / "bundle"


def teach(model, label, seed):
    return LESSONS[model.KIND].add(model, picture((30, 30, 30), [7, seed]), label)


def labelled(model):
    return {example.id: example.label for example in model.examples}


def answers(model):
    return [{k: v for k, v in answer.as_json().items() if k != "version"} for answer in model.predict(FRAMES)]


def close_to(value):
    """`pytest.approx`, at any depth."""
    if isinstance(value, dict):
        return {key: close_to(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(close_to, value))
    return pytest.approx(value, rel=1e-3, abs=1e-3) if isinstance(value, float) else value


def test_an_answer_is_a_json_line_a_row_some_text_and_a_picture(model):
    answer = model.predict(FRAMES[1])
    keys = json.loads(json.dumps(answer.as_json(), allow_nan=False))
    assert keys["version"] == answer.version == model.version and isinstance(answer, model.ANSWER)
    assert tuple(answer.as_row()) == answer.COLUMNS and answer.outcome and all(answer.as_text())
    assert answer.needs_attention == bool(keys.get("unknown") or keys.get("verdict") == "fail")
    assert answer.draw(Image.new("RGB", (800, 600)), 400).size == (400, 300)


def test_an_answer_does_not_depend_on_its_company_and_a_bad_image_stops_nothing(model):
    first, error, last = model.predict_iter([FRAMES[0], b"no image", FRAMES[2]])
    assert [first, last] == [model.predict(FRAMES[0]), model.predict(iter(FRAMES))[2]]
    assert model.failure(error)["error"] == str(error) and model.failure(error).get("verdict") != "pass"
    assert model.predict([]) == []
    with pytest.raises(FewclipError):
        model.predict(b"no image")


def test_an_untaught_model_says_so_and_its_settings_make_a_twin(kind, model):
    twin = kind(model.encoder, **model.settings)
    assert twin.settings == model.settings and twin.examples == [] and twin.version != model.version
    with pytest.raises(FewclipError):
        twin.predict(FRAMES[0])


def test_a_report_is_json_text_and_a_page(model):
    model.rename("dark", "<script>dark")
    report = model.evaluate()
    assert json.loads(json.dumps(report.as_json(), allow_nan=False)) and report.as_text()
    assert "<html" in report.html() and "<script" not in report.html()


@pytest.mark.parametrize("slim", [False, True])
def test_a_bundle_holds_all_of_it(model, tmp_path, slim):
    model.save(tmp_path / "bundle", slim)
    loaded = load(tmp_path / "bundle")
    assert type(loaded) is type(model) and answers(loaded) == answers(model)
    assert list(map(vars, loaded.examples)) == list(map(vars, model.examples))
    assert loaded.describe() == model.describe() | {"slim": slim}
    assert bool(loaded.thumbnail(loaded.examples[0].id)) != slim and teach(loaded, "more", 1)


def test_a_copy_and_a_pickle_answer_alike_and_change_alone(model):
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert answers(other) == answers(model) and other.version == model.version
        other.remove(label="dark")
        assert "dark" in model.labels and "dark" not in other.labels


def test_an_example_knows_when_and_in_what_light_it_was_taught(model):
    before = datetime.now(timezone.utc).replace(microsecond=0)
    teach(model, "dark", 1)
    example = model.examples[-1]
    assert before <= datetime.fromisoformat(example.time) <= datetime.now(timezone.utc)
    grey = np.asarray(picture((30, 30, 30), [7, 1]).convert("L"))
    assert example.light == pytest.approx(grey.mean() / 255, abs=0.02)


def test_every_change_gives_a_new_version_and_remove_undoes_add(model):
    before, versions = answers(model), [model.version]
    ids = teach(model, "odd", 1)
    for change in (
        lambda: model.rename("odd", "strange"),
        lambda: model.relabel(examples=ids, to="dark"),
        lambda: model.remove(ids),
    ):
        versions.append(model.version)
        change()
    assert len({*versions, model.version}) == 5 and "strange" not in model.labels
    assert answers(model) == close_to(before)


def test_two_classes_join(model):
    teach(model, "odd", 1)
    count = len(model.examples)
    model.relabel(label="odd", to="dark")
    assert "odd" not in model.labels and len(model.examples) == count


@pytest.mark.parametrize(
    "slip",
    [
        lambda m: m.remove("no such id"),
        lambda m: m.remove(label="no such class"),
        lambda m: m.remove(),
        lambda m: m.rename("dark", m.labels[0]),
        lambda m: m.rename("dark", ""),
        lambda m: m.relabel(label="dark", to="drak"),
        lambda m: m.configure(colour="red"),
        lambda m: m.configure(range=(0, 100)),
        lambda m: LESSONS[m.KIND].add(m, b"no image", "dark"),
        lambda m: m.merge("nowhere"),
    ],
)
def test_a_slip_changes_nothing(model, taught, slip):
    with pytest.raises(FewclipError):
        slip(model)
    assert model.fitted is taught.fitted


def test_a_cancelled_fit_changes_nothing(model, taught, shots, monkeypatch):
    fit = model.fit
    monkeypatch.setattr(model, "fit", lambda *given: fit(*given, progress=lambda *_: False))
    with pytest.raises(Cancelled):
        LESSONS[model.KIND].fit(model, shots)
    assert model.fitted is taught.fitted


def test_another_kind_is_refused_by_name(kind, bundle, tiny):
    for other in set(KINDS.values()) - {kind}:
        for attempt in (other.load, other(tiny).merge):
            with pytest.raises(FewclipError, match=f"is an? {kind.KIND}, and this needs an? {other.KIND}"):
                attempt(bundle)


def test_a_merge_joins_what_both_learned_under_the_new_name_and_only_once(model):
    other = copy.copy(model)
    model.rename("dark", "black")
    theirs = teach(other, "dark", 1) + teach(other, "odd", 2)
    reverse = copy.copy(other)
    assert model.merge(other) == theirs and model.thumbnail(theirs[0]) == other.thumbnail(theirs[0])
    assert [labelled(model)[key] for key in theirs] == ["black", "odd"] and "dark" not in model.labels
    version = model.version
    assert model.merge(other) == [] and model.version == version
    reverse.merge(model)
    assert labelled(reverse) == labelled(model) and len(model.predict(FRAMES)) == 3


def test_an_update_keeps_every_change_of_the_device(model):
    (gone,), (moved,) = teach(model, "dark", 1), teach(model, "dark", 2)
    office, device, setting = model, copy.copy(model), LESSONS[model.KIND].setting
    device.remove(gone)
    device.relabel(moved, "odd")
    device.rename("dark", "black")
    device.configure(**setting)
    own, new, expected = teach(device, "black", 3), teach(office, "dark", 4), labelled(device)
    for _ in range(2):
        assert device.update(office) == own
        assert labelled(device) == expected | {new[0]: "black"} and "dark" not in device.labels
        assert device.settings == device.settings | setting != office.settings
    later = teach(office, "dark", 5)
    device.update(office)
    assert labelled(device) == expected | dict.fromkeys(new + later, "black")
    assert device.settings == device.settings | setting


def test_an_update_names_a_real_conflict_and_the_device_wins(model):
    (key,) = teach(model, "dark", 1)
    office, device = model, copy.copy(model)
    for side, name in ((office, "theirs"), (device, "ours")):
        side.relabel(key, f"{name} too")
        side.rename("dark", name)
    with pytest.warns(FewclipWarning) as heard:
        device.update(office)
    said = " ".join(str(warning.message) for warning in heard)
    assert "'dark' became 'theirs'" in said and "keeps its label 'ours too'" in said
    assert {"ours", "ours too"} <= set(device.labels) and not {"theirs", "theirs too"} & set(device.labels)


def test_a_device_without_changes_takes_the_version_and_an_older_one_points_to_rollback(model, taught):
    device = copy.copy(model)
    teach(model, "odd", 1)
    assert device.update(model) == [] and device.version == model.version
    with pytest.raises(FewclipError, match="fewclip rollback"):
        device.update(taught)


def test_a_rollback_restores_a_version_whole_and_can_be_undone(model, bundle):
    first, before, key = model.version, answers(model), model.examples[-1].id
    thumbnail, early = model.thumbnail(key), load(bundle)
    model.remove(key)
    teach(model, "odd", 1)
    model.save(bundle)
    model.save(bundle)
    assert early.thumbnail(key) == thumbnail
    assert [(v.version, v.changes) for v in history(bundle)][1:] == [
        (model.version, ("remove: 1 removed", "add: 1 added"))
    ]
    rollback(bundle)
    restored = load(bundle)
    assert answers(restored) == before and restored.version not in (first, model.version)
    assert restored.thumbnail(key) == thumbnail and "odd" not in restored.labels
    assert labelled(rollback(bundle)) == labelled(model)
    assert labelled(rollback(bundle, first[:8])) == labelled(restored)
    with pytest.raises(FewclipError, match="no single version 'zz'"):
        rollback(bundle, "zz")


def test_a_rollback_reaches_the_devices(model, bundle):
    expected, device = labelled(model), copy.copy(model)
    model.remove(label="dark")
    teach(model, "odd", 1)
    model.save(bundle)
    device.update(bundle)
    own = teach(device, "own", 2)
    device.update(rollback(bundle))
    assert labelled(device) == expected | {own[0]: "own"}


@pytest.mark.parametrize(("budget", "value", "kept"), [("HISTORY_VERSIONS", 2, 3), ("HISTORY_BYTES", 1, 2)])
def test_the_history_keeps_to_its_budget(model, bundle, monkeypatch, budget, value, kept):
    monkeypatch.setattr(folder_store, budget, value)
    versions = []
    for number in range(4):
        model.rename(model.labels[-1], f"name {number}")
        model.save(bundle)
        versions.append(model.version)
    assert [version.version for version in history(bundle)] == versions[-kept:]


def test_the_commands_work(model, bundle, shots, tmp_path):
    photos = shutil.copytree(shots / "green", tmp_path / "photos")
    expected = model.predict(sorted(photos.iterdir()))
    rows = list(csv.DictReader(io.StringIO(ok("predict", bundle, photos, "--csv").out)))
    assert list(rows[0]) == ["path", *model.ANSWER.COLUMNS, "error"] and len(rows) == 6
    line = json.loads(ok("predict", bundle, photos / "0.png", "--json", "--draw", tmp_path / "drawn").out)
    assert line["version"] == model.version and Image.open(line[model.ANSWER.PICTURE]).size == (48, 40)
    ok("sort", bundle, photos, "-o", tmp_path / "sorted", "--unsure", 0)
    assert {path.name for path in (tmp_path / "sorted").iterdir()} == {a.outcome for a in expected}
    ok("embed", bundle, photos, "-o", tmp_path / "vectors.npz")
    assert len(np.load(tmp_path / "vectors.npz")["vectors"]) == 6
    ok("evaluate", bundle, "--report", tmp_path / "report.html")
    ok("fit", bundle, "-o", tmp_path / "other", "--range", "auto")
    ok("rename", tmp_path / "other", "dark", "black")
    ok("merge", bundle, tmp_path / "other", "-o", tmp_path / "merged")
    ok("update", bundle, tmp_path / "merged")
    assert "black" in load(bundle).labels and run("update", tmp_path / "merged", bundle).status == 0
    assert "'dark' to 'black'" in ok("history", bundle).out
    ok("rollback", bundle)
    assert load(bundle).labels == model.labels and "it answers" in ok("doctor", bundle).out
