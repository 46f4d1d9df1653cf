"""What the examples choose: `--depth auto`, `compare`'s pick, and `suggest` against random labels."""

from dataclasses import replace

import numpy as np

from benchmarks.datasets import BUILD, SEEDS, cached, encoder_folder, load_sets, parser
from benchmarks.printing import cpu_description, print_table, print_targets
from fewclip.adapters.estimates import estimate, first_as_good
from fewclip.adapters.model import Model
from fewclip.adapters.trust.suggestions import suggest
from fewclip.runtime import Classifier
from fewclip.runtime.classifier.features import cut_rows
from fewclip.runtime.tools.compare import milliseconds_for

SHOTS, ROUNDS = 16, 2
PICKED, RANDOM, RAREST = 25, 40, 0.1
OTHERS = ("b32-int8", "dinov2-int8", "resnet18-int8")


def cut(labelled, kept):
    """The set as a tower that stops at the group after `kept` others sees it."""
    dim, widths = labelled.text.shape[1], labelled.widths
    none = np.zeros((len(labelled.labels), widths[kept]), np.float32)
    train, test = (cut_rows(x, dim, widths, kept) for x in (labelled.train_features, labelled.test_features))
    return replace(
        labelled,
        text=none,
        background=none[:0],
        train_features=train,
        test_features=test,
        widths=widths[:kept],
    )


def trial(labelled, seed):
    """What the examples say of a draw, and its accuracy on the test photos."""
    model = Model(labelled.task(SHOTS, seed))
    return estimate(model), labelled.accuracy(model.scores(labelled.test_features))


def times(encoders):
    """Milliseconds from a 640 x 480 frame to its answer, for each encoder and depth, taking turns."""
    rng, fitted = np.random.default_rng(0), {}
    frame = rng.integers(0, 256, (480, 640, 3), np.uint8)
    for name, encoder in encoders.items():
        rows = rng.normal(size=(10 * SHOTS, encoder.towers.width))
        for depth in encoder.depths:
            classifier = Classifier(encoder, templates=["{}"], depth=depth)
            fitted[name, depth] = classifier.fit_embeddings(rows, list("ab") * 5 * SHOTS).fitted
    rounds = [[milliseconds_for(each, frame) for each in fitted.values()] for _ in range(ROUNDS)]
    return np.min(rounds, axis=0)


def report_depths(encoders, sets, milliseconds):
    names = [(name, depth) for name, encoder in encoders.items() for depth in encoder.depths]
    default, by_speed = len(next(iter(encoders.values())).depths), np.argsort(milliseconds)
    print_table(
        ["Encoder", "Depth", "ms"], [[*name, ms] for name, ms in zip(names, milliseconds, strict=True)]
    )
    rows = []
    for versions in zip(*sets.values(), strict=True):
        choices = [c for each in versions for c in (*(cut(each, k) for k in range(len(each.widths))), each)]
        draws = []
        for seed in range(SEEDS):
            estimates, accuracies = zip(*(trial(choice, seed) for choice in choices), strict=True)
            depth = first_as_good(estimates[:default])
            pick = by_speed[first_as_good([estimates[i] for i in by_speed])]
            speeds = milliseconds[default - 1] / milliseconds[[depth, pick]]
            draws.append(
                [
                    *np.array(accuracies)[[default - 1, depth]],
                    speeds[0],
                    max(accuracies),
                    accuracies[pick],
                    speeds[1],
                ]
            )
        rows.append([versions[0].name, *np.mean(draws, axis=0)])
    figures = np.array([row[1:] for row in rows])
    whole, auto, _, best, picked, _ = means = figures.mean(axis=0)
    header = [
        "Set",
        "Whole tower",
        "`--depth auto`",
        "Times as quick",
        "Best choice",
        "`compare`'s pick",
        "Times as quick",
    ]
    print_table(header, [*rows, ["Mean", *means]])
    print_targets(
        [
            ("Points that --depth auto loses", whole - auto, "at most", 0.7),
            ("Sets on which it is 1.5 times as quick", (figures[:, 2] >= 1.5).sum(), "at least", 4),
            ("Points from compare's pick to the best", best - picked, "at most", 2),
            ("Its greatest speed on a set", figures[:, 5].max(), "at least", 7),
        ]
    )


def uneven_pool(labelled, seed):
    """The larger half of a set, thinned so that class sizes fall evenly to `RAREST`, and the other half."""
    halves = (
        (labelled.train_features, labelled.train_targets),
        (labelled.test_features, labelled.test_targets),
    )
    (test, truths), (rows, targets) = sorted(halves, key=lambda half: len(half[1]))
    rng, classes = np.random.default_rng(seed), len(labelled.labels)
    sizes = np.ceil(np.bincount(targets) * rng.permutation(RAREST ** np.linspace(0, 1, classes))).astype(int)
    pool = np.concatenate([rng.permutation(np.flatnonzero(targets == c))[: sizes[c]] for c in range(classes)])
    return rows[pool], targets[pool], replace(labelled, test_features=test, test_targets=truths)


def accuracy_from(labelled, rows, targets, named):
    """Where the classes are not `named` beforehand, one that no label has shown cannot be answered."""
    seen = np.arange(len(labelled.labels)) if named else np.unique(targets)
    task = replace(labelled.task_of(rows, np.searchsorted(seen, targets)), text=labelled.text[seen])
    answers = seen[Model(task).scores(labelled.test_features).argmax(axis=1)]
    return 100 * np.mean(answers == labelled.test_targets)


def report_suggestions(sets):
    table = []
    for whole in sets:
        draws = []
        for seed in range(SEEDS):
            (rows, targets, labelled), rng = uneven_pool(whole, seed), np.random.default_rng(seed)
            picks = [suggest(rows, rows[:0], [whole.text.shape[1], *whole.widths], PICKED)]
            chance = [[rng.permutation(len(rows))[:count] for _ in range(3)] for count in (PICKED, RANDOM)]
            draws.append(
                [
                    np.mean([accuracy_from(labelled, rows[each], targets[each], named) for each in way])
                    for named in (False, True)
                    for way in (*chance, picks)
                ]
            )
        table.append([whole.name, *np.mean(draws, axis=0)])
    means, ways = (
        np.mean([row[1:] for row in table], axis=0),
        (f"{PICKED} random", f"{RANDOM} random", f"{PICKED} picked"),
    )
    print_table(["Set", *ways, *(f"Names known, {way}" for way in ways)], [*table, ["Mean", *means]])
    print_targets(
        [
            (f"Points by which {PICKED} picked beat {RANDOM} random", means[2] - means[1], "at least", 0),
            ("The same with the names known", means[5] - means[4], "at least", 0),
        ]
    )


def main():
    options = parser(__doc__)
    options.add_argument("--others", nargs="*", default=[name for name in OTHERS if (BUILD / name).exists()])
    options.add_argument("--keep-times", action="store_true", help="reuse the times of the last such run")
    arguments = options.parse_args()
    encoders, sets = {}, {}
    for kind in ("int8", *arguments.others):
        name = encoder_folder(kind).name
        encoders[name], sets[name] = load_sets(arguments.data, arguments.sets, kind)
    key = ("times", cpu_description(), [encoder.towers.manifest.model for encoder in encoders.values()])
    milliseconds = cached(key, lambda: times(encoders)) if arguments.keep_times else times(encoders)
    print(f"{cpu_description()}; {SHOTS} photos a class, {SEEDS} draws\n")
    report_depths(encoders, sets, milliseconds)
    report_suggestions(next(iter(sets.values())))


if __name__ == "__main__":
    main()
