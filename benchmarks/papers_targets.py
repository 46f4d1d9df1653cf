"""What the papers' methods must do to be of use. `loaded` maps an encoder's title to the encoder and sets."""

import time
from dataclasses import replace

import numpy as np

from benchmarks.adapting import head_of, trained
from benchmarks.datasets import SEEDS
from benchmarks.datasets import SHOTS as ALL_SHOTS
from benchmarks.papers_defo import GROW, SHOTS, taught
from benchmarks.papers_mater import adapted, zero_shot
from benchmarks.printing import cpu_description, print_table, print_targets
from fewclip.adapters.model import Model
from fewclip.adapters.sphere import normalise
from fewclip.runtime import Classifier

PROBES = 100, 300, 1000, 3000, 10_000  # values of C, of which the best on the test photos is the rival
LARGE = 20_000


def mater_defaults(loaded):
    targets, rows = [], []
    for title, (_, sets) in loaded.items():
        names = zero_shot(sets)
        ours = {shots: adapted(sets, "mater", shots) for shots in ALL_SHOTS}
        gains = {f"mater at {shots}": figure - names for shots, figure in ours.items()}
        worst = min(x.mean for gain in gains.values() for x in gain.by_set())
        gains["mater-text"] = adapted(sets, "mater-text", 1) - names
        rows += [[f"{title}, {name}", *_by_set(gain)] for name, gain in gains.items()]
        for shots, least in {1: 77, 4: 87, 16: 92}.items() if title == "SigLIP" else ():
            targets.append((f"{title}: mater at {shots}, %", ours[shots].mean, "at least", least))
        targets.append((f"{title}: its gain on the worst set", worst, "at least", -2))
        targets.append((f"{title}: mater-text's gain", gains["mater-text"].mean, "at least", 0))
    print_table(["Gain over zero-shot", "Mean", *(s.name for s in sets)], rows)
    print_targets(targets)


def defo_default(loaded, everything):
    targets, rows, draws = [], [], SEEDS if everything else 1
    for title, (encoder, sets) in loaded.items():
        grown = taught(encoder, sets, "defo", GROW, draws=draws)
        probes = {c: adapted(sets, "linear-probe", SHOTS, draws, c=c) for c in PROBES}
        best, gain = max(probes, key=lambda c: probes[c].mean), grown - probes[1000]
        rows += [[title, *_by_set(gain)], [f"{title}, at the best C, {best}", *_by_set(grown - probes[best])]]
        targets.append((f"{title}: defo's gain over the probe", gain.mean, "at least", 1.5))
    print_table([f"defo over linear-probe at {SHOTS} shots", "Mean", *(s.name for s in sets)], rows)
    print_targets(targets)


def _by_set(gain):
    return [gain.signed(), *(f"{x.mean:+.1f}" for x in gain.by_set())]


def declared_late(loaded):
    """DeFo is trained on all of a set's classes but the last, which then comes by its name alone."""
    if "RN50" not in loaded:
        return
    (encoder, sets), rows = loaded["RN50"], []
    for s in sets:
        whole, last = s.task(SHOTS, 0), len(s.labels) - 1
        task = whole.subset(whole.targets < last)
        earlier = replace(task, text=task.text[:last])
        queries = trained(encoder, replace(s, labels=s.labels[:last]), earlier, "defo", 0, GROW)
        before = head_of(earlier, "defo", None, queries).scores(s.test)
        after = Model(task, "defo", None, queries.following(np.arange(last))).scores(s.test_features)
        late, plain = s.test_targets == last, s.test @ s.text.T
        cases = (plain, late), (after, late), (before, ~late), (after, ~late)
        rows.append([s.name, *(100 * np.mean((x.argmax(axis=1) == s.test_targets)[at]) for x, at in cases)])
    print_table(
        ["RN50, a late class", "Its recall, zero-shot", "With DeFo", "The rest, before", "After"], rows
    )


def _seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def speed(loaded):
    """Through the public API, on the first set's vectors. The large set adds noise to copies of them."""
    print(f"{cpu_description()}\n")
    targets, rng = [], np.random.default_rng(0)
    for title, (encoder, (s, *_)) in loaded.items():
        task, labels = s.task(SHOTS, 0), np.array(s.labels)
        fit = Classifier(encoder, adapter="defo", options=GROW).fit_embeddings
        seconds = _seconds(fit, task.vectors, labels[task.targets].tolist())
        targets.append((f"{title}: s for grow, {task.classes} classes of {SHOTS}", seconds, "at most", 60))
    drawn, first, second = rng.integers(len(s.train), size=(3, LARGE))
    noise = rng.normal(0, 0.3 / encoder.dim**0.5, (LARGE, encoder.dim))
    vectors = normalise(s.train[drawn] + (s.train[first] - s.train[second]) / 2 + noise)
    rows = []
    for options in ({}, {"alpha": 2}, {"alpha": 2, "reduction": "inverse-min"}):
        classifier = Classifier(encoder, adapter="mater", options=options)
        fit = _seconds(classifier.fit_embeddings, vectors, labels[s.train_targets[drawn]].tolist())
        rows.append([options or "the defaults", fit, _seconds(classifier.evaluate)])
    print_table([f"MATeR, {LARGE:,} examples, {title}", "Fit, s", "Leave-one-out, s"], rows)
    print_targets(targets)
