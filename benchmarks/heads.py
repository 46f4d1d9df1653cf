"""The adapters' own time and memory, given the features: small sets, 100,000 examples, and DeFo's fit."""

import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks import plain_mater
from benchmarks.datasets import encoder_folder, load_sets, parser
from benchmarks.printing import cpu_description, print_table, print_targets
from benchmarks.rivals import own_process
from benchmarks.speed import megabytes
from benchmarks.synthetic import MORE_NOISE, synthetic
from fewclip.adapters.gaussian_process import sparse
from fewclip.adapters.model import Model
from fewclip.runtime import Classifier
from fewclip.runtime.classifier.names import Class

QUERIES, ADDS = 300, 32


def timed(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def through_the_api(adapter, path):
    """Seconds to fit, to predict one row and to add one; the peak megabytes; the answers."""
    stored = np.load(path)
    labels = list(map(str, stored["targets"]))
    classifier = Classifier(
        encoder_folder(), adapter=adapter, options={"alpha": 2} if adapter == "mater" else None
    )
    classes = tuple(Class(str(c), (str(c),), True, text) for c, text in enumerate(stored["text"]))
    state = replace(classifier.fitted, classes=classes)  # the classes come with their text vectors
    classifier = Classifier.holding(state)
    fit, _ = timed(classifier.fit_embeddings, stored["rows"], labels)
    seconds, answers = zip(*(timed(classifier.predict_embeddings, q) for q in stored["queries"]), strict=True)
    peak = megabytes(resource.getrusage(resource.RUSAGE_SELF))
    adds = [timed(classifier.add_embeddings, q, "0")[0] for q in stored["queries"][: ADDS if fit < 3 else 3]]
    return fit, np.median(seconds), np.median(adds), peak, np.array([int(a.label) for a in answers])


def measure(sets, classes, shots, processes, wide=True):
    """Each adapter's first four figures, MATeR's agreement with its formula, and the formula's accuracy."""
    task, queries, truths = synthetic(sets, classes, shots, QUERIES, wide=wide)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "set.npz")
        np.savez(path, text=task.text, rows=task.features(slice(None)), targets=task.targets, queries=queries)
        results = {
            name: processes.pop().submit(through_the_api, name, path).result() for name in ("auto", "mater")
        }
    exact = plain_mater.scores(task, queries[:, : task.dim]).argmax(axis=1)
    print_table(
        [
            f"{classes:,} classes of {shots}, {task.width:,} numbers each",
            "Fit, s",
            "Predict, ms",
            "Add, ms",
            "Peak memory, MB",
            "Accuracy, %",
        ],
        [
            *(
                [
                    name,
                    f"{fit:.2f}",
                    f"{1000 * one:.2f}",
                    round(1000 * add),
                    round(peak),
                    100 * np.mean(said == truths),
                ]
                for name, (fit, one, add, peak, said) in results.items()
            ),
            ["MATeR's exact formula", "", "", "", "", 100 * np.mean(exact == truths)],
        ],
    )
    return (
        np.array([r[:4] for r in results.values()]),
        100 * np.mean(results["mater"][4] == exact),
        100 * np.mean(exact == truths),
    )


def large_path_loss(sets):
    """Points by which `auto`'s large path trails its exact one at 5,000 examples, at worst."""
    rows = []
    for classes in (50, 250):
        task, queries, truths = synthetic(sets, classes, 5000 // classes, 2000, MORE_NOISE)
        rows.append([f"{classes} classes"])
        for limit in (5000, sparse.EXACT_UP_TO):
            with patch.object(sparse, "EXACT_UP_TO", limit):
                rows[-1].append(100 * np.mean(Model(task).head.scores(queries).argmax(axis=1) == truths))
    print_table(["auto, 5,000 examples", "Exact path", "Large path"], rows)
    return max(exact - large for _, exact, large in rows)


def defo_seconds(encoder, sets):
    task = synthetic(sets, 10, 16, 1)[0]
    labels = [f"class {target}" for target in task.targets]
    return timed(Classifier(encoder, adapter="defo").fit_embeddings, task.vectors, labels)[0]


def main():
    arguments = parser(__doc__).parse_args()
    # A child's peak memory starts at its parent's, so the children start before this process holds anything.
    processes = [own_process() for _ in range(10)]
    for process in processes:
        process.submit(int).result()
    encoder, sets = load_sets(arguments.data, arguments.sets)
    print(f"{cpu_description()}; medians, one row a call\n")
    small = measure(sets, 100, 16, processes)[0].max(axis=0)
    middling = measure(sets, 20, 100, processes)[0][0]
    many = measure(sets, 20, 800, processes)[0][0]
    narrow, agreement, exact = measure(sets, 1000, 100, processes, wide=False)
    large, wide = narrow.max(axis=0), measure(sets, 1000, 100, processes)[0][0]
    print_targets(
        [
            ("100 classes of 16: ms a prediction", 1000 * small[1], "at most", 2),
            ("100 classes of 16: ms an add", 1000 * small[2], "at most", 200),
            ("auto, 2,000 examples: ms an add", 1000 * middling[2], "at most", 50),
            ("auto, 16,000 examples: an add over a fit", many[2] / many[0], "at most", 0.1),
            ("auto, 100,000 examples: s to fit", wide[0], "at most", 10),
            ("auto, 100,000 vectors: s to fit", narrow[0, 0], "at most", 10),
            ("100,000 vectors: exact MATeR's accuracy, %", exact, "at most", 90),
            ("100,000 vectors: s to fit", large[0], "at most", 60),
            ("100,000 vectors: peak MB", large[3], "at most", 2000),
            ("100,000 vectors: ms a prediction", 1000 * large[1], "at most", 25),
            ("100,000 vectors: MATeR's agreement with the formula, %", agreement, "at least", 98),
            ("auto's large path behind its exact one, points", large_path_loss(sets), "at most", 1),
            ("DeFo's default fit, 10 classes of 16, s", defo_seconds(encoder, sets), "at most", 120),
        ]
    )


if __name__ == "__main__":
    main()
