"""The experiments of DeFo's paper. `loaded` maps an encoder's title to the encoder and its sets.

Training through the text tower is slow, so each of these is one draw. SigLIP's tower reads 64 tokens however
short the prompt, and costs twenty times as much as CLIP's.
"""

from collections import Counter

import numpy as np

from benchmarks import papers_figures as published
from benchmarks.adapting import head_of, trained
from benchmarks.datasets import cached
from benchmarks.papers_figures import Figure
from benchmarks.papers_mater import adapted, with_clips_prompts, zero_shot
from benchmarks.printing import print_table
from fewclip.adapters.heads.registry import ADAPTERS
from fewclip.runtime.encoder.preprocess import random_view
from fewclip.runtime.images.image import open_image

SHOTS, GROW, QUICK = 16, {"recipe": "grow"}, {"recipe": "quick"}
#: The paper trains for 50. These come to about 40 and 20 steps, and take 10 minutes on one core.
EPOCHS = {"eurosat": 8, "pets": 1}
PAPER_SIZES = {"defo": {"queries": 128, "length": 16}, "coop": {}, "target-optimization": {}}
_MOST_VIEWS = 4


def taught(encoder, sets, adapter, options=None, shots=SHOTS, draws=1):
    """The figure for any adapter."""

    def scores(s, seed):
        task = s.task(shots, seed)
        learned = ADAPTERS[adapter].trainer and trained(encoder, s, task, adapter, seed, options)
        return head_of(task, adapter, options, learned).scores(s.test)

    return Figure.of(sets, scores, draws)


def table_4(loaded, everything):
    """The quick recipes. The slowest cells are filled only for `everything`."""
    rows, grown = [], {title: taught(*pair, "defo", GROW) for title, pair in loaded.items()}
    for adapter, theirs in published.DEFO_TABLE_4.items():
        affordable = ("RN50", "B/32") if adapter == "defo" else ("RN50",)
        ours = [
            taught(*pair, adapter, QUICK if ADAPTERS[adapter].trainer else None)
            if everything or title in affordable or not ADAPTERS[adapter].trainer
            else ""
            for title, pair in loaded.items()
        ]
        rows.append([adapter, *theirs, *ours])
    rows.append(["defo, recipe=grow", "", "", *grown.values()])
    print_table([f"{SHOTS} shots, one draw", "The paper: RN50", "The paper: B/32", *loaded], rows)


def views_of(encoder, labelled, count):
    """(examples, count, d): random crops and flips of the first draw."""
    paths, rng = [labelled.train_paths[i] for i in labelled.draw(SHOTS, 0)], np.random.default_rng(0)
    images = (random_view(open_image(path), rng) for path in paths for _ in range(count))
    key = ("views", labelled.task(SHOTS, 0).vectors.tobytes(), count)
    return cached(key, lambda: encoder.encode_image(images)).reshape(len(paths), count, -1)


def by_the_paper(encoder, labelled, adapter, epochs):
    options = {"recipe": "paper", "steps": epochs, **PAPER_SIZES[adapter]}
    views = views_of(encoder, labelled, min(epochs, _MOST_VIEWS))
    return trained(encoder, labelled, labelled.task(SHOTS, 0), adapter, 0, options, views)


def paper_recipe(loaded, epochs=None):
    if "RN50" not in loaded:
        return
    (encoder, sets), columns = loaded["RN50"], {}
    for s in (s for s in with_clips_prompts(encoder, sets) if s.name in EPOCHS):
        count = epochs or EPOCHS[s.name]
        column = [zero_shot([s]), *(adapted([s], a, SHOTS, 1) for a in ("linear-probe", "clip-adapter"))]
        for adapter in PAPER_SIZES:
            head = head_of(s.task(SHOTS, 0), adapter, None, by_the_paper(encoder, s, adapter, count))
            column.append(Figure.of([s], lambda s, _, head=head: head.scores(s.test)))
        columns[f"{s.name}, {count} of 50 epochs"] = column
    names = ["zero-shot", "linear-probe", "clip-adapter", *PAPER_SIZES]
    print_table([f"RN50, {SHOTS} shots, recipe=paper", *columns], zip(names, *columns.values(), strict=True))


def nearest_words(loaded, epochs=None):
    """Section 4.3: the words that the paper's rule gives, and how many queries pass our test of meaning."""
    rows = []
    for title, (encoder, sets) in loaded.items():
        for s in (s for s in sets if s.name in EPOCHS):
            runs = {"grow": trained(encoder, s, s.task(SHOTS, 0), "defo", 0, GROW)}
            if title == "RN50":
                runs["paper"] = by_the_paper(encoder, s, "defo", epochs or EPOCHS[s.name])
            for recipe, queries in runs.items():
                nearest = encoder.towers.text.nearest_words(np.concatenate(list(queries.prompts)))
                commonest = ", ".join(
                    f"{w} {n / len(nearest):.0%}" for w, n in Counter(nearest).most_common(4)
                )
                shown = f"{sum(map(bool, queries.words))} of {len(queries.words)}"
                rows.append([f"{title}, {s.name}, {recipe}", commonest, shown])
    print_table(["DeFo's queries", "The commonest nearest words", "Queries shown with words"], rows)


def sizes(loaded, everything):
    """The paper's Table 5, with the quick recipe on the first set."""
    chosen = {title: (e, sets[:1]) for title, (e, sets) in loaded.items() if everything or title == "RN50"}
    cases = [{}, {"queries": 10}, {"queries": 16}, {"queries": 96}, {"length": 1}, {"length": 16}]
    rows = [
        [
            " ".join(f"{key}={value}" for key, value in options.items()) or "defaults",
            *(taught(*pair, "defo", QUICK | options) for pair in chosen.values()),
        ]
        for options in [*cases, {"form": "free"}, {"steps": 0}]
    ]
    print_table([f"DeFo on the first set, {SHOTS} shots", *chosen], rows)
