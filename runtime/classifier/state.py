"""All that a classifier has been told, as an immutable value, and each way in which it can change."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fewclip.adapters.heads.adapter import Learned
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.base.limits import MAX_CLASSES, MAX_EXAMPLES
from fewclip.runtime.bundle.bundle import Thumbnails, read_thumbnail
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.classifier.settings import Settings
from fewclip.runtime.datasets.labels import parse_labels
from fewclip.runtime.results import Example

_REMEMBERED = 100_000  # ids of removed examples: how late a device may be updated, against 20 bytes each


@dataclass(frozen=True, eq=False)
class Class:
    """A label, and the names that describe it to the text tower."""

    label: str
    names: tuple[str, ...]
    declared: bool  # otherwise photos created it, and it goes with the last of them
    text: Array | None = None  # None if it arrived in a slim bundle


@dataclass(frozen=True, eq=False)
class Batch:
    """Examples on their way in."""

    labels: Sequence[str]
    features: Features
    sources: Sequence[str]
    thumbnails: Sequence[bytes | None] = ()
    random_views: Array | None = None  # (n, views, d), for an adapter that trains on them
    ids: Sequence[str] = ()  # if they have some already


def check_limits(classes: int, examples: int) -> None:
    """Raise if either count is past its limit."""
    for count, limit, what in ((classes, MAX_CLASSES, "classes"), (examples, MAX_EXAMPLES, "examples")):
        if count > limit:
            raise FewclipError(f"{count:,} {what} are past the limit of {limit:,}", "use fewer")


@dataclass(frozen=True, eq=False)
class State:
    """The settings, classes and examples. A change returns a new state."""

    settings: Settings
    features: Features  # of the examples
    unlabelled: Features
    classes: tuple[Class, ...] = ()
    examples: tuple[Example, ...] = ()
    learned: Learned | None = None  # what the adapter's training left
    thumbnails: Thumbnails = field(default_factory=dict)
    cut: int | None = None  # the block at which the tower stopped for these features; None is the whole
    levels: tuple[float, float] | None = None  # black and white in a deep image; None guesses for each
    removed: tuple[str, ...] = ()  # the ids of former examples, so that no merge or update brings them back

    @property
    def vectors(self) -> Array:
        """(examples, d)."""
        return self.features.vectors

    @property
    def labels(self) -> list[str]:
        return [c.label for c in self.classes]

    def index(self, label: str) -> int:
        """A class's place. Raises if there is none."""
        if label not in self.labels:
            shown = ", ".join(map(repr, self.labels[:10])) + ", ..." * (len(self.classes) > 10)
            raise FewclipError(f"there is no class {label!r}", f"the classes are {shown or 'none so far'}")
        return self.labels.index(label)

    def thumbnail(self, key: str) -> bytes | None:
        return read_thumbnail(self.thumbnails, key)

    def with_classes(self, classes: Sequence[Class]) -> "State":
        """Every change of the classes or examples passes here, so that what was learned can follow it."""
        places = {c.label: i for i, c in enumerate(classes)}
        moved = np.array([places.get(label, -1) for label in self.labels], int)
        return replace(self, classes=tuple(classes), learned=self.learned and self.learned.following(moved))

    def declaring(self, names: Mapping[str, tuple[str, ...]]) -> "State":
        """A class whose names change loses its text vector, for the caller to fill."""
        classes = {c.label: c for c in self.classes}
        for label, given in names.items():
            old = classes.get(label)
            classes[label] = Class(label, given, True, old.text if old and old.names == given else None)
        check_limits(len(classes), 0)
        return self.with_classes(list(classes.values()))

    def adding(self, batch: Batch, earlier: Sequence[Class] = ()) -> "State":
        """With more examples. A class that they create takes its names and text vector from `earlier`."""
        present, known = set(self.labels), {c.label: c for c in earlier}
        fresh = parse_labels([label for label in dict.fromkeys(batch.labels) if label not in present])
        new_classes = [
            known.get(label) or Class(label, names, declared=False) for label, names in fresh.items()
        ]
        keys = batch.ids or secrets.token_bytes(8 * len(batch.labels)).hex(" ", 8).split()
        pictures = {key: picture for key, picture in zip(keys, batch.thumbnails, strict=False) if picture}
        return replace(
            self.with_classes([*self.classes, *new_classes]),
            examples=(*self.examples, *map(Example, keys, batch.labels, batch.sources)),
            features=self.features.joined(batch.features),
            thumbnails={**self.thumbnails, **pictures},
        )

    def emptied(self) -> "State":
        """Without any example, or anything that was learned from them."""
        return replace(self.keeping(np.zeros(0, int)), learned=None)

    def keeping(self, kept: Array, dropped_label: str | None = None) -> "State":
        """Only the examples at these indices."""
        examples = tuple(self.examples[i] for i in kept)
        taught = {example.label for example in examples}
        classes = [c for c in self.classes if (c.declared or c.label in taught) and c.label != dropped_label]
        pictures = {e.id: self.thumbnails[e.id] for e in examples if e.id in self.thumbnails}
        gone = [self.examples[i].id for i in np.setdiff1d(np.arange(len(self.examples)), kept)]
        return replace(
            self.with_classes(classes),
            examples=examples,
            features=self.features.taking(kept),
            thumbnails=pictures,
            removed=(*self.removed, *gone)[-_REMEMBERED:],
        )

    def without_ids(self, ids: Collection[str]) -> "State":
        """Raises if an id is unknown."""
        if missing := set(ids) - {example.id for example in self.examples}:
            raise FewclipError(
                f"there is no example with id {min(missing, key=str)!r}",
                "`fewclip info --examples` (`examples` in Python) lists the ids",
            )
        return self.keeping(np.flatnonzero([example.id not in ids for example in self.examples]))

    def without_label(self, label: str) -> "State":
        """Without a class and its examples."""
        self.index(label)
        return self.keeping(np.flatnonzero([example.label != label for example in self.examples]), label)

    def renaming(self, old: str, new: str) -> "State":
        """Only the label changes: the class keeps its names and its text vector."""
        self.index(old)
        if new != old and new in self.labels:
            raise FewclipError(
                f"there is a class {new!r} already", "choose another label, or join the two with `relabel`"
            )
        return replace(
            self,
            classes=tuple(replace(c, label=new) if c.label == old else c for c in self.classes),
            examples=tuple(replace(e, label=new) if e.label == old else e for e in self.examples),
        )

    def relabelling(self, ids: Collection[str], label: str) -> "State":
        """With these examples in another class, which may be new. A class that photos created may go."""
        fresh = [] if label in self.labels else [Class(label, parse_labels([label])[label], declared=False)]
        examples = tuple(replace(e, label=label) if e.id in ids else e for e in self.examples)
        moved = replace(self.with_classes([*self.classes, *fresh]), examples=examples)
        moved = moved.keeping(np.arange(len(examples)))
        check_limits(len(moved.classes), 0)
        return moved

    def text_matrix(self) -> Array:
        """(k, d), with zeros for a class that has no text vector."""
        text = np.zeros((len(self.classes), self.vectors.shape[1]), np.float32)
        for row, c in zip(text, self.classes, strict=True):
            row[:] = 0 if c.text is None else c.text
        return text

    def targets(self) -> Array:
        """(examples,): each one's class."""
        places = {label: i for i, label in enumerate(self.labels)}
        return np.array([places[example.label] for example in self.examples], np.int64)
