"""The experiments of MATeR's paper. `loaded` maps an encoder's title to the encoder and its sets."""

from dataclasses import replace
from itertools import product

import numpy as np

from benchmarks import papers_figures as published
from benchmarks import papers_gap as gap
from benchmarks.adapting import head_of, text_vectors
from benchmarks.datasets import SEEDS
from benchmarks.papers_figures import Figure
from benchmarks.printing import print_table
from fewclip.adapters.heads.mater import REDUCTIONS
from fewclip.adapters.sphere import frechet_mean, normalise

UNLABELLED, UNLABELLED_SEEDS = (1, 2, 3, 5, 10), 10
TEXT_SCALES = 0.5, 0.3  # the paper's figures are met only with texts that are less spread than unit vectors
PAPER = {"alpha": 2}
TABLE_3 = gap.nearest_text, gap.nearest_photo, gap.nearest_shifted_text, gap.mean_shift, gap.ensemble
TABLE_1 = gap.nearest_text, gap.mean_shift, gap.mean_shift_cosine, gap.rotation, gap.relative


def zero_shot(sets):
    return Figure.of(sets, lambda s, _: s.test @ s.text.T)


def adapted(sets, adapter, shots, draws=SEEDS, **options):
    def scores(s, seed):
        head = head_of(s.task(shots, seed), adapter, options)
        return head.scores(s.test_features if head.reads_pooled else s.test)

    return Figure.of(sets, scores, draws)


def one_shot(sets, method):
    def scores(s, seed):
        task = s.task(1, seed)
        return method(task.vectors[np.argsort(task.targets)], s.text, s.test)

    return Figure.of(sets, scores, SEEDS)


def with_clips_prompts(encoder, sets):
    """Those of the sets that MATeR's paper has too, with the prompts that it used."""

    def reworded(s):
        templates = published.CLIP_TEMPLATES.get(s.name)
        if templates is None:
            return s
        texts = [template.format(label) for label in s.labels for template in templates]
        prompts = text_vectors(encoder, texts).reshape(len(s.labels), len(templates), -1)
        return replace(s, prompts=prompts, text=normalise(prompts.mean(axis=1)))

    return [reworded(s) for s in sets if s.name in published.MATER_SETS]


def beside(figure, sets, theirs):
    """A cell for each set: the paper's figure, and then ours."""
    theirs = dict(zip(published.MATER_SETS, theirs, strict=True))
    return [f"{theirs[s.name]:.1f} / {ours}" for s, ours in zip(sets, figure.by_set(), strict=True)]


def table_3(loaded):
    if "RN50" not in loaded:
        return
    sets, rows = with_clips_prompts(*loaded["RN50"]), []
    for (name, theirs), method in zip(published.MATER_TABLE_3.items(), TABLE_3, strict=True):
        for scale in (1, *TEXT_SCALES) if "U'" in name else (1,):
            figure = one_shot([replace(s, text=scale * s.text) for s in sets], method)
            rows.append([name if scale == 1 else f"{name}, texts x {scale}", *beside(figure, sets, theirs)])
    print_table(["RN50, 1 shot: the paper / ours", *(s.name for s in sets)], rows)


def table_1(loaded):
    columns, start = [], published.MATER_TABLE_1["Zero-shot"]
    for _, sets in loaded.values():
        plain, *others = [*(one_shot(sets, method) for method in TABLE_1), adapted(sets, "mater", 1, **PAPER)]
        columns.append([plain, *((figure - plain).signed() for figure in others)])
    theirs = [start, *(f"{x - start:+.1f}" for x in list(published.MATER_TABLE_1.values())[1:])]
    print_table(
        ["1 shot, gain over zero-shot", "The paper (RN50, 29 sets)", *loaded],
        zip(published.MATER_TABLE_1, theirs, *columns, strict=True),
    )


def label_only(loaded):
    def gain(sets, scale):
        return adapted(sets, "mater-text", 1, text_scale=scale) - zero_shot(sets)

    rows = [
        [
            "The paper (B/16; the mean is RN50's)",
            *(f"{x:+.1f}" for x in (*published.MATER_TABLE_5, published.MATER_TABLE_4)),
        ]
    ]
    for (title, (encoder, sets)), scale in product(loaded.items(), (1, None)):
        shared = with_clips_prompts(encoder, sets)
        gains = {s.name: x.signed() for s, x in zip(shared, gain(shared, scale).by_set(), strict=True)}
        cells = [gains.get(name, "") for name in published.MATER_SETS]
        rows.append(
            [f"{title}, {'text_scale=1' if scale else 'the default'}", *cells, gain(sets, scale).signed()]
        )
    print_table(["Label-only, gain over zero-shot", *published.MATER_SETS, "All sets"], rows)


def fewer_than_one_shot(loaded):
    """Section 4.2: the mean comes from `count` of a draw's one photo a class, or from all if it has fewer."""

    def gain(sets, count):
        def scores(s, seed):
            photos = np.random.default_rng(seed).permutation(s.task(1, seed).vectors)[:count]
            return head_of(
                replace(s.task(0, seed), unlabelled=photos), "mater-text", {"text_scale": 1}
            ).scores(s.test)

        return (Figure.of(sets, scores, UNLABELLED_SEEDS) - zero_shot(sets)).signed()

    rows = [
        [f"{title}, {name}", *(gain(chosen, count) for count in UNLABELLED)]
        for title, (_, sets) in loaded.items()
        for name, chosen in (("mnist", [s for s in sets if s.name == "mnist"]), ("all sets", sets))
        if chosen
    ]
    print_table(["Gain over zero-shot, by unlabelled photos", *UNLABELLED], rows)


def averaging(loaded):
    def joined(sets, mean):
        return zero_shot([replace(s, text=np.stack([mean(p) for p in s.prompts])) for s in sets])

    rows = []
    for title, (_, sets) in loaded.items():
        if sets := [s for s in sets if s.prompts.shape[1] > 1]:
            frechet, euclidean = joined(sets, frechet_mean), joined(sets, lambda p: normalise(p.mean(axis=0)))
            none = Figure.of(sets, lambda s, _: (s.prompts @ s.test.T).max(axis=1).T)
            theirs = published.MATER_TABLE_2.get(title)
            gains = [f"{theirs[0] - x:+.2f}" for x in theirs[1:]] if theirs else ["", ""]
            rows.append(
                [title, gains[0], (frechet - euclidean).signed(), gains[1], (frechet - none).signed()]
            )
    print_table(
        ["Fréchet's gain", "Over Euclidean: the paper", "Ours", "Over no mean: the paper", "Ours"], rows
    )


def options(loaded):
    cases = {"The paper's: alpha=2, inverse-mean": PAPER}
    cases |= {f"alpha={alpha}": {"alpha": alpha} for alpha in (0.5, 1, 4)}
    cases |= {reduction: {**PAPER, "reduction": reduction} for reduction in REDUCTIONS[1:]}
    cases |= {"The default": {}, "features=vector": {"features": "vector"}}
    cases |= {"power=1": {"power": 1}, "centring=1": {"centring": 1}}
    rows = [
        [name, *(adapted(sets, "mater", 16, **case) for _, sets in loaded.values())]
        for name, case in cases.items()
    ]
    print_table(["MATeR, 16 shots", *loaded], rows)
