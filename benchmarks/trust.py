"""How far confidence, "unknown" and the leave-one-out estimate can be trusted, set by set."""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.adapting import fitted, with_classes
from benchmarks.datasets import SEEDS, image_vectors, load_sets, parser
from benchmarks.printing import print_table, print_targets
from fewclip.adapters.model import Model
from fewclip.runtime.analysis.evaluation import reliability

REJECT, HALVES = 0.05, 10


def calibration_error(model, labelled):
    probabilities = model.probabilities(model.head.scores(labelled.test))
    return reliability(probabilities.max(axis=1), probabilities.argmax(axis=1) == labelled.test_targets)[1]


def auroc(labelled, shots):
    """With half of the classes left out as strangers. A set of under four classes has no such half."""
    if (classes := len(labelled.labels)) < 4:
        return np.nan
    values = []
    for seed in range(HALVES):
        kept = np.sort(np.random.default_rng(seed).permutation(classes)[: classes // 2])
        novelty = Model(with_classes(labelled.task(shots, seed), kept)).novelty.score(labelled.test)
        values.append(roc_auc_score(~np.isin(labelled.test_targets, kept), novelty))
    return np.mean(values)


def turned_away(model, vectors):
    return 100 * np.mean(model.novelty.score(vectors) > model.threshold(REJECT))


def estimate_gap(model, labelled):
    task = model.task
    estimate = np.mean(model.head.held_out(task.testable).argmax(axis=1) == task.targets[task.testable])
    return abs(100 * estimate - labelled.accuracy(model.head.scores(labelled.test)))


def main():
    options = parser(__doc__)
    options.add_argument("--defo-seeds", type=int, default=1, help="0 leaves DeFo out")
    arguments = options.parse_args()
    encoder, sets = load_sets(arguments.data, arguments.sets)
    rows, checks = [], []

    def row(title, values, digits):
        rows.append(
            [title, *("" if np.isnan(x) else f"{x:.{digits}f}" for x in (np.nanmean(values), *values))]
        )
        return np.nanmean(values)

    def over_draws(measure, shots, adapter="auto", seeds=SEEDS):
        return [
            np.mean([measure(fitted(encoder, s, adapter, shots, i), s) for i in range(seeds)]) for s in sets
        ]

    for adapter in ("auto", "zero-shot", "mater", "mater-text", *["defo"] * bool(arguments.defo_seeds)):
        seeds = arguments.defo_seeds if adapter == "defo" else SEEDS
        errors = [
            row(
                f"Calibration error, {adapter}, {k} shots",
                over_draws(calibration_error, k, adapter, seeds),
                3,
            )
            for k in ((4, 8, 16) if adapter == "auto" else (4, 16))
        ]
        checks.append((f"Calibration error from 4 shots, {adapter}", max(errors), "at most", 0.06))
    areas = [row(f"Novelty AUROC, {k} shots", [auroc(s, k) for s in sets], 3) for k in (0, 4, 16)]
    members = [
        row(f"Members turned away, %, {k} shots", over_draws(lambda m, s: turned_away(m, s.test), k), 1)
        for k in (0, 1, 4, 16)
    ]
    if (arguments.data / "photos").is_dir():
        photos = image_vectors(encoder, sorted((arguments.data / "photos").iterdir()))
        for k in (0, 16):
            row(
                f"Unrelated photos turned away, %, {k} shots",
                over_draws(lambda m, s: turned_away(m, photos), k),
                1,
            )
    gap = row("Leave-one-out against test accuracy, points, 16 shots", over_draws(estimate_gap, 16), 1)
    print(
        f"Means over {SEEDS} draws (DeFo: {arguments.defo_seeds}; AUROC: {HALVES} halves), reject={REJECT}\n"
    )
    print_table(["Measure", "Mean", *(s.name for s in sets)], rows)
    print_targets(
        [
            *checks,
            ("Novelty AUROC, 16 shots", areas[-1], "at least", 0.9),
            ("Members turned away, %, 16 shots", members[-1], "at least", 2),
            ("Members turned away, %, 16 shots", members[-1], "at most", 9),
            ("Leave-one-out against test accuracy, points", gap, "at most", 4),
        ]
    )


if __name__ == "__main__":
    main()
