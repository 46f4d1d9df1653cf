"""A visitor's work as a value, what it is done on, and the words that it is spoken of in."""

import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from secrets import token_hex
from typing import Any, Generic, NamedTuple, TypeVar

from fewclip.demo.photos import Kept, Photo
from fewclip.demo.work.feedback import Meter, Note
from fewclip.demo.work.uploads import Uploads
from fewclip.runtime import Encoder, FewclipError, Model

M = TypeVar("M", bound=Model)
Box = tuple[float, float, float, float]  # x, y, width and height, in fractions of the frame
Marks = tuple[tuple[str, Box], ...]  # a frame's objects, each with its label


@dataclass(frozen=True)
class Source:
    """What the demo was started on. It is all that visitors share."""

    encoder: Encoder
    bundle: Path | None = None
    kind: str = "classifier"  # the bundle's
    patch_encoder: Encoder | None = None  # for a new inspector or detector, if not `encoder`


@dataclass
class Screen:
    """What one visitor's kinds of work share."""

    photo: Photo | None = None  # on trial
    uploads: Uploads = field(default_factory=Uploads)
    notes: list[Note] = field(default_factory=list)
    meter: Meter = field(default_factory=Meter)  # of the action that is running


class Loose(NamedTuple):
    """A photo of the heap, which has not been taught yet."""

    photo: Kept
    features: Any = None  # by which a classifier picks the next one to ask about
    marks: Marks | None = None  # for a detector, once the visitor has changed one


@dataclass(eq=False)
class Work(Generic[M]):
    """Only a draft is changed. Once in a history it stays as it is, so threads and visitors may share it."""

    model: M
    #: Labels by key. The page names a class by its key, which outlasts a rename; after a merge, two keys
    #: share a label. A class that the model cannot hold until it has a photo is here too.
    classes: dict[str, str] = field(default_factory=dict)
    photos: dict[str, Kept] = field(default_factory=dict)  # by example id, for those added in the demo
    boxes: dict[str, Box] = field(default_factory=dict)  # by example id, for those that are of one region
    heap: dict[str, Loose] = field(default_factory=dict)  # by digest
    confirmed: frozenset[str] = frozenset()  # the examples that the visitor has said are right
    what: str = ""  # the change that led here, for the reader
    batch: str | None = None  # changes of one batch, such as an upload's photos, are undone together
    load: int = 0  # which reading of the bundle it builds on
    ancestors: frozenset[str] = frozenset()  # the versions of the models that led to this one

    def draft(self, what: str, batch: str | None) -> "Work[M]":
        changeable = ("model", "classes", "photos", "boxes", "heap")
        own = {name: copy.copy(getattr(self, name)) for name in changeable}
        return replace(self, **own, what=what, batch=batch, ancestors=self.ancestors | {self.model.version})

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
        for label in labels:
            if label not in self.classes.values():
                self.classes[token_hex(4)] = label


def quoted(labels: list[str]) -> str:
    more = f" and {len(labels) - 3} more" if len(labels) > 3 else ""
    return ", ".join(f"“{label}”" for label in labels[:3]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{('es' if noun.endswith(('x', 's')) else 's') * (count != 1)}"
