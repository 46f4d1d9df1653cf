"""What the papers' methods must do to be of use. `loaded` maps an encoder's title to the encoder and sets."""

import time
from dataclasses import replace

import numpy as np

from benchmarks.adapting import head_of, trained
from benchmarks.datasets import SEEDS
from benchmarks.papers_defo import GROW, SHOTS, taught
from benchmarks.papers_mater import adapted, zero_shot
from benchmarks.printing import cpu_description, print_table, print_targets
from fewclip.adapters.sphere import normalise
from fewclip.runtime import Classifier

PROBES = 100, 300, 1000, 3000, 10_000  # values of C, of which the best on the test photos is the rival
LARGE = 20_000


def accuracy(loaded, everything):
    targets, rows = [], []
    for title, (encoder, sets) in loaded.items():
        chosen, draws = adapted(sets, "mater", SHOTS, alpha="auto"), SEEDS if everything else 1
        grown = taught(encoder, sets, "defo", GROW, draws=draws)
        probes = {c: adapted(sets, "linear-probe", SHOTS, draws, c=c) for c in PROBES}
        best = max(probes, key=lambda c: probes[c].mean)
        gains = {
            "MATeR over zero-shot": adapted(sets, "mater", SHOTS) - zero_shot(sets),
            "alpha=auto over zero-shot": chosen - zero_shot(sets),
            "grow over linear-probe": grown - adapted(sets, "linear-probe", SHOTS, draws),
            f"grow over the best probe, C={best}": grown - probes[best],
        }
        rows += [
            [f"{title}, {name}", gain.signed(), *(f"{x.mean:+.1f}" for x in gain.by_set())]
            for name, gain in gains.items()
        ]
        if title == "SigLIP":
            targets.append((f"{title}: MATeR with alpha=auto, %", chosen.mean, "at least", 88))
        worst = min(gain.mean for gain in gains["alpha=auto over zero-shot"].by_set())
        targets.append((f"{title}: its gain over zero-shot on the worst set", worst, "at least", -2))
        targets.append((f"{title}: grow's gain over the probe", (grown - probes[best]).mean, "at least", 0))
    print_table([f"Gain at {SHOTS} shots", "Mean", *(s.name for s in sets)], rows)
    print_targets(targets)


def declared_late(loaded):
    """DeFo is trained on all of a set's classes but the last, which then comes by its name alone."""
    if "RN50" not in loaded:
        return
    (encoder, sets), rows = loaded["RN50"], []
    for s in sets:
        whole, last = s.task(SHOTS, 0), len(s.labels) - 1
        kept = whole.targets < last
        task = whole.subset(kept).narrowed()
        earlier = replace(task, text=task.text[:last])
        queries = trained(encoder, replace(s, labels=s.labels[:last]), earlier, "defo", 0, GROW)
        before = head_of(earlier, "defo", None, queries).scores(s.test)
        after = head_of(task, "defo", None, queries.following(np.arange(last))).scores(s.test)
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
    for options in ({}, {"alpha": "auto"}, {"reduction": "inverse-min"}):
        classifier = Classifier(encoder, adapter="mater", options=options)
        fit = _seconds(classifier.fit_embeddings, vectors, labels[s.train_targets[drawn]].tolist())
        rows.append([options or "the defaults", fit, _seconds(classifier.evaluate)])
    print_table([f"MATeR, {LARGE:,} examples, {title}", "Fit, s", "Leave-one-out, s"], rows)
    print_targets(targets)
