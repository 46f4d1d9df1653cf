"""CoOp (Zhou et al., IJCV 2022): one learned context stands before every class's name."""

from collections.abc import Sequence

from fewclip.adapters.heads.adapter import Adapter, Tower, Trainer
from fewclip.adapters.heads.prompts import OPENING, PromptOptions, PromptTraining, check_length
from fewclip.adapters.heads.queries import Queries, fit_query_head

_LENGTHS = {"quick": 4, "paper": 16}


class CoopTraining(PromptTraining):
    """[v1] ... [vm] name. The quick recipe has few steps, so its context starts as "a photo of a"."""

    quick_steps, quick_rate = 20, 0.5

    def lay_out(self, names: Sequence[str]) -> None:
        length = self.options.length or _LENGTHS[self.options.recipe]
        self.prompts = self.random_prompts(1, length)
        if not self.by_paper:
            words = self.tower.embed(OPENING)[-length:]
            self.prompts[0, -len(words) :] = words
        self.openings = [self.tower.embed("")] * len(names)
        self.endings = [self.tower.embed(f"{name}.")[: self.tower.max_length - length] for name in names]


def _plan(options: PromptOptions, classes: int, tower: Tower) -> int:
    check_length(options, tower, 1)
    return options.view_count


COOP = Adapter(
    "CoOp",
    "Learns the words that go before the class names.",
    fit_query_head,
    PromptOptions,
    Trainer("CoOp", _plan, CoopTraining, Queries.restore),
)
