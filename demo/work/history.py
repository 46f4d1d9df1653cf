"""A visitor's work as a value, and the earlier values that Undo goes back to."""

import copy
from dataclasses import dataclass, field, replace
from secrets import token_hex
from typing import Any, Generic, TypeVar

from fewclip.demo.limits import MAX_UNDO
from fewclip.demo.work.photos import Kept
from fewclip.runtime import Classifier, FewclipError, Inspector

M = TypeVar("M", bound=Classifier | Inspector)


@dataclass(frozen=True, eq=False)
class Loose:
    """A photo of the heap, which has no class yet."""

    photo: Kept
    features: Any


@dataclass(eq=False)
class Work(Generic[M]):
    """Only a draft is changed. Once in a history it stays as it is, so threads and visitors may share it."""

    model: M
    #: Labels by key. The page names a class by its key, which outlasts a rename; after a merge, two keys
    #: share a label. A class that the model cannot hold until it has a photo is here too.
    classes: dict[str, str] = field(default_factory=dict)
    photos: dict[str, Kept] = field(default_factory=dict)  # by example id, for those added in the demo
    heap: dict[str, Loose] = field(default_factory=dict)
    load: int = 0  # which reading of the bundle it builds on

    def draft(self) -> "Work[M]":
        return Work(copy.copy(self.model), dict(self.classes), dict(self.photos), dict(self.heap), self.load)

    @property
    def keys(self) -> dict[str, str]:
        """Each label's first key, in the order in which the classes came."""
        keys: dict[str, str] = {}
        for key, label in self.classes.items():
            keys.setdefault(label, key)
        return keys

    def label(self, key: str) -> str:
        if key not in self.classes:
            raise FewclipError("its class has been removed", "add it to another class")
        return self.classes[key]

    def list_classes(self, labels: list[str]) -> None:
        """Give a key to each label that has none."""
        self.classes |= {token_hex(4): label for label in labels if label not in self.classes.values()}


@dataclass(frozen=True)
class Step(Generic[M]):
    work: Work[M]
    what: str = ""  # the change that led here, for the reader
    batch: str | None = None  # changes of one batch, such as an upload's photos, are undone together


@dataclass(frozen=True)
class History(Generic[M]):
    done: tuple[Step[M], ...]  # the last is the present
    undone: tuple[Step[M], ...] = ()

    def before(self, batch: str | None) -> tuple[Step[M], ...]:
        """The steps that stay when one of this batch is made."""
        joins = batch is not None and batch == self.done[-1].batch and len(self.done) > 1
        return self.done[:-1] if joins else self.done

    def after(self, step: Step[M]) -> "History[M]":
        return History((*self.before(step.batch)[-MAX_UNDO:], step))

    def undo(self) -> "History[M]":
        if len(self.done) == 1:
            raise FewclipError("there is nothing to undo")
        return replace(self, done=self.done[:-1], undone=(*self.undone, self.done[-1]))

    def redo(self) -> "History[M]":
        if not self.undone:
            raise FewclipError("there is nothing to redo")
        return replace(self, done=(*self.done, self.undone[-1]), undone=self.undone[:-1])
