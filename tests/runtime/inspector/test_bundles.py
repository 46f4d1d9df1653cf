"""An inspector on disk."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fewclip.runtime import FewclipError, Inspector, load
from tests.parts import good_parts, part, quiet

pytestmark = quiet


def answers(inspector):
    return inspector.predict([part(50), part(51, "stain")])


@pytest.mark.parametrize("slim", [False, True])
def test_a_bundle_gives_the_same_answers_and_goes_on_learning(tiny, tmp_path, slim):
    inspector = Inspector(tiny, 0.1, {"top": (0, 0, 1, 0.5)}, size=40).fit(good_parts(10))
    inspector.add(part(30, "stain"), "stain")
    inspector.save(tmp_path / "part", slim)
    loaded = load(tmp_path / "part")
    assert (loaded.settings, loaded.examples) == (inspector.settings, inspector.examples)
    assert answers(loaded) == answers(inspector) == answers(pickle.loads(pickle.dumps(loaded)))
    np.testing.assert_array_equal(answers(loaded)[1].heatmap, answers(inspector)[1].heatmap)
    assert (loaded.thumbnail(loaded.examples[0].id) is None) == slim
    graphs = {path.name for path in (tmp_path / "part").rglob("*.onnx")}
    assert (graphs == {"patches.onnx"}) == slim
    with Inspector.edit(tmp_path / "part") as edited:
        edited.add(part(31))
    inspector.add(part(31))
    assert answers(Inspector.load(tmp_path / "part")) == answers(inspector)


def test_an_edit_that_fails_saves_nothing_and_a_stale_copy_cannot_overwrite(inspector, tmp_path):
    inspector.save(tmp_path / "part")
    with pytest.raises(FewclipError), Inspector.edit(tmp_path / "part") as edited:
        edited.reject = 0.5
        edited.add(b"no photo")
    assert Inspector.load(tmp_path / "part").reject == 0.05
    with Inspector.edit(tmp_path / "part") as edited:
        edited.add(part(30))
    with pytest.raises(FewclipError, match="force"):
        inspector.save(tmp_path / "part")


def test_an_encoder_without_patches_is_refused_with_the_remedy(plain):
    with pytest.raises(FewclipError, match="export the model again"):
        Inspector(plain)


def test_a_damaged_state_is_named(inspector, tmp_path):
    inspector.save(tmp_path / "part")
    (state,) = (tmp_path / "part").glob("state-*")
    state.write_bytes(state.read_bytes()[:-9] + b"123456789")
    with pytest.raises(FewclipError, match="is damaged"):
        Inspector.load(tmp_path / "part")


@pytest.mark.slow
def test_a_save_that_is_killed_at_any_step_leaves_the_old_bundle_or_the_new(inspector, tmp_path):
    inspector.save(tmp_path / "start" / "bundle", slim=True)
    old = answers(inspector)
    inspector.add(part(30, "stain"), "stain")
    inspector.save(tmp_path / "source", slim=True)
    script = Path(__file__).parents[1] / "bundle" / "interrupted_save.py"
    folders = [tmp_path / name for name in ("source", "start", "results")]
    subprocess.run([sys.executable, script, "kill", *folders], check=True, capture_output=True)
    left = [answers(Inspector.load(folder / "bundle")) for folder in (tmp_path / "results").iterdir()]
    assert left.count(old) > 1 < left.count(answers(inspector)) == len(left) - left.count(old)
