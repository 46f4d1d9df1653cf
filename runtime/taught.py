"""What every kind of model has been told, as an immutable value, and the journal of how it came to be."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np
from typing_extensions import Self

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.bundle.bundle import Stored, Thumbnails, read_thumbnail, thumbnails_of
from fewclip.runtime.bundle.manifest import PATCH_GRAPH
from fewclip.runtime.datasets.labels import clean_label, lookalike_labels
from fewclip.runtime.encoder.encoder import Encoder
from fewclip.runtime.encoder.image_tower import Reading
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.examples import Example, check_limits, now
from fewclip.runtime.images.depth import Levels, check_levels
from fewclip.runtime.images.image import ImageLike
from fewclip.runtime.images.levels import measure_levels
from fewclip.runtime.settings import BaseSettings

#: The edits, and the ids in them, that a journal keeps: how late a device may be updated, against its size.
_REMEMBERED = 100_000


@dataclass(frozen=True)
class Edit:
    """One change. Its `version` names the state that it made. The rest is what `merge` and `update` need."""

    summary: str
    version: str = field(default_factory=lambda: secrets.token_hex(6))
    time: str | None = field(default_factory=now)
    removed: Sequence[str] = ()  # ids
    relabelled: Sequence[str] = ()  # ids
    renamed: Sequence[str] = ()  # a class's old label and its new one
    labels: Sequence[str] = ()  # that came or went
    settings: Sequence[str] = ()  # the names of those that changed


@dataclass(frozen=True, eq=False, kw_only=True)
class Taught(ABC):
    """A change returns a new state, so this one can answer while its successor is built.

    A kind adds what it keeps of each example, and how it answers. What it works out from those is cached.
    """

    #: The kind's name in a manifest, and in the table of kinds.
    KIND: ClassVar[str]
    SETTINGS: ClassVar[type[BaseSettings]]

    encoder: Encoder
    settings: Any  # of SETTINGS
    examples: tuple[Example, ...] = ()
    thumbnails: Thumbnails = field(default_factory=dict)
    levels: Levels | None = None  # black and white in a deep image; None guesses for each
    journal: tuple[Edit, ...] = field(default_factory=lambda: (Edit("created"),))

    @classmethod
    def first(cls, encoder: Encoder, settings: Any) -> Self:
        """Before any example."""
        return cls(encoder=encoder, settings=settings, levels=settings.range)

    @property
    def towers(self) -> Towers:
        """The encoder's, as this state runs them."""
        return self.encoder.towers

    @property
    def graph(self) -> str:
        """The one that it runs, which is all that a slim bundle keeps."""
        return PATCH_GRAPH

    @property
    def reading(self) -> Reading:
        """How the image tower reads a photo for this state."""
        return Reading(levels=self.levels)

    @property
    def ids(self) -> set[str]:
        return {example.id for example in self.examples}

    @property
    def version(self) -> str:
        return self.journal[-1].version

    @property
    def labels(self) -> list[str]:
        """In the order in which they came."""
        return list(dict.fromkeys(example.label for example in self.examples))

    @staticmethod
    def clean_label(label: object) -> str:
        """A caller's label, as this kind spells it."""
        return clean_label(label)

    def index(self, label: str) -> int:
        """A class's place. Raises if there is none."""
        if label not in (labels := self.labels):
            shown = ", ".join(map(repr, labels[:10])) + ", ..." * (len(labels) > 10)
            raise FewclipError(f"there is no class {label!r}", f"the classes are {shown or 'none so far'}")
        return labels.index(label)

    def ids_of(self, label: str) -> set[str]:
        """Of a class's examples. Raises if there is no such class."""
        self.index(label)
        return {example.id for example in self.examples if example.label == label}

    def check_room(self, labels: Sequence[str]) -> None:
        """Raise if examples with these labels would not fit beside the present ones."""
        check_limits(len({*self.labels, *labels}), len(self.examples) + len(labels))

    def thumbnail(self, key: str) -> bytes | None:
        return read_thumbnail(self.thumbnails, key)

    def warn_of_lookalikes(self, earlier: Sequence[str]) -> None:
        """Of a class, new since the `earlier` labels, that seems to be another one spelt differently."""
        for new, known in lookalike_labels(self.labels, earlier):
            if known in self.labels:
                warn(f"the new class {new!r} looks like {known!r}; if they are one, join them with `relabel`")

    def with_levels_of(self, images: Iterable[ImageLike]) -> Self:
        """The first examples settle the scale of deep images, unless the settings give it."""
        return replace(self, levels=self.settings.range or measure_levels(images))

    def with_examples(self, examples: Iterable[Example], thumbnails: Thumbnails, **own: Any) -> Self:
        """With these after the present ones. `own` replaces the kind's fields to match."""
        pictures = {**self.thumbnails, **thumbnails}
        return replace(self, examples=(*self.examples, *examples), thumbnails=pictures, **own)

    def keeping(self, kept: Array) -> Self:
        """Only the examples at these indices, which ascend. A kind extends it to what it keeps of each."""
        examples = tuple(self.examples[i] for i in kept)
        pictures = thumbnails_of(self.thumbnails, {example.id for example in examples})
        return replace(self, examples=examples, thumbnails=pictures)

    def without(self, ids: Collection[str]) -> Self:
        """Without the examples of these ids."""
        kept = np.flatnonzero([example.id not in ids for example in self.examples])
        return self if len(kept) == len(self.examples) else self.keeping(kept)

    def without_label(self, label: str) -> Self:
        """Without a class and its examples."""
        return self.without(self.ids_of(label))

    def relabelled(self, ids: Collection[str], label: str) -> Self:
        """With these examples in another class, which may be new."""
        examples = tuple(replace(e, label=label) if e.id in ids else e for e in self.examples)
        return replace(self, examples=examples)

    def renamed(self, old: str, new: str) -> Self:
        """With a class under another label. If that is taken, the two are joined."""
        return self.relabelled(self.ids_of(old), new)

    def emptied(self) -> Self:
        """Without any example, or anything that was learned from them."""
        return self.keeping(np.zeros(0, int))

    def moved_to(self, encoder: Encoder) -> Self:
        """What is left on another model's towers, where the features are of no use."""
        return replace(self.emptied(), encoder=encoder)

    def read_with(self) -> dict[str, object]:
        """By keyword, the settings with which the examples were read. Others' must match to be joined."""
        return {"range": self.levels}

    def reading_as(self, other: Self) -> Self:
        """This state, which has no examples, with what the other's first examples settled."""
        return replace(self, levels=other.levels)

    def with_settings(self, changes: Mapping[str, Any]) -> Self:
        new = self.settings.changed(self.encoder.towers, changes)
        return replace(
            self, settings=new, levels=self.levels if new.range == self.settings.range else new.range
        )

    def configured(self, changes: Mapping[str, Any], rereading: bool = False) -> Self:
        """Under changed settings. Raises if they outdate the examples, unless new photos are to follow."""
        state = self.with_settings(changes)
        if self.examples and not rereading and (names := self.outdated_by(state)):
            raise FewclipError(
                f"the stored examples were read with another {names[0]}", "give the photos again"
            )
        return state

    def outdated_by(self, other: Self) -> list[str]:
        """The names of the other's settings under which these examples are of no use."""
        return [name for name, value in self.read_with().items() if other.read_with()[name] != value]

    @abstractmethod
    def contents(self) -> Iterable[Hashable]:
        """For each example, a value that is equal for the same photo under another id."""

    @abstractmethod
    def joined(self, other: Self) -> Self:
        """With the other's classes, and its examples after these. Both were read alike."""

    @abstractmethod
    def fitted(self, earlier: Self | None = None) -> Self:
        """Ready to answer. After a change from `earlier`, it does now whatever may fail or warn.

        Otherwise what is costly waits for its first use, so that a bundle opens quickly.
        """

    # In a bundle. See docs/format.md.

    @abstractmethod
    def own_parts(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The kind's keys of the state file's header, and its arrays."""

    @abstractmethod
    def with_own_parts(self, header: dict[str, Any], arrays: dict[str, Array]) -> Self:
        """The reverse of `own_parts`, for a state that has only what every kind has."""

    def stored(self) -> Stored:
        (own, arrays), manifest = self.own_parts(), self.towers.manifest
        header = {
            "kind": self.KIND,
            "graph": self.graph,
            "space": manifest.space,
            "source": manifest.source,
            "settings": asdict(self.settings),
            "examples": {f.name: [getattr(e, f.name) for e in self.examples] for f in fields(Example)},
            "levels": self.levels,
            "journal": [{k: v for k, v in vars(edit).items() if v or k == "time"} for edit in self.journal],
        }
        return Stored(header | own, arrays, self.thumbnails)

    @classmethod
    def restored(cls, encoder: Encoder, stored: Stored) -> Self:
        header, columns = stored.header, stored.header["examples"]
        absent = [None] * len(columns["id"])
        state = cls(
            encoder=encoder,
            settings=cls.SETTINGS.of(encoder.towers, header["settings"]),
            examples=tuple(map(Example, *(columns.get(f.name, absent) for f in fields(Example)))),
            thumbnails=stored.thumbnails,
            levels=check_levels(header["levels"]),
            journal=tuple(Edit(**edit) for edit in header["journal"]),
        )
        return state.with_own_parts(header, stored.arrays).fitted()

    # The journal

    def noted(self, *edits: Edit) -> Self:
        """With more edits in the journal, whose oldest go when it is full."""
        journal = (*self.journal, *edits)
        sizes = accumulate(1 + len(edit.removed) + len(edit.relabelled) for edit in reversed(journal))
        return replace(self, journal=journal[-max(2, sum(size <= _REMEMBERED for size in sizes)) :])

    def following(self, old: "Taught", verb: str, renamed: Sequence[str] = ()) -> Self:
        """As the next version of `old`, with what differs from that in the journal."""
        before, after = ({e.id: e.label for e in state.examples} for state in (old, self))
        added, removed = after.keys() - before.keys(), [key for key in before if key not in after]
        moved = [] if renamed else [key for key, label in after.items() if before.get(key, label) != label]
        settings = {k: v for k, v in vars(self.settings).items() if v != getattr(old.settings, k)}
        labels = [] if renamed else sorted(set(old.labels) ^ set(self.labels))
        counts = {"added": added, "removed": removed, "relabelled": moved}
        changes = [f"{len(ids):,} {what}" for what, ids in counts.items() if ids]
        changes += [f"{name} {value!s:.40}" for name, value in settings.items()]
        changes += [" to ".join(map(repr, renamed))] * bool(renamed)
        summary = f"{verb}: {', '.join(changes)}" if changes else verb
        edit = Edit(
            summary, removed=removed, relabelled=moved, renamed=renamed, labels=labels, settings=[*settings]
        )
        return replace(self, journal=old.journal).noted(edit)
