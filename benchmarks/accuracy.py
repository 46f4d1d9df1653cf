"""Accuracy against shots, for our adapters and the baselines, on the same vectors and draws."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.adapting import fitted
from benchmarks.baselines import BASELINES, logistic_regression
from benchmarks.datasets import BUILD, SEEDS, SHOTS, load_sets, parser
from benchmarks.printing import print_table, print_targets

TARGETS = {1: 85, 4: 93, 16: 96}


def grid(sets, scores, seeds=SEEDS, shots=SHOTS):
    """(sets, SHOTS): the mean accuracy of `scores(set, shots, seed)`, and NaN at the shots left out."""
    return np.array(
        [
            [
                np.mean([s.accuracy(scores(s, k, seed)) for seed in range(seeds)]) if k in shots else np.nan
                for k in SHOTS
            ]
            for s in sets
        ]
    )


def ours(encoder, sets, adapter, **how):
    return grid(sets, lambda s, k, seed: fitted(encoder, s, adapter, k, seed).scores(s.test_features), **how)


def baseline(sets, method, setting, **how):
    return grid(sets, lambda s, k, seed: method(s.task(k, seed), s.test, setting), **how)


def plot(results, names, path):
    figure = Figure((13, 3.1 * ((len(names) + 5) // 4)), layout="constrained")
    axes = figure.subplots((len(names) + 5) // 4, 4).ravel()
    for place, (title, panel) in enumerate(zip(["mean", *names], axes, strict=False)):
        for name, table in results.items():
            values, rival = (
                table[place - 1] if place else table.mean(axis=0),
                name.partition(" (")[0] in BASELINES,
            )
            style = {"linestyle": "--" if rival else "-", "linewidth": 2.6 if name == "auto" else 1.2}
            known = ~np.isnan(values)
            panel.plot(np.array(SHOTS)[known], values[known], marker=".", label=name, **style)
        panel.set(title=title, xscale="log", xlabel="photos a class", ylabel="accuracy, %")
        panel.set_xticks(SHOTS, map(str, SHOTS))
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    for panel in axes[len(names) + 1 :]:
        panel.axis("off")
    axes[-1].legend(*axes[0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.savefig(path, dpi=90)


def main():
    options = parser(__doc__)
    options.add_argument("--defo-seeds", type=int, default=1, help="0 leaves DeFo out")
    options.add_argument("--defo-shots", type=int, nargs="+", default=[1, 4, 16], choices=SHOTS)
    options.add_argument("--plot", type=Path, default=BUILD / "accuracy.png")
    arguments = options.parse_args()
    encoder, sets = load_sets(arguments.data, arguments.sets)
    results = {
        adapter: ours(encoder, sets, adapter) for adapter in ("auto", "zero-shot", "mater", "mater-text")
    }
    auto, checks = results["auto"], []
    if arguments.defo_seeds:
        how = {"seeds": arguments.defo_seeds, "shots": {16, *arguments.defo_shots}}
        results["defo"] = ours(encoder, sets, "defo", **how)
        behind = (baseline(sets, logistic_regression, 100, **how) - results["defo"])[:, -1]
        checks.append(
            ("DeFo behind logistic regression (C=100), 16 shots: mean", behind.mean(), "at most", 2)
        )
        checks.append(("The same on the worst set", behind.max(), "at most", 4))
    for name, (method, settings) in BASELINES.items():
        tables = {setting: baseline(sets, method, setting) for setting in settings}
        best = max(tables, key=lambda setting: tables[setting].mean())
        results[name if best is None else f"{name} ({str(best).strip('()')})"] = tables[best]
        checks.append(
            (
                f"auto behind {name}, at the worst shots",
                (tables[best] - auto).mean(axis=0).max(),
                "at most",
                0.3,
            )
        )
    checks.append(
        (
            "auto below zero-shot, at the worst set and shots",
            (results["zero-shot"] - auto).max(),
            "at most",
            1.5,
        )
    )
    checks += [
        (f"auto at {k} shots", auto[:, SHOTS.index(k)].mean(), "at least", x) for k, x in TARGETS.items()
    ]

    names = [s.name for s in sets]
    print(f"Accuracy in %, over {SEEDS} draws (DeFo: {arguments.defo_seeds})\n")
    print_table(
        ["Mean of the sets, by shots", *SHOTS], [[name, *t.mean(axis=0)] for name, t in results.items()]
    )
    for shots in (1, 16):
        print_table(
            [f"{shots} shots", *names], [[name, *t[:, SHOTS.index(shots)]] for name, t in results.items()]
        )
    print_targets(checks)
    plot(results, names, arguments.plot)
    print(f"saved {arguments.plot}")


if __name__ == "__main__":
    main()
