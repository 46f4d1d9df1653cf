"""DeFo: Wang et al., "Learning to Decompose Visual Features with Latent Textual Prompts" (ICLR 2023).

Each of n queries has free embeddings of its own, and a learned layer maps their similarities to the classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fewclip.adapters.heads.adapter import Adapter, Tower, Trainer
from fewclip.adapters.heads.prompt_training import PromptOptions, PromptTraining, check_length
from fewclip.adapters.heads.queries import Queries, fit_query_head
from fewclip.base.errors import FewclipError

_EXTRA_QUERIES = 38  # the tower is the whole cost, and the same time buys more as queries than as steps
_LENGTH = 4  # the paper's, for few shots


@dataclass(frozen=True)
class DefoOptions(PromptOptions):
    """In the few-shot `form`, the first queries end in the class names."""

    form: str = field(default="few-shot", metadata={"choices": ("few-shot", "free")})
    queries: int | None = field(default=None, metadata={"range": (1, 16384)})

    def query_count(self, classes: int) -> int:
        """n. Raises if it is too few for these classes."""
        count = self.queries or classes + _EXTRA_QUERIES
        if self.form == "few-shot" and count < classes:
            raise FewclipError(
                f"option queries is {count}, and the few-shot form needs one for each of {classes} classes",
                "give more, or the option form=free",
            )
        return count


class DefoTraining(PromptTraining):
    """[v1] ... [vm], and then a name if the query has an owner."""

    options: DefoOptions
    quick_steps, quick_rate, learns_layer = 3, 0.2, True

    def lay_out(self, names: Sequence[str]) -> None:
        places, length = np.arange(self.options.query_count(len(names))), self.options.length or _LENGTH
        self.owners = np.where(places < len(names) * (self.options.form == "few-shot"), places, -1)
        room = self.tower.max_length - length
        self.openings = [self.tower.embed("")] * len(places)
        self.endings = [self.tower.embed(names[c] if c >= 0 else "")[:room] for c in self.owners]
        self.prompts = self.random_prompts(len(places), length)


def _plan(options: DefoOptions, classes: int, tower: Tower) -> int:
    options.query_count(classes)
    check_length(options, tower, options.form == "few-shot")
    return options.view_count


DEFO = Adapter(fit_query_head, DefoOptions, Trainer("DeFo", _plan, DefoTraining, Queries.restore))
