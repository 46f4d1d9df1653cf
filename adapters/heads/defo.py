"""DeFo: Wang et al., "Learning to Decompose Visual Features with Latent Textual Prompts" (ICLR 2023).

Each of n queries has free embeddings of its own, and a learned layer maps their similarities to the classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.heads.adapter import Adapter, Tick, Tower, Trainer
from fewclip.adapters.heads.prompts import PromptOptions, PromptTraining, check_length
from fewclip.adapters.heads.queries import Queries, features, fit_grown_layer, fit_query_head
from fewclip.adapters.heads.query_span import SpanRule
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError

_EXTRA_QUERIES = 38  # the tower is the whole cost, and the same time buys more as queries than as steps
_LENGTH = 4  # the paper's, for few shots
#: Where `grow` starts: colours, textures, shapes and stuffs, which only have to point in many directions.
WORDS = """\
red green blue yellow brown white black grey bright dark blurry shiny smooth rough striped spotted \
grid lines curved round square thin thick large small cracked metal fur water plants buildings text"""
_BEFORE_WORD = "a photo of"


@dataclass(frozen=True)
class DefoOptions(PromptOptions):
    """In the few-shot `form`, the first queries end in the class names."""

    recipe: str = field(default="grow", metadata={"choices": ("quick", "grow", "paper")})
    form: str = field(default="few-shot", metadata={"choices": ("few-shot", "free")})
    queries: int | None = field(default=None, metadata={"range": (1, 16384)})

    def query_count(self, classes: int) -> int:
        """The number of prompts. Raises if it is too few for these classes."""
        if self.recipe == "grow":
            return self.queries or len(WORDS.split())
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
        self.endings = [self.tower.embed(names[c] if c >= 0 else "")[:room] for c in self.owners.tolist()]
        self.prompts = self.random_prompts(len(places), length)


class GrowingTraining(PromptTraining):
    """The `grow` recipe. Prompts start as plain words, and each step adds its queries to the earlier ones.

    A pass through the tower is the whole cost, so none is thrown away. Text vectors that are known
    already cost nothing, and are queries too. No prompt has an owner.
    """

    options: DefoOptions
    quick_steps, quick_rate, learns_layer = 2, 0.5, True

    def lay_out(self, names: Sequence[str]) -> None:
        count, length = self.options.query_count(len(names)), self.options.length or _LENGTH
        self.prompts, self.owners = self.random_prompts(count, length), np.full(count, -1)
        self.openings = self.endings = [self.tower.embed("")] * count
        for prompt, word in zip(self.prompts, WORDS.split(), strict=False):
            start = self.tower.embed(f"{_BEFORE_WORD} {word}")[-length:]
            prompt[-len(start) :] = start

    def _with_known(self, projections: list[Array]) -> tuple[Array, Array]:
        """All queries and their owners: these, the encoder's background prompts, and the classes' texts."""
        ownerless = np.vstack([*projections, self.task.background])
        named = np.flatnonzero(self.task.named & (self.options.form == "few-shot"))
        return np.vstack([ownerless, self.task.text[named]]), np.append(np.full(len(ownerless), -1), named)

    def run(self, tick: Tick) -> Queries:
        task, (vectors, targets), rule = self.task, self.all_views(), SpanRule()
        prompts, projections = [self.prompts.copy()], [self.project(tick)]
        for _ in range(self.passes):
            projection, owners = self._with_known(projections)
            inputs = features(task, vectors, projection)
            layer = fit_grown_layer(task, inputs, targets, projection, owners, rule)
            newest = layer[: len(projections) * len(self.prompts)][-len(self.prompts) :]
            self.adam_step(vectors, targets, inputs @ layer, newest, 1.0, tick)
            prompts.append(self.prompts.copy())
            projections.append(self.project(tick))
        learned, (projection, owners) = np.concatenate(prompts), self._with_known(projections)
        layer = fit_grown_layer(task, features(task, vectors, projection), targets, projection, owners, rule)
        words = self.words_of(learned[:, -1:], projection[: len(learned)], tick, _BEFORE_WORD)
        words += ((),) * (len(owners) - len(learned))
        return Queries(learned, projection, owners, words, layer, rule)


def _start(
    task: Task, tower: Tower, names: Sequence[str], options: DefoOptions, seed: int, views: Array | None
) -> PromptTraining:
    return (GrowingTraining if options.recipe == "grow" else DefoTraining)(
        task, tower, names, options, seed, views
    )


def _plan(options: DefoOptions, classes: int, tower: Tower) -> int:
    options.query_count(classes)
    check_length(options, tower, options.form == "few-shot")
    return options.view_count


DEFO = Adapter(
    "DeFo",
    "Learns its own descriptions from your photos.",
    fit_query_head,
    DefoOptions,
    Trainer("DeFo", _plan, _start, Queries.restore),
)
