"""A frozen inspector, fed as its metadata says, against the bundle that it came from."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from fewclip.export.frozen import inspector_graph
from fewclip.runtime import Encoder, FewclipError, FewclipWarning, Inspector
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
        whole = {"pixels": {"crop": (0, 0, 1, 1), "resize": self.meta["resize"]}}
        feed = {}
        for name, entry in ({f"pixels_{i}": r for i, r in enumerate(self.meta["regions"])} or whole).items():
            (x, y, width, height), resize = entry["crop"], entry["resize"]
            region = image.crop(np.round(np.multiply((x, y, x + width, y + height), image.size * 2)).tolist())
            resample = Image.Resampling[resize["interpolation"].upper()]
            feed[name] = np.asarray(region.resize((resize["width"], resize["height"]), resample))[None]
        names = [output.name for output in self.session.get_outputs()]
        return {name: value[0] for name, value in zip(names, self.session.run(names, feed), strict=True)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("frame", "size", "photos"),
    [((96, 96), SIZE, 20), ((120, 80), 32, 1), ((480, 64), SIZE, 5), ((96, 96), 160, 5)],
    ids=["one pass", "one photo", "a strip", "tiles both ways"],
)
def test_it_gives_the_bundles_score_and_heat_map(tiny2, frame, size, photos):
    inspector = Inspector(tiny2, size=size).fit(good_parts(photos, size=frame))
    frozen = Frozen(inspector)
    assert frozen.meta["threshold"] == inspector.threshold and frozen.meta["defects"] == []
    for image in (part(50, size=frame), part(51, "stain", size=frame)):
        ours, theirs = frozen.run(image), inspector.predict(image)
        assert ours["score"] == pytest.approx(theirs.score, rel=2e-3)
        np.testing.assert_allclose(ours["heatmap"], theirs.heatmap, atol=5e-3 * theirs.score)


def test_patches_finer_than_the_towers_multiple_are_averaged(tiny2):
    encoder = Encoder(tiny2)
    towers = encoder.towers
    towers.manifest = replace(towers.manifest, patches=replace(towers.manifest.patches, multiple=16))
    inspector = Inspector(encoder, size=SIZE).fit(good_parts(5))
    theirs = inspector.predict(part(50, "stain"))
    assert theirs.heatmap.shape == (3, 3) and theirs.heatmap.argmax() == 2
    np.testing.assert_allclose(Frozen(inspector).run(part(50, "stain"))["heatmap"], theirs.heatmap, rtol=5e-3)


def test_it_scores_each_region_and_names_the_worst_ones_defect(tiny2):
    inspector = Inspector(tiny2, regions=REGIONS, size=32).fit(good_parts())
    inspector.add([part(30, "stain", (0.75, 0.25)), part(31, "chip", (0.25, 0.6))], ["stain", "chip"])
    frozen = Frozen(inspector)
    assert [region["name"] for region in frozen.meta["regions"]] == list(REGIONS)
    for defect, at in (("stain", (0.75, 0.25)), ("chip", (0.25, 0.4))):
        ours, theirs = frozen.run(part(40, defect, at)), inspector.predict(part(40, defect, at))
        assert ours["scores"] == pytest.approx([r.score for r in theirs.regions.values()], rel=2e-3)
        assert [ours[f"heatmap_{i}"].max() for i in range(2)] == pytest.approx(ours["scores"], rel=1e-4)
        assert ours["score"] == ours["scores"].max() > frozen.meta["threshold"]
        assert frozen.meta["defects"][ours["defects"].argmax()] == theirs.defect == defect


def test_photos_of_several_shapes_give_the_commonest_and_a_warning(tiny2):
    inspector = Inspector(tiny2).fit([part(9, size=(64, 128)), *good_parts(3)])
    with pytest.warns(FewclipWarning, match="1 of the 4 good photos have another"):
        assert Frozen(inspector).session.get_inputs()[0].shape == [1, 32, 32, 3]


def test_what_cannot_be_frozen_is_refused(tiny2, monkeypatch):
    with pytest.raises(FewclipError, match="no good photos"):
        Frozen(Inspector(tiny2))
    monkeypatch.setattr(inspector_graph, "_LARGEST", 1000)
    with pytest.raises(FewclipError, match="would need more than"):
        Frozen(Inspector(tiny2).fit(good_parts(3)))
