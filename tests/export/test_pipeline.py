"""An export checks itself, and writes all or nothing."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from fewclip.base.errors import FewclipError, FewclipWarning
from fewclip.export import export, parity, pipeline
from fewclip.export.text import text_graph
from fewclip.export.vit import vit_tower
from fewclip.export.vit.token_merge import merge_tensors
from fewclip.runtime import Classifier


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def misread(read):
    def wrong(model):
        tower = read(model)
        return replace(tower, stack=replace(tower.stack, activation="quick"))

    return wrong


def scrambled(vit):
    return replace(vit, embed=vit.embed[::-1].copy(), positions=-9 * vit.positions)


FAULTS = {
    "text tower": (pipeline, "read_text", misread(pipeline.read_text), {}),
    "text gradient": (text_graph, "TANH_CUBIC", 0.0, {}),
    r"image tower \(fp32": (pipeline, "read_vit", misread(pipeline.read_vit), {"precision": "fp32"}),
    r"image tower \(int8": (vit_tower, "rotate", scrambled, {}),
    "before merging": (pipeline, "read_vit", misread(pipeline.read_vit), {"precision": "fp16", "fast": True}),
}


@pytest.mark.filterwarnings("ignore:--fast trades")
@pytest.mark.parametrize("finding", FAULTS)
def test_a_failed_check_writes_nothing(finding, checkpoint, tiny, tmp_path, monkeypatch):
    *fault, options = FAULTS[finding]
    monkeypatch.setattr(*fault)
    shutil.copytree(tiny, tmp_path / "old")
    before = contents(tmp_path)
    for output in ("old", "new/encoder") if finding == "text tower" else ("old",):
        with pytest.raises(FewclipError, match=f"{finding}.*nothing was written"):
            export(checkpoint("siglip"), output=tmp_path / output, **options)
    assert contents(tmp_path) == before
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_nan_passes_no_check(precision):
    with pytest.raises(FewclipError, match="worst cosine nan"):
        parity.compare("image tower", precision, np.full((1, 2), np.nan), np.eye(2)[:1], print)


def test_a_strangers_folder_and_a_taught_bundle_are_kept(checkpoint, tiny, shots, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "todo.txt").write_text("keep")
    Classifier(tiny).fit(shots).save(tmp_path / "bundle")
    before = contents(tmp_path)
    with pytest.raises(FewclipError, match="fewclip did not write it"):
        export(checkpoint("siglip"), output=tmp_path / "notes", force=True)
    with pytest.raises(FewclipError, match="--force"):
        export(checkpoint("siglip"), output=tmp_path / "bundle")
    assert contents(tmp_path) == before
    encoder = export(checkpoint("siglip"), output=tmp_path / "bundle", precision="fp32", force=True)
    assert (encoder.towers.manifest.state, encoder.towers.manifest.precision) == (None, "fp32")


def test_fast_warns(checkpoint, tmp_path):
    with pytest.warns(FewclipWarning, match="small defects"):
        export(checkpoint("siglip"), output=tmp_path, precision="fp32", fast=True)


def test_an_export_repeats_exactly_and_reports_its_checks(checkpoint, exported, tmp_path):
    said = []
    assert (
        export(checkpoint("siglip"), output=tmp_path, say=said.append).towers.manifest
        == exported("siglip", "int8").towers.manifest
    )
    checks = [line.partition(" against")[0] for line in said if "needs" in line]
    assert checks == [
        "text tower (fp32)",
        "text gradient",
        "image tower (int8)",
        "pooled features (int8)",
        "patches (int8)",
    ]
    assert not list(tmp_path.glob("*.partial"))


def test_other_weights_or_another_gelu_are_another_space(checkpoint, exported):
    opened = pipeline.open_checkpoint(str(checkpoint("siglip")))
    spaces = [pipeline._space(opened, False)]
    opened.model.visual.trunk.blocks[0].mlp.act = torch.nn.GELU()
    spaces.append(pipeline._space(opened, False))
    opened.model.visual.trunk.pos_embed[0, 0, 0] += 1e-3
    spaces.append(pipeline._space(opened, False))
    assert len(set(spaces)) == 3 and spaces[0] == exported("siglip", "fp32").towers.manifest.space


@pytest.mark.parametrize(
    ("keep_first", "values", "sizes"), [(False, [3, 1.25, 4], [1, 4, 1]), (True, [1, 2, 3.5], [3, 1, 2])]
)
def test_merging_averages_the_closest_pair_by_size(keep_first, values, sizes):
    x, before = torch.tensor([[[1.0], [2], [3], [4]]]), torch.tensor([[[3.0], [1], [1], [1]]])
    keys = torch.tensor([[[1, 0], [1, 0], [0.2, 1], [0, 1]]])
    merged, after = merge_tensors(x, keys, before, 1, keep_first)
    assert (merged.flatten().tolist(), after.flatten().tolist()) == (values, sizes)
