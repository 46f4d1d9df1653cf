import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from fewclip.demo.example_set import example_photos
from fewclip.runtime import Inspector

SCRIPT = Path(__file__).parents[2] / "examples" / "inspect_fabrics.py"


@pytest.mark.slow
def test_it_prints_what_the_saved_inspector_does(tiny, tmp_path):
    done = subprocess.run([sys.executable, SCRIPT, tiny, tmp_path / "out"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    label = "fabric with a local defect"
    results = Inspector.load(tmp_path / "out" / "bundle").predict(example_photos()[label][:20])
    row = next(line for line in done.stdout.splitlines() if line.startswith(label))
    assert row.split()[-3:-1] == ["20", f"{5 * sum(result.verdict == 'fail' for result in results)}%"]
    assert Image.open(tmp_path / "out" / "heatmap.png").size == Image.open(example_photos()[label][0]).size
