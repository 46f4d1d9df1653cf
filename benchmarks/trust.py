"""How far confidence, "unknown" and the leave-one-out estimate can be trusted, and whether teaching helps."""

from dataclasses import replace

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import teaching
from benchmarks.adapting import fitted, with_classes
from benchmarks.datasets import SEEDS, load_sets, parser
from benchmarks.printing import print_table, print_targets
from fewclip.adapters.gaussian_process.sparse import EXACT_UP_TO
from fewclip.adapters.model import Model
from fewclip.runtime.classifier.report import reliability

HALVES = 10
COUNTS = (0, 1, 2, 3, 4, 5, 8, 12, 16)


def calibration_error(model, labelled):
    probabilities = model.probabilities(model.scores(labelled.test_features))
    return reliability(probabilities.max(axis=1), probabilities.argmax(axis=1) == labelled.test_targets)[1]


def auroc(labelled, shots):
    """With half of the classes left out as strangers. A set of under four classes has no such half."""
    if (classes := len(labelled.labels)) < 4:
        return np.nan
    values = []
    for seed in range(HALVES):
        kept = np.sort(np.random.default_rng(seed).permutation(classes)[: classes // 2])
        novelty = Model(with_classes(labelled.task(shots, seed), kept)).novelty_of(labelled.test_features)
        values.append(roc_auc_score(~np.isin(labelled.test_targets, kept), novelty))
    return np.mean(values)


def held_out_accuracy(model):
    tested = model.task.testable
    return 100 * np.mean(model.held_out(tested).argmax(axis=1) == model.task.targets[tested])


def estimate_gap(model, labelled):
    return abs(held_out_accuracy(model) - labelled.accuracy(model.scores(labelled.test_features)))


def print_by_set(title, sets, rows, digits=1):
    """`rows` maps what is measured to a value for each set."""
    cells = {name: (np.nanmean(values), *values) for name, values in rows.items()}
    print_table(
        [title, "Mean", *(s.name for s in sets)],
        [[name, *("" if np.isnan(x) else f"{x:.{digits}f}" for x in row)] for name, row in cells.items()],
    )


def confidence(encoder, sets, adapters):
    def over_draws(measure, adapter, shots):
        seeds = range(1 if adapter == "defo" else SEEDS)
        return [np.mean([measure(fitted(encoder, s, adapter, shots, i), s) for i in seeds]) for s in sets]

    errors = {f"{a}, {k}": over_draws(calibration_error, a, k) for a in adapters for k in (4, 16)}
    areas = {k: [auroc(s, k) for s in sets] for k in (0, 4, 16)}
    gaps = over_draws(estimate_gap, "auto", 16)
    print_by_set("Calibration error, by adapter and photos a class", sets, errors, 3)
    print_by_set(f"Novelty AUROC over {HALVES} halves, by photos a class", sets, areas, 3)
    print_by_set("Leave-one-out against test accuracy", sets, {"Points, at 16 photos a class": gaps})
    return [
        ("Calibration error, 4 photos", np.mean(errors["auto, 4"]), "at most", 0.043),
        ("Calibration error, 16 photos", np.mean(errors["auto, 16"]), "at most", 0.023),
        ("Novelty AUROC, 4 photos", np.nanmean(areas[4]), "at least", 0.9),
        ("Novelty AUROC, 16 photos", np.nanmean(areas[16]), "at least", 0.94),
        ("Leave-one-out against test accuracy, points", np.mean(gaps), "at most", 3),
    ]


def first_photos(sets, strangers, draws):
    means, tenths, caught = {}, {}, {}
    for even in (True, False):
        for most in COUNTS[not even :]:
            name = f"{most} each" if even else f"0 to {most}"
            shares = np.array([teaching.first_photos(s, most, even, strangers, draws) for s in sets])
            means[name], caught[name] = shares.mean(axis=1).T
            tenths[name] = np.quantile(shares[..., 0], 0.9, axis=1)
    print_by_set(f"Members turned away at reject={teaching.REJECT}, %, by photos a class", sets, means)
    print_by_set("The same, where the worst tenth of the draws begins", sets, tenths)
    print_by_set("Unrelated photos turned away, %", sets, caught)
    names = [s.name for s in sets]
    taught = np.array([caught[f"{k} each"] for k in COUNTS if k >= 4])[:, np.not_equal(names, "cat, dog")]
    pets = (
        [
            (
                "Unrelated photos caught among pets, from names, %",
                caught["0 each"][names.index("pets")],
                "at least",
                90,
            )
        ]
        if "pets" in names
        else []
    )
    return [
        (
            "Members turned away, %, at the worst count",
            np.mean([*means.values()], axis=1).max(),
            "at most",
            10,
        ),
        ("The same on the worst set", np.max([*means.values()]), "at most", 10),
        ("The same in the worst tenth of draws", np.max([*tenths.values()]), "at most", 25),
        ("Unrelated photos caught from 4 photos a class, %, at worst", taught.min(), "at least", 90),
        *pets,
    ]


def uneven_and_wrong(sets, strangers, draws):
    looks = [teaching.two_looks(s, strangers, draws) if len(s.labels) > 3 else [np.nan] * 4 for s in sets]
    figures = ("Leave-one-out", "Test accuracy", "Called mislabelled", "Strangers caught by one such class")
    print_by_set("Classes of two looks, %", sets, dict(zip(figures, np.transpose(looks), strict=True)))
    recalls = {
        k: np.transpose([teaching.recalls_beside(s, k, 2 * draws) for s in sets]) for k in (1, 4, 16, 60)
    }
    rows = {
        f"{side} beside {k}": pair[i]
        for k, pair in recalls.items()
        for i, side in enumerate(("One photo,", "The other class,"))
    }
    print_by_set("Recall, by the other class's photos", sets, rows, 2)
    found = {k: [teaching.wrong_labels(s, k, 5 * draws) for s in sets] for k in (2, 3, 4, 6)}
    print_by_set("Two wrong labels of 24 among the first four suspects, %, by classes", sets, found)
    return [
        (
            "Gap between the two recalls, at worst",
            max(abs(np.subtract(*pair)).mean() for pair in recalls.values()),
            "at most",
            0.2,
        ),
        *(
            (
                f"Sets that show both wrong labels in 95% of trials, {k} classes",
                np.sum(np.array(x) >= 95),
                "at least",
                5,
            )
            for k, x in found.items()
        ),
    ]


def many_examples(sets):
    counts = (500, EXACT_UP_TO, EXACT_UP_TO + 1, 5000, 20_000)
    curves = {looks: teaching.many_looks(sets, looks, counts) for looks in (10, 30)}
    print_table(["Accuracy by examples, %", *counts], [[f"{k} sub-types", *x] for k, x in curves.items()])
    lost = max(curve[1] - min(curve[2:]) for curve in curves.values())
    return [(f"Points lost past {EXACT_UP_TO:,} examples, at worst", lost, "at most", 1)]


def on_later_photos(labelled):
    """In %, from all the training photos: the estimate, the test accuracy and the members turned away."""
    task = labelled.task_of(labelled.train_features, labelled.train_targets)
    model, rows = Model(replace(task, origins=labelled.origins)), labelled.test_features
    return held_out_accuracy(model), labelled.accuracy(model.scores(rows)), teaching.turned_away(model, rows)


def camera_trap(data, towers=("siglip", "resnet18")):
    rows, checks = [], []
    for tower in towers:
        estimate, later, unknown = on_later_photos(
            load_sets(data / "cameras", ["trap"], f"{tower}-int8")[1][0]
        )
        rows.append([tower, estimate, later, unknown])
        checks += [
            (f"Trap, {tower}: the estimate less the accuracy", estimate - later, "at most", 5),
            (f"Trap, {tower}: the estimate less the accuracy", estimate - later, "at least", -10),
            (f"Trap, {tower}: members turned away, %", unknown, "at most", 10),
        ]
    print_table(["Camera trap, %", "Estimate", "Later photos", "Turned away"], rows)
    return [*checks, (f"Trap, {towers[0]}: accuracy", rows[0][2], "at least", 80)]


def main():
    options = parser(__doc__)
    options.add_argument("--adapters", nargs="*", default=["zero-shot", "mater", "mater-text", "defo"])
    options.add_argument("--draws", type=int, default=20, help="for each point of the teaching curves")
    arguments = options.parse_args()
    encoder, sets = load_sets(arguments.data, arguments.sets)
    strangers = teaching.unrelated_photos(encoder, arguments.data)
    broad = [teaching.cats_and_dogs(encoder, s) for s in sets if s.name == "pets"]
    checks = confidence(encoder, sets, ["auto", *arguments.adapters])
    checks += first_photos([*sets, *broad], strangers, arguments.draws)
    checks += uneven_and_wrong(sets, strangers, arguments.draws)
    checks += camera_trap(arguments.data) if (arguments.data / "cameras" / "trap").is_dir() else []
    print_targets([*checks, *many_examples(sets)])


if __name__ == "__main__":
    main()
