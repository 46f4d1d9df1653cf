"""A frozen inspector, fed as its metadata says, against the bundle that it came from."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from fewclip.adapters.inspection.scales import SCALES, TEXTURE
from fewclip.export.frozen import frozen_graph, inspector_graph
from fewclip.runtime import Encoder, FewclipError, FewclipWarning, Inspector
from tests.drawn_parts import scattered
from tests.parts import SIZE, good_parts, part, quiet

pytestmark = quiet
REGIONS = {"left": (0, 0, 0.5, 1), "top right": (0.5, 0, 0.5, 0.5)}


class Frozen:
    def __init__(self, inspector):
        model = inspector_graph.frozen_inspector(inspector.fitted)
        onnx.checker.check_model(model)
        self.session = onnxruntime.InferenceSession(model.SerializeToString())
        self.meta = {entry.key: json.loads(entry.value) for entry in model.metadata_props}

    def run(self, image):
        feed = {"pixels": np.asarray(image)[None]}
        names = [output.name for output in self.session.get_outputs()]
        return {name: value[0] for name, value in zip(names, self.session.run(names, feed), strict=True)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("frame", "size", "photos"),
    [((96, 96), SIZE, 20), ((120, 80), 32, 1), ((480, 64), SIZE, 5), ((96, 96), 160, 5)],
    ids=["one pass", "one photo", "a strip", "tiles both ways"],
)
def test_it_gives_the_bundles_score_and_heat_map(tiny, frame, size, photos):
    inspector = Inspector(tiny, size=size).fit(good_parts(photos, size=frame))
    frozen = Frozen(inspector)
    assert frozen.meta["threshold"] == inspector.threshold and frozen.meta["defects"] == []
    for image in (part(50, size=frame), part(51, "stain", size=frame)):
        ours, theirs = frozen.run(image), inspector.predict(image)
        assert ours["score"] == pytest.approx(theirs.score, rel=0.03)
        np.testing.assert_allclose(ours["heatmap"], theirs.heatmap, atol=0.06 * theirs.score)


def test_patches_finer_than_the_towers_multiple_are_averaged(tiny):
    encoder = Encoder(tiny)
    towers = encoder.towers
    towers.manifest = replace(towers.manifest, patches=replace(towers.manifest.patches, multiple=16))
    inspector = Inspector(encoder, size=SIZE).fit(good_parts(5))
    theirs = inspector.predict(part(50, "stain"))
    assert theirs.heatmap.shape == (3, 3) and theirs.heatmap.argmax() == 2
    np.testing.assert_allclose(Frozen(inspector).run(part(50, "stain"))["heatmap"], theirs.heatmap, rtol=0.03)


def test_it_scores_and_names_a_fault_of_the_texture(tiny):
    def striped(seed):
        stripes = 12 * (np.arange(96)[:, None, None] // 8 % 2) - 6
        return np.uint8((np.asarray(part(seed)) + stripes).clip(0, 255))

    inspector = Inspector(tiny, size=96).fit(good_parts())
    inspector.add(striped(30), "stripes")
    state, ours = inspector.fitted, Frozen(inspector).run(striped(31))
    finding = state.scorer.find(0, *state.reader.views(state.reader.open(striped(31))))
    assert finding.score == finding.scores[SCALES.index(TEXTURE)] == pytest.approx(ours["score"], rel=0.03)
    assert ours["defects"] == pytest.approx(state.named[1] @ state.scorer.look(0, finding), abs=0.02)


def test_a_faint_stain_that_slipped_into_the_fit_counts_against_its_like_as_in_the_bundle(tiny):
    slipped, later = (Image.blend(part(seed), part(seed, "stain"), 0.3) for seed in (30, 31))
    fitted, added = (Inspector(tiny, size=96).fit([*good_parts(), *more]) for more in ([slipped], []))
    added.add(slipped)
    assert not fitted.set_aside and fitted.predict(slipped).verdict == "pass"
    assert fitted.predict(later).score > 1.3 * added.predict(later).score
    assert Frozen(fitted).run(later)["score"] == pytest.approx(fitted.predict(later).score, rel=0.03)


def test_it_scores_each_region_and_names_the_worst_ones_defect(tiny):
    inspector = Inspector(tiny, regions=REGIONS, size=32).fit(good_parts())
    inspector.add([part(30, "stain", (0.75, 0.25)), part(31, "chip", (0.25, 0.6))], ["stain", "chip"])
    frozen = Frozen(inspector)
    assert [region["name"] for region in frozen.meta["regions"]] == list(REGIONS)
    for defect, at in (("stain", (0.75, 0.25)), ("chip", (0.25, 0.4))):
        ours, theirs = frozen.run(part(40, defect, at)), inspector.predict(part(40, defect, at))
        assert ours["scores"] == pytest.approx([r.score for r in theirs.regions.values()], rel=0.03)
        assert [ours[f"heatmap_{i}"].max() for i in range(2)] == pytest.approx(ours["scores"], rel=1e-4)
        assert ours["score"] == ours["scores"].max() > frozen.meta["threshold"]
        assert frozen.meta["defects"][ours["defects"].argmax()] == theirs.defect == defect
        state = inspector.fitted
        views = state.reader.views(state.reader.open(part(40, defect, at)))
        region = int(ours["scores"].argmax())
        look = state.scorer.look(region, state.scorer.find(region, views[region]))
        assert ours["defects"] == pytest.approx(state.named[1] @ look, abs=0.03)


@pytest.mark.slow
def test_it_takes_any_frame_with_ignored_areas_and_many_regions(tiny):
    regions = {f"{x} {y}": (x / 4, y / 3, 1 / 4, 1 / 3) for x in range(4) for y in range(3)}
    inspector = Inspector(tiny, regions=regions, size=64, ignore=[(0, 0, 0.3, 0.3)]).fit(good_parts(6))
    frozen = Frozen(inspector)
    for image in (part(50, "chip", (0.12, 0.12)), part(51, "stain").resize((200, 150))):
        expected = [region.score for region in inspector.predict(image).regions.values()]
        assert inspector.fitted.framing.shared
        assert frozen.run(image)["scores"] == pytest.approx(expected, abs=0.15)


def test_photos_of_several_shapes_give_the_commonest_and_a_warning(tiny):
    inspector = Inspector(tiny).fit([part(9, size=(64, 128)), part(8, size=(128, 64)), *good_parts(2)])
    with pytest.warns(FewclipWarning, match="2 of the 4 good photos have another"):
        assert Frozen(inspector).run(part(0))["heatmap"].shape == (4, 4)


def test_what_cannot_be_frozen_is_refused(tiny, monkeypatch):
    with pytest.raises(FewclipError, match="no good photos"):
        Frozen(Inspector(tiny))
    with pytest.raises(FewclipError, match="cannot hold that search.*--no-align"):
        Frozen(Inspector(tiny).fit([scattered(seed) for seed in range(3)]))
    monkeypatch.setattr(frozen_graph, "_LARGEST", 1000)
    with pytest.raises(FewclipError, match="would need more than"):
        Frozen(Inspector(tiny).fit(good_parts(3)))
