"""Choose each constant of `auto` and MATeR on all sets but one, and score it on the set that was left out.

A constant is sound if the choices agree with the value in the code, or score no better than it.
"""

from unittest.mock import patch

import numpy as np

from benchmarks.datasets import SEEDS, load_sets, parser
from benchmarks.papers_mater import adapted
from benchmarks.printing import print_table
from benchmarks.trust import auroc, calibration_error
from fewclip.adapters.gaussian_process import kernel, metric
from fewclip.adapters.heads import auto, mater
from fewclip.adapters.model import Model
from fewclip.adapters.trust import novelty

FACTORS = (0.5, 0.75, 1.5)


def accuracy(labelled):
    tasks = (labelled.task(shots, seed) for shots in (1, 4, 16) for seed in range(SEEDS))
    return np.mean([labelled.accuracy(Model(task).scores(labelled.test_features)) for task in tasks])


def mater_accuracy(labelled):
    return np.mean([adapted([labelled], "mater", shots).mean for shots in (1, 4, 16)])


def label_only_accuracy(labelled):
    return adapted([labelled], "mater-text", 1).mean


def area(labelled):
    return 100 * np.mean([auroc(labelled, shots) for shots in (4, 16)])


def calibration(labelled):
    """The error is negated, so that more is better here too."""
    tasks = (labelled.task(shots, seed) for shots in (4, 16) for seed in range(SEEDS))
    return -100 * np.mean([calibration_error(Model(task), labelled) for task in tasks])


# What each is judged by, its module, its name and, if not multiples of its value, the values to try.
CONSTANTS = [
    (accuracy, metric, "SHARE_IF_NAMES_WRONG", (0.8, 0.97)),
    *((accuracy, metric, name, None) for name in ("SHARE_IF_NAMES_RIGHT", "SHARE_GROWTH", "EVIDENCE")),
    (accuracy, metric, "EVEN_VARIANCE", None),
    (accuracy, kernel, "DECAY", None),
    (accuracy, kernel, "NOISE", None),
    *((accuracy, auto, name, None) for name in ("NAMES", "CENTRING", "BALANCING", "GROWTH")),
    *((accuracy, auto, name, None) for name in ("PHOTOS_IF_NAMES_RIGHT", "PHOTOS_IF_NAMES_WRONG")),
    *((area, novelty, name, None) for name in ("VOTE_WITH_POOLED", "NAMES", "SHARED")),
    *((calibration, auto, name, None) for name in ("SHARPNESS", "SHARPNESS_FADE")),
    *((mater_accuracy, mater, name, None) for name in ("POWER", "NAMES_SPREAD", "NAMES_POWER")),
    (label_only_accuracy, mater, "UNTESTED_SKILL", None),
]


def left_out(table):
    """For (values, sets) scores: the row that the other sets choose for each set, and the mean it scores."""
    table = table[:, ~np.isnan(table[0])]
    chosen = (table.sum(axis=1, keepdims=True) - table).argmax(axis=0)
    return chosen, table[chosen, np.arange(len(chosen))].mean()


def main():
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", help="only the constants of these names")
    arguments = options.parse_args()
    _, sets = load_sets(arguments.data, arguments.sets)
    as_shipped, rows = {}, []
    for measure, module, name, values in CONSTANTS:
        if arguments.only and name not in arguments.only:
            continue
        if measure not in as_shipped:
            as_shipped[measure] = [measure(labelled) for labelled in sets]
        shipped, table = getattr(module, name), [as_shipped[measure]]
        others = values or [shipped * factor for factor in FACTORS]
        for value in others:
            with patch.object(module, name, value):
                table.append([measure(labelled) for labelled in sets])
        chosen, score = left_out(np.array(table))
        choices = ", ".join(f"{[shipped, *others][row]:.3g}" for row in chosen)
        figures = (f"{x:.2f}" for x in (np.nanmean(table[0]), score))
        rows.append([f"{module.__name__.rpartition('.')[2]}.{name}", f"{shipped:g}", choices, *figures])
    print_table(["Constant", "In the code", "Chosen without each set", "Score", "Score when left out"], rows)


if __name__ == "__main__":
    main()
