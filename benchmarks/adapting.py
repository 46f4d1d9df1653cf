"""fewclip's adapters on a labelled set's cached vectors."""

import ast
import inspect
import re
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.datasets import cached
from fewclip.adapters.gaussian_process.metric import fit_metric
from fewclip.adapters.heads.queries import Queries
from fewclip.adapters.heads.query_span import SpanRule
from fewclip.adapters.heads.registry import ADAPTERS
from fewclip.adapters.model import Model

_TRAINING_FILES = re.compile("coop|defo|optimisers|prompts|quer.*|target_optimization")


def text_vectors(encoder, texts):
    return cached((encoder.towers.manifest.files["text.weights"], texts), lambda: encoder.encode_text(texts))


def head_of(task, adapter, options=None, learned=None):
    """The head of one of the papers' methods, without the calibration and the novelty that a Model fits."""
    chosen = ADAPTERS[adapter]
    regression = (
        SimpleNamespace(metric=fit_metric(task)) if adapter == "mater" and len(task.vectors) else None
    )
    options = chosen.options(**options or {})
    return chosen.fit(
        SimpleNamespace(task=task, options=options, learned=learned, regression=regression, gpu=False)
    )


def training_code():
    """What a training depends on, as syntax trees, so that a comment or a blank line costs no training."""
    paths = sorted(Path(inspect.getfile(Queries)).parent.glob("*.py"))
    return [ast.dump(ast.parse(p.read_text("utf-8"))) for p in paths if _TRAINING_FILES.fullmatch(p.stem)]


def trained(encoder, labelled, task, adapter, seed, options=None, views=None):
    """What a training through the text tower leaves, cached until its code or the task changes."""
    chosen, options, towers = ADAPTERS[adapter], options or {}, encoder.towers
    names = [label.replace("_", " ") for label in labelled.labels]

    @cache
    def run():
        training = chosen.trainer.start(task, towers.text, names, chosen.options(**options), seed, views)
        queries = training.run(lambda _: None)
        return replace(queries, words=[" ".join(words) for words in queries.words], grown=queries.grown or ())

    key = (training_code(), towers.manifest.files["text.weights"], task.vectors.tobytes(), names)
    key += (adapter, seed, options, views is not None and views.shape)
    parts = {f.name: cached((key, f.name), lambda f=f: getattr(run(), f.name)) for f in fields(Queries)}
    words = tuple(tuple(phrase.split()) for phrase in parts["words"].tolist())
    return Queries(
        **parts
        | {"words": words, "grown": SpanRule(*parts["grown"].tolist()) if len(parts["grown"]) else None}
    )


def fitted(encoder, labelled, adapter, shots, seed):
    task = labelled.task(shots, seed)
    return Model(
        task, adapter, None, ADAPTERS[adapter].trainer and trained(encoder, labelled, task, adapter, seed)
    )


def with_classes(task, kept):
    """The task without the other classes and their examples."""
    chosen = np.isin(task.targets, kept)
    targets = np.searchsorted(kept, task.targets[chosen])
    return replace(task.subset(chosen), text=task.text[kept], targets=targets)
