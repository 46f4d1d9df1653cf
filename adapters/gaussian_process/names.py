"""What the class names alone say of an image, and how far the examples bear them out."""

import numpy as np

from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.sphere import softmax
from fewclip.base.arrays import Array

SAMPLE = 512  # examples that the names are judged on


def text_weights(task: Task) -> Array:
    """(k, d): each class's text vector at the model's scale. A class without a name scores as the average."""
    neutral = task.text[task.named].mean(axis=0) if task.named.any() else 0
    weights: Array = task.logit_scale * np.where(task.named[:, None], task.text, neutral)
    return weights


def name_accuracy(task: Task) -> float:
    """The mean probability that the names give to an example's label, drawn towards a half."""
    sample = task.even_sample(np.arange(len(task.vectors)), SAMPLE)
    own = softmax(task.vectors[sample] @ text_weights(task).T)[np.arange(len(sample)), task.targets[sample]]
    weights = task.weights_within(sample)
    return float((weights @ own + 1) / (weights.sum() + 2))
