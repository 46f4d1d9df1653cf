"""The time from choosing a photo in the demo to its answer on the page, against the bare prediction."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.datasets import encoder_folder
from benchmarks.printing import cpu_description, print_table
from fewclip.demo.example_set import example_photos
from fewclip.runtime import Classifier
from tests.demo.driving import Visit, chromium, demo

TARGET_MS, WARM_UP = 150, 3
SIZES = ((250, 250), (1280, 960), (4032, 3024))

# An answer that equals the last one would change nothing on the page, so the last one is marked first.
_MARK = """() => { document.querySelector("#answer .latency").firstChild.data = "marked" }"""
# The page's own clock, from the file input's event to the first frame after the answer has changed.
_WATCH = """() => {
    window.elapsed = new Promise((resolve, reject) => {
        let start;
        setTimeout(reject, 60000, new Error("no answer within a minute"));
        document.addEventListener("change", (e) => (start = e.timeStamp), { capture: true, once: true });
        new MutationObserver((_, observer) => {
            observer.disconnect();
            requestAnimationFrame(() => resolve(performance.now() - start));
        }).observe(document.querySelector("#answer"), { subtree: true, characterData: true });
    });
}"""


def time_both(classifier, user, path):
    start = time.perf_counter()
    classifier.predict(path)
    bare = 1000 * (time.perf_counter() - start)
    user.page.evaluate(_MARK)
    user.page.evaluate(_WATCH)
    user.page.set_input_files("#pick-try", path)
    on_page = user.page.evaluate("window.elapsed")
    user.page.wait_for_timeout(500)
    return bare, on_page


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20, help="photos of each size")
    parser.add_argument("--encoder", type=Path, help="another encoder than the default in int8")
    arguments = parser.parse_args()
    photos, rows = example_photos(), []
    classifier = Classifier(arguments.encoder or encoder_folder())
    for label, paths in photos.items():
        classifier.add(paths[:16], label)
    tried = photos["flawless fabric"][-arguments.runs - WARM_UP :]
    with tempfile.TemporaryDirectory() as scratch:
        classifier.save(bundle := Path(scratch, "bundle"), slim=True)
        with demo(bundle) as address, chromium() as browser:
            user = Visit(browser.new_page(), address).ready()
            user.try_photo(tried[0])
            for size in SIZES:
                times, path = [], Path(scratch, "photo.jpg")
                for original in tried:
                    Image.open(original).convert("RGB").resize(size).save(path, quality=92)
                    times.append(time_both(classifier, user, path))
                bare, on_page = np.array(times[WARM_UP:]).T
                added = on_page - bare
                photo = f"{size[0]} x {size[1]}, {path.stat().st_size / 1e6:.2f} MB"
                rows.append([photo, *map(np.median, (bare, on_page, added)), np.percentile(added, 90)])
    print(f"{cpu_description()}; medians of {arguments.runs} runs, in ms\n")
    print_table(["JPEG", "Bare prediction", "Upload to answer", "Added", "Added, 90th percentile"], rows)
    if (worst := max(row[3] for row in rows)) > TARGET_MS:
        sys.exit(f"the demo adds {worst:.0f} ms, past the target of {TARGET_MS}")


if __name__ == "__main__":
    main()
