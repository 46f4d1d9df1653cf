"""All that a classifier has been told, as an immutable value, and each way in which it can change."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np

from fewclip.adapters.heads.adapter import Learned
from fewclip.adapters.heads.registry import find_adapter
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.bundle.bundle import Stored, Thumbnails
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.classifier.settings import Settings, check_settings
from fewclip.runtime.datasets.labels import parse_labels
from fewclip.runtime.encoder.preprocess import FIXED_VIEWS, crops_centre
from fewclip.runtime.encoder.towers import SWEPT, Towers
from fewclip.runtime.examples import Example, check_limits
from fewclip.runtime.taught import Taught
from fewclip.runtime.views.sweep import Sweep

KIND = "classifier"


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

    examples: Sequence[Example]
    features: Features
    thumbnails: Thumbnails = field(default_factory=dict)
    random_views: Array | None = None  # (n, views, d), for an adapter that trains on them


@dataclass(frozen=True, eq=False, kw_only=True)
class State(Taught):
    """The settings, classes and examples. A change returns a new state."""

    settings: Settings
    features: Features  # of the examples
    unlabelled: Features
    classes: tuple[Class, ...] = ()
    learned: Learned | None = None  # what the adapter's training left
    cut: int | None = None  # the block at which the tower stopped for these features; None is the whole
    centred: bool = False  # whether the tower cut out each picture's centre, as its checkpoint does
    sweep: Sweep | None = None  # how the regions were read in one pass; `cut` is then SWEPT

    @property
    def vectors(self) -> Array:
        """(examples, d)."""
        return self.features.vectors

    @property
    def labels(self) -> list[str]:
        return [c.label for c in self.classes]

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
        fresh = parse_labels([*dict.fromkeys(e.label for e in batch.examples if e.label not in present)])
        new_classes = [
            known.get(label) or Class(label, names, declared=False) for label, names in fresh.items()
        ]
        return replace(
            self.with_classes([*self.classes, *new_classes]),
            examples=(*self.examples, *batch.examples),
            features=self.features.joined(batch.features),
            thumbnails={**self.thumbnails, **batch.thumbnails},
        )

    def emptied(self) -> "State":
        """Without any example, or anything that was learned from them."""
        return replace(self.keeping(np.zeros(0, int)), learned=None)

    def emptied_for(self, towers: Towers) -> "State":
        if len(self.unlabelled):
            warn("the unlabelled photos are of no use to another model; give them again with --unlabelled")
        empty = Features.empty(towers.dim)
        state = replace(self.emptied().without_text(), features=empty, unlabelled=empty)
        return replace(state, cut=towers.block, sweep=None).centring(towers, self.settings.centre_crop)

    def centring(self, towers: Towers, wanted: bool) -> "State":
        """Reading only the centre if that is `wanted`, and if this tower's checkpoint does."""
        return replace(self, centred=wanted and crops_centre(towers.manifest.image))

    def swept(self, whole: Towers, sweep: Sweep | None) -> "State":
        """This state, which has no examples, for regions read in one pass or, with None, as crops."""
        if sweep == self.sweep:
            return self
        state = self.at_first_depth(whole)
        return replace(state.at_depth(whole, SWEPT), sweep=sweep) if sweep else state

    def without_text(self) -> "State":
        """With each class's text vector left for the caller to fill."""
        return replace(self, classes=tuple(replace(c, text=None) for c in self.classes))

    def _without_empty_classes(self) -> "State":
        taught = {example.label for example in self.examples}
        return self.with_classes([c for c in self.classes if c.declared or c.label in taught])

    def keeping(self, kept: Array) -> "State":
        return replace(super().keeping(kept), features=self.features.taking(kept))._without_empty_classes()

    def without_label(self, label: str) -> "State":
        state = super().without_label(label)
        return state.with_classes([c for c in state.classes if c.label != label])

    def relabelled(self, ids: Collection[str], label: str) -> "State":
        """A class that photos created may go."""
        fresh = [] if label in self.labels else [Class(label, parse_labels([label])[label], declared=False)]
        moved = Taught.relabelled(
            self.with_classes([*self.classes, *fresh]), ids, label
        )._without_empty_classes()
        check_limits(len(moved.classes), 0)
        return moved

    def renamed(self, old: str, new: str) -> "State":
        """Only the label changes: the class keeps its names and its text vector."""
        if new in self.labels:
            state = self.relabelled(self.ids_of(old), new)
            return state.without_label(old) if old in state.labels else state
        classes = tuple(replace(c, label=new) if c.label == old else c for c in self.classes)
        return replace(Taught.relabelled(self, self.ids_of(old), new), classes=classes)

    def at_depth(self, whole: Towers, depth: int | None) -> "State":
        """For a tower that stops after this block. Only new photos can take it deeper."""
        old, new = whole.cut(self.cut), whole.cut(depth)
        if new.block == old.block:
            return self
        shallower = len(new.widths) < len(old.widths) and new.block != SWEPT
        if self.examples and not (shallower and self.features.all_wide):
            raise FewclipError(
                f"the stored examples lack the features of depth {new.depth}", "give the photos again"
            )

        def moved(features: Features) -> Features:
            possible = shallower and features.all_wide
            return features.cut(old.widths, len(new.widths)) if possible else Features.empty(new.dim)

        if len(unlabelled := moved(self.unlabelled)) < len(self.unlabelled):
            warn(f"the unlabelled photos lack the features of depth {new.depth}, and go; give them again")
        features = moved(self.features)
        state = replace(self.without_text(), features=features, unlabelled=unlabelled)
        return replace(state, learned=None, cut=new.block, sweep=None)

    def at_first_depth(self, whole: Towers) -> "State":
        """At the depth that the settings give. "auto" has to see the whole tower before it can choose."""
        depth = self.settings.depth
        if depth == "auto" and whole.depth is None:
            whole.cut(1)  # raises, with the remedy
        return self.at_depth(whole, depth if isinstance(depth, int) else None)

    def configured(self, towers: Towers, changes: Mapping[str, Any], rereading: bool = False) -> "State":
        old, new = self.settings, self.settings.changed(changes)
        levels = self.levels if new.range == old.range else new.range
        centred = self.centring(towers, new.centre_crop).centred if "centre_crop" in changes else self.centred
        # Regions share their examples, so they can move. Labelled boxes suit regions, and frames do not.
        of_boxes = self.examples and new.regions and all("#xywh=" in e.source for e in self.examples)
        outdated = {
            "crop": new.crop != old.crop or (bool(new.regions) != bool(old.regions) and not of_boxes),
            "centre crop": centred != self.centred,
            "range": levels != self.levels,
            "number of views": new.views > old.views,
        }
        for name in (
            name for name, differs in outdated.items() if differs and self.examples and not rereading
        ):
            raise FewclipError(f"the stored examples were read with another {name}", "give the photos again")
        state = replace(self, settings=new, levels=levels, centred=centred)
        if outdated["crop"] or outdated["centre crop"] or outdated["range"]:
            state = replace(state, unlabelled=Features.empty(state.vectors.shape[1]))
        if new.views < old.views:
            state = replace(state, features=state.features.with_views(0))
        if (new.adapter, new.options, new.seed) != (old.adapter, old.options, old.seed):
            state = replace(state, learned=None)
        if rereading:  # new photos may take the tower deeper, where it can use names again
            state = state if state.cut is None else state.emptied().at_first_depth(towers)
        elif new.depth != old.depth or (self.sweep and not self.examples):
            state = state.at_first_depth(towers)
        if "templates" in changes:  # without a text tower, a slim bundle would lose its text vectors
            towers.cut(state.cut).require_text("--templates")
        return state if new.templates == old.templates else state.without_text()

    def reading(self) -> dict[str, object]:
        regions = self.sweep or ("as crops" if self.settings.regions else None)
        return {
            "crop": self.settings.crop,
            "centre-crop": self.centred,
            "regions": regions,
            **super().reading(),
        }

    def reading_as(self, towers: Towers, other: "State") -> "State":
        state = replace(super().reading_as(towers, other), centred=other.centred)
        return state.swept(towers, other.sweep if self.settings.regions else None)

    def contents(self) -> Iterator[tuple[str, bytes]]:
        return ((e.label, vector.tobytes()) for e, vector in zip(self.examples, self.vectors, strict=True))

    def joined(self, towers: Towers, other: "State") -> "State":
        other = other.at_depth(towers, self.cut)
        if other.settings.templates != self.settings.templates and towers.cut(self.cut).has_text:
            other = other.without_text()
        declared = [c for c in other.classes if c.declared and c.label not in self.labels]
        batch = Batch(
            other.examples, other.features.with_views(FIXED_VIEWS * self.settings.views), other.thumbnails
        )
        return self.with_classes([*self.classes, *declared]).adding(batch, other.classes)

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

    def stored(self, towers: Towers) -> Stored:
        learned_header, learned_arrays = self.learned.stored() if self.learned else ({}, {})
        header = self.header() | {
            "classes": [{"label": c.label, "names": c.names, "declared": c.declared} for c in self.classes],
            "groups": [group.block for group in towers.manifest.groups],
            "cut": self.cut,
            "centred": self.centred,
            "sweep": self.sweep and astuple(self.sweep),
        }
        arrays = {
            "text": self.text_matrix(),
            **self.features.stored("vectors", ""),
            **self.unlabelled.stored("unlabelled", "unlabelled_"),
        }
        graph = towers.cut(self.cut).graph
        return Stored(header | learned_header, arrays | learned_arrays, self.thumbnails, KIND, graph)

    @classmethod
    def restored(cls, towers: Towers, stored: Stored) -> "State":
        header, arrays, shared = stored.header, stored.arrays, cls.shared_fields(stored, Settings)
        settings = check_settings(**header["settings"])
        trainer = find_adapter(settings.adapter).trainer
        features = Features.restored(arrays, "vectors", "")
        unlabelled = Features.restored(arrays, "unlabelled", "unlabelled_")
        if header["groups"] != [group.block for group in towers.manifest.groups]:  # pooled at other blocks
            features, unlabelled = features.narrowed(), unlabelled.narrowed()
        return cls(
            **shared,
            settings=settings,
            features=features,
            unlabelled=unlabelled,
            classes=tuple(
                Class(c["label"], tuple(c["names"]), c["declared"], text if text.any() else None)
                for c, text in zip(header["classes"], arrays["text"], strict=True)
            ),
            learned=trainer.restore(header, arrays) if trainer else None,
            cut=header["cut"],
            sweep=Sweep(tuple(sweep[0]), *sweep[1:]) if (sweep := header["sweep"]) else None,
        ).centring(towers, header["centred"])
