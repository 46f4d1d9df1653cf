"""Target Optimization, a baseline of DeFo's paper: the opening is fixed, and each class's name is learned."""

from collections.abc import Sequence

from fewclip.adapters.heads.adapter import Adapter, Tower, Trainer
from fewclip.adapters.heads.prompts import OPENING, PromptOptions, PromptTraining, check_length
from fewclip.adapters.heads.queries import Queries, fit_query_head

_LENGTH = 2  # the paper's


class TargetTraining(PromptTraining):
    """a photo of a [v1] ... [vm]. With its few steps, the quick recipe starts from the name's end."""

    quick_steps, quick_rate = 20, 0.2

    def lay_out(self, names: Sequence[str]) -> None:
        tower, length = self.tower, self.options.length or _LENGTH
        self.prompts = self.random_prompts(len(names), length)
        self.openings, self.endings = [tower.embed(OPENING)] * len(names), [tower.embed("")] * len(names)
        if not self.by_paper:
            for c, name in enumerate(names):
                words = tower.embed(f"{OPENING} {name}")
                self.openings[c], self.prompts[c, : len(words)] = words[:-length], words[-length:]


def _plan(options: PromptOptions, classes: int, tower: Tower) -> int:
    check_length(options, tower, len(tower.embed(OPENING)))
    return options.view_count


TARGET_OPTIMIZATION = Adapter(
    "Target Optimization",
    "Learns better class names.",
    fit_query_head,
    PromptOptions,
    Trainer("Target Optimization", _plan, TargetTraining, Queries.restore),
)
