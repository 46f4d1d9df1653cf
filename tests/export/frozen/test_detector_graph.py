"""A frozen detector against the bundle that it came from."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

from fewclip.export import freeze
from fewclip.runtime import Detector, Encoder
from tests.shapes import tray, trays


@pytest.mark.slow
@pytest.mark.parametrize("regions", [None, {"left": (0, 0, 0.25, 1), "half": (0, 0, 0.5, 1)}])
def test_it_gives_the_bundles_objects_and_counts_for_a_frame_of_any_size(tiny, tmp_path, regions):
    detector = Detector(Encoder(tiny, "onnxruntime"), {"nut": 3}, regions, size=96).fit(*trays(range(3)))
    freeze(detector, output=tmp_path / "frozen.onnx")
    onnx.checker.check_model(tmp_path / "frozen.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "frozen.onnx")
    meta = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert (meta["labels"], meta["expect"]) == (["nut", "bolt"], {"nut": 3})
    for frame, fewest in ((tray(50)[0], 1), (tray(51)[0].resize((400, 300)), 1), (tray(0, ())[0], 0)):
        answer = detector.predict(frame)
        counts, *by_region, objects = session.run(None, {"pixels": np.asarray(frame)[None]})
        expected = [(*o.box, o.confidence, detector.labels.index(o.label)) for o in answer.objects]
        assert len(objects) == len(expected) >= fewest and (np.diff(objects[:, 4]) <= 0).all()
        assert all(abs(objects - row).max(axis=1).min() < 0.02 for row in expected)
        assert counts.tolist() == [list(answer.counts.values())]
        rows = [list(region.counts.values()) for region in answer.regions.values()]
        assert [table.tolist() for table in by_region] == [rows] * bool(regions)
