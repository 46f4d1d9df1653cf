"""An inspector's size and time after 1,000 good photos, against 16. The photos are drawn boards."""

import argparse
import time
import warnings

import numpy as np

from benchmarks.datasets import BUILD, encoder_folder
from benchmarks.inspection_scenes import FAULTS, board
from benchmarks.printing import cpu_description, print_table, print_targets
from fewclip.runtime import Encoder, FewclipWarning, Inspector

COUNTS, REJECT, ROUNDS = (16, 1000), 0.1, 20


def bundle(tower, encoder, count):
    """Fitted on first use."""
    folder = BUILD / "inspectors" / f"{tower}-{count}"
    if not folder.exists():
        began = time.process_time()
        Inspector(encoder, REJECT).fit([board([0, i]) for i in range(count)]).save(folder)
        print(f"{count} photos took {time.process_time() - began:.0f} core-seconds to draw and fit\n")
    return folder


def megabytes(folder):
    """Of all but the encoder: the state and the thumbnails."""
    files = [path for path in folder.rglob("*") if not path.parent.name.startswith("model-")]
    return sum(path.stat().st_size for path in files if path.is_file()) / 1e6


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--tower", default="resnet18-int8", help="the quickest shows the search most")
    tower = arguments.parse_args().tower
    warnings.simplefilter("ignore", FewclipWarning)
    encoder = Encoder(encoder_folder(tower))
    folders = [bundle(tower, encoder, count) for count in COUNTS]
    inspectors = [Inspector.load(folder, encoder) for folder in folders]
    faults = [None] * 4 + [*FAULTS]
    times, fails = np.zeros((2, len(COUNTS), ROUNDS * len(faults)))
    for i, fault in enumerate(faults * ROUNDS):
        image = board([1, i], fault)
        for j, inspector in enumerate(inspectors):
            began = time.perf_counter()
            fails[j, i] = 100 * (inspector.predict(image).verdict == "fail")
            times[j, i] = 1000 * (time.perf_counter() - began)
    good = np.array([fault is None for fault in faults * ROUNDS])
    columns = [*map(megabytes, folders)], np.median(times, 1), fails[:, ~good].mean(1), fails[:, good].mean(1)
    print(f"{cpu_description()}; {tower}\n")
    print_table(
        ["Photos", "MB", "ms for a part", "Caught", "False rejects"], zip(COUNTS, *columns, strict=True)
    )
    ratio = columns[1][1] / columns[1][0]
    print_targets([("MB", columns[0][1], "at most", 50), ("Time over that of 16", ratio, "at most", 1.3)])


if __name__ == "__main__":
    main()
