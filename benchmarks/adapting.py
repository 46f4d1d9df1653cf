"""fewclip's adapters on a labelled set's cached vectors."""

import inspect
from dataclasses import replace

import numpy as np

from benchmarks.datasets import cached
from fewclip.adapters.heads import defo, prompt_training, queries
from fewclip.adapters.model import Model
from fewclip.runtime.encoder import towers_of


def defo_model(encoder, labelled, task, seed, **options):
    """Training takes most of a minute, so its projection is cached, until the code or the task changes."""
    names = [label.replace("_", " ") for label in labelled.labels]
    training = defo.DefoTraining(
        task, towers_of(encoder).text, names, defo.DefoOptions(**options), seed, None
    )
    code = [inspect.getsource(x) for x in (prompt_training, defo, queries)]
    key = (code, task.vectors.tobytes(), names, options, seed)
    projection = cached(key, lambda: training.run(lambda _: None).projection)
    return Model(task, "defo", None, queries.Queries(training.prompts, projection, training.owners, (), None))


def fitted(encoder, labelled, adapter, shots, seed):
    task = labelled.task(shots, seed)
    return defo_model(encoder, labelled, task, seed) if adapter == "defo" else Model(task, adapter)


def with_classes(task, kept):
    """The task without the other classes and their examples."""
    chosen = np.isin(task.targets, kept)
    targets = np.searchsorted(kept, task.targets[chosen])
    return replace(task, text=task.text[kept], vectors=task.vectors[chosen], targets=targets)
