"""Zero-shot: the class whose prompts lie nearest. Photos only calibrate its confidence."""

import numpy as np

from fewclip.adapters.gaussian_process.task import Task, text_weights
from fewclip.adapters.heads.adapter import Adapter
from fewclip.adapters.heads.head import LinearHead
from fewclip.base.arrays import Array


class ZeroShot(LinearHead):
    """The model's own logits."""

    spread_misleads = True

    def __init__(self, task: Task) -> None:
        self.task = task
        zeros = np.zeros(task.classes)
        self.set_weights((text_weights(task), zeros), (np.zeros_like(task.text), zeros))

    def held_out(self, indices: Array) -> Array:
        return self.scores(self.task.vectors[indices])


ZERO_SHOT = Adapter(
    "Zero-shot",
    "Reads the class names, and ignores your photos.",
    lambda given: ZeroShot(given.task),
    needs_names=True,
    uses_labels=False,
)
