"""MATeR's and DeFo's experiments on their own CLIP weights and on SigLIP, beside the published figures."""

from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure as Plot

from benchmarks import papers_defo as defo
from benchmarks import papers_mater as mater
from benchmarks import papers_targets as targets
from benchmarks.datasets import BUILD, SHOTS, TOWERS, load_sets, parser
from benchmarks.papers_calip import calip_terms, unit_tokens
from benchmarks.papers_figures import ENCODERS, Figure
from benchmarks.printing import print_table
from fewclip.runtime.datasets.folders import labelled_images

#: Each curve's adapter and options. The dashed ones are the rivals as MATeR's paper sets them.
CURVES = {
    "zero-shot": ("zero-shot", {}, ":"),
    "MATeR": ("mater", mater.PAPER, "-"),
    "MATeR, label-only": ("mater-text", {"text_scale": 1}, "-"),
    "Tip-Adapter, alpha=0.5 beta=1": ("tip-adapter", {"alpha": 0.5, "beta": 1}, "--"),
    "Logistic regression, C=1": ("linear-probe", {"c": 1}, "--"),
    "mater": ("mater", {}, "-"),
    "tip-adapter": ("tip-adapter", {}, "-"),
    "tip-x": ("tip-x", {}, "-"),
    "linear-probe": ("linear-probe", {}, "-"),
}
GROWN = "defo (one draw)"
CALIP_WEIGHTS = np.linspace(0, 2, 21), np.linspace(0, 0.1, 11)  # the ranges that its authors search


def plot(results, path):
    figure = Plot((4.2 * len(results), 5.2), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for panel, (title, curves) in zip(panels, results.items(), strict=True):
        for name, curve in curves.items():
            style = CURVES[name][2] if name in CURVES else "-"
            panel.plot(list(curve), [x.mean for x in curve.values()], style, marker="o", ms=3.5, label=name)
        panel.set(title=title, xscale="log", xlabel="photos a class")
        panel.set_xticks(SHOTS, map(str, SHOTS))
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("mean accuracy of the sets, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=80)


def curves(loaded, everything, path):
    results = {}
    for title, (encoder, sets) in loaded.items():
        results[title] = ours = {
            name: {shots: mater.adapted(sets, adapter, shots, **options) for shots in SHOTS}
            for name, (adapter, options, _) in CURVES.items()
        }
        trained_at = SHOTS if everything else (defo.SHOTS,)
        ours[GROWN] = {shots: defo.taught(encoder, sets, "defo", defo.GROW, shots) for shots in trained_at}
        rows = [[name, *(curve.get(shots, "") for shots in SHOTS)] for name, curve in ours.items()]
        for rival in (name for name, (_, _, style) in CURVES.items() if style != "-"):
            rows.append(
                [f"MATeR's gain over {rival}", *((ours["MATeR"][k] - ours[rival][k]).signed() for k in SHOTS)]
            )
        print_table([f"{title}, by shots", *SHOTS], rows)
    plot(results, path)
    print(f"saved {path}\n")


def calip_row(title, encoder, sets, data):
    """Its two weights are the best single pair on the test photos, which favours it."""
    sets, terms = mater.with_clips_prompts(encoder, sets), {}
    for s in sets:
        tokens = unit_tokens(
            TOWERS[ENCODERS[title].removesuffix("-int8")], labelled_images(data / s.name / "test")[0]
        )
        terms[s.name] = calip_terms(tokens, s.text)
    figures = {
        pair: Figure.of(sets, lambda s, _, pair=pair: np.tensordot([1, *pair], terms[s.name], 1))
        for pair in product(*CALIP_WEIGHTS)
    }
    plain, best = figures[0, 0], max(figures, key=lambda pair: figures[pair].mean)
    return [
        [f"{title}, zero-shot, int8", *mater.zero_shot(sets).by_set()],
        [f"{title}, zero-shot, open_clip's fp32", *plain.by_set()],
        [
            f"{title}, CALIP's gain at {best[0]:g} and {best[1]:g}",
            *(x.signed() for x in (figures[best] - plain).by_set()),
        ],
    ]


def calip(loaded, data):
    """Not on SigLIP, whose pooling head gives no patch a place in the joint space."""
    if clips := {title: pair for title, pair in loaded.items() if title != "SigLIP"}:
        names = [s.name for s in mater.with_clips_prompts(*next(iter(clips.values())))]
        print_table(
            ["", *names], [row for title, pair in clips.items() for row in calip_row(title, *pair, data)]
        )


def main():
    parts = {
        "table-3": lambda: mater.table_3(loaded),
        "calip": lambda: calip(loaded, arguments.data),
        "table-1": lambda: mater.table_1(loaded),
        "label-only": lambda: mater.label_only(loaded),
        "unlabelled": lambda: mater.fewer_than_one_shot(loaded),
        "averaging": lambda: mater.averaging(loaded),
        "options": lambda: mater.options(loaded),
        "curves": lambda: curves(loaded, arguments.everything, arguments.plot),
        "table-4": lambda: defo.table_4(loaded, arguments.everything),
        "paper-recipe": lambda: defo.paper_recipe(loaded, arguments.epochs),
        "words": lambda: defo.nearest_words(loaded, arguments.epochs),
        "sizes": lambda: defo.sizes(loaded, arguments.everything),
        "late-class": lambda: targets.declared_late(loaded),
        "mater-targets": lambda: targets.mater_defaults(loaded),
        "defo-targets": lambda: targets.defo_default(loaded, arguments.everything),
        "speed": lambda: targets.speed(loaded),
    }
    options = parser(__doc__)
    options.add_argument("--encoders", nargs="+", choices=ENCODERS, default=ENCODERS)
    options.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options.add_argument("--epochs", type=int, help="for DeFo's paper recipe; the paper has 50")
    options.add_argument("--everything", action="store_true", help="also the trainings that take hours")
    options.add_argument("--plot", type=Path, default=BUILD / "papers.png")
    arguments = options.parse_args()
    loaded = {
        title: load_sets(arguments.data, arguments.sets, ENCODERS[title]) for title in arguments.encoders
    }
    print("Accuracy in %, ± half of the 95% interval\n")
    for part in arguments.parts:
        parts[part]()


if __name__ == "__main__":
    main()
