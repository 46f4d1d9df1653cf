"""The papers' own small experiments, on the default model."""

from dataclasses import replace

import numpy as np

from benchmarks.adapting import defo_model
from benchmarks.datasets import SEEDS, load_sets, parser
from benchmarks.printing import print_table
from fewclip.adapters.heads.mater import REDUCTIONS
from fewclip.adapters.model import Model
from fewclip.adapters.sphere import normalise

UNLABELLED, UNLABELLED_SEEDS = (1, 2, 3, 5, 10, 20, 50), 10


def show(title, sets, measures):
    rows = [[name, *(measure(s) for s in sets)] for name, measure in measures.items()]
    print_table([title, "Mean", *(s.name for s in sets)], [[r[0], np.mean(r[1:]), *r[1:]] for r in rows])


def accuracy(labelled, model):
    return labelled.accuracy(model.head.scores(labelled.test))


def averaging(sets):
    show(
        "Zero-shot, prompts joined by",
        sets,
        {
            "Euclidean mean": lambda s: s.accuracy(s.test @ normalise(s.prompts.mean(axis=1)).T),
            "Fréchet mean": lambda s: s.accuracy(s.test @ s.text.T),
        },
    )


def with_unlabelled(adapter, shots, count):
    """`count` of the training images that were not drawn, or all of them."""

    def one(s, seed):
        rest = np.delete(s.train, s.draw(shots, seed) if shots else [], axis=0)
        task = replace(s.task(shots, seed), unlabelled=np.random.default_rng(seed).permutation(rest)[:count])
        return accuracy(s, Model(task, adapter))

    return lambda s: np.mean([one(s, seed) for seed in range(SEEDS if shots else UNLABELLED_SEEDS)])


def unlabelled(sets):
    show(
        "mater-text, unlabelled images",
        sets,
        {n: with_unlabelled("mater-text", 0, n) for n in (0, *UNLABELLED)},
    )
    cases = {f"{k} shots, {what}": (k, n) for k in (1, 4) for what, n in (("none", 0), ("the rest", None))}
    show(
        "auto, unlabelled images",
        sets,
        {name: with_unlabelled("auto", *case) for name, case in cases.items()},
    )


def mater_options(sets):
    def mater(**options):
        return lambda s: np.mean([accuracy(s, Model(s.task(16, i), "mater", options)) for i in range(SEEDS)])

    measures = {reduction: mater(reduction=reduction) for reduction in REDUCTIONS}
    show("MATeR, 16 shots", sets, measures | {f"alpha={a}": mater(alpha=a) for a in (0.5, 1, 4, 16)})


def defo_sizes(encoder, labelled):
    task, rows = labelled.task(16, 0), []
    cases = [{"queries": task.classes + extra} for extra in (0, 6, 86)] + [{"length": m} for m in (1, 16)]
    for options in [{}, *cases, {"form": "free"}, {"steps": 0}]:
        name = " ".join(f"{key}={value}" for key, value in options.items()) or "defaults"
        rows.append([name, accuracy(labelled, defo_model(encoder, labelled, task, 0, **options))])
    print_table([f"DeFo, {labelled.name}, 16 shots, one draw", "Accuracy"], rows)


def main():
    arguments = parser(__doc__).parse_args()
    encoder, sets = load_sets(arguments.data, arguments.sets)
    averaging(sets)
    unlabelled(sets)
    mater_options(sets)
    defo_sizes(encoder, sets[0])


if __name__ == "__main__":
    main()
