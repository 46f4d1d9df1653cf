"""What the registry knows of an adapter: its options, its fit, its training and what it stores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from fewclip.adapters.gaussian_process.regression import Regression
from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.heads.head import Head
from fewclip.adapters.trust.novelty import Novelty
from fewclip.base.arrays import Array

#: Hears how many steps have just been done. It raises to cancel.
Tick = Callable[[int], None]
#: The metadata of an option that is a number, or `auto` to choose one on held-out examples.
AUTO_OR_POSITIVE = {"choices": ("auto",), "range": (1e-6, 1e6)}


class Tower(Protocol):
    """A text tower that can be differentiated. A query is an (m, width) array of embeddings."""

    width: int
    max_length: int

    def embed(self, text: str) -> Array: ...
    def forward(self, queries: Sequence[Array], tick: Tick) -> Array: ...
    def backward(self, queries: Sequence[Array], cotangent: Array, tick: Tick) -> list[Array]: ...
    def nearest_words(self, embeddings: Array) -> list[str]: ...


class Learned(Protocol):
    """What a training leaves. It is too slow to repeat at each load, so a bundle stores it."""

    @property
    def is_current(self) -> bool:
        """Whether the classes and examples are still those that it was trained on."""

    def following(self, places: Array) -> "Learned":
        """After a change of the classes or examples. `places` gives each earlier class's new index, or -1."""

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Keys for the state file's header, and its arrays."""


class Run(Protocol):
    """A training that is ready to start."""

    @property
    def work(self) -> int:
        """The sum of all the ticks that `run` gives."""

    def run(self, tick: Tick) -> Learned: ...


@dataclass(frozen=True)
class Trainer:
    """How an adapter trains through the text tower."""

    title: str
    #: (options, classes, tower) to the random views that it wants of each photo. Raises if it cannot train.
    plan: Callable[[Any, int, Tower], int]
    #: From the task, the tower, a name for each class, the options, a seed and (n, views, d) vectors.
    start: Callable[[Task, Tower, Sequence[str], Any, int, Array | None], Run]
    #: From a state file's header and arrays: the reverse of `Learned.stored`.
    restore: Callable[[Mapping[str, Any], Mapping[str, Array]], Learned | None]


@dataclass(frozen=True)
class Given:
    """All that an adapter's head is fitted from."""

    task: Task
    options: Any  # an instance of the adapter's `options`
    learned: Any  # what its trainer left, or None
    regression: Regression | None  # None without examples
    novelty: Novelty
    gpu: bool


@dataclass(frozen=True)
class NoOptions:
    """The options of an adapter that has none."""


@dataclass(frozen=True)
class Adapter:
    """All that the product knows of one method.

    `options` is a dataclass whose fields' metadata hold a "range", "choices" or both.
    """

    title: str
    about: str  # one sentence for `fit --help` and the demo, in a user's words
    fit: Callable[[Given], Head | None]  # None if it has no images to learn from, and so is zero-shot
    options: type = NoOptions
    trainer: Trainer | None = None
    needs_names: bool = False  # whether a class that has only photos can never win
    works_without_text: bool = False  # whether it can run on an encoder that has no text tower
    uses_labels: bool = True  # whether the class that a photo is filed under counts


def from_photos(head: Callable[[Task, Any], Head]) -> Callable[[Given], Head | None]:
    """The `fit` of a head that is made from the task and the options, and needs an example."""
    return lambda given: head(given.task, given.options) if len(given.task.vectors) else None
