"""All that a classifier has been told, each way in which that can change, and the model that follows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np

from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.heads.adapter import Learned
from fewclip.adapters.heads.registry import find_adapter
from fewclip.adapters.model import Model
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.bundle.bundle import Thumbnails
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.classifier.names import Class, ClassNames, with_vectors
from fewclip.runtime.classifier.settings import Settings
from fewclip.runtime.datasets.labels import parse_labels
from fewclip.runtime.encoder.encoder import Encoder
from fewclip.runtime.encoder.image_tower import Reading
from fewclip.runtime.encoder.preprocess import FIXED_VIEWS, crops_centre
from fewclip.runtime.encoder.towers import SWEPT, Towers
from fewclip.runtime.examples import Example, check_limits
from fewclip.runtime.progress import Progress
from fewclip.runtime.taught import Taught
from fewclip.runtime.views.sweep import Sweep

_NONE = Features.empty(0)


@dataclass(frozen=True, eq=False, kw_only=True)
class State(Taught):
    """The settings, classes and examples."""

    KIND, SETTINGS = "classifier", Settings

    settings: Settings
    features: Features = _NONE  # of the examples
    unlabelled: Features = _NONE
    classes: tuple[Class, ...] = ()
    learned: Learned | None = None  # what the adapter's training left
    cut: int | None = None  # the block at which the tower stopped for these features; None is the whole
    centred: bool = False  # whether the tower cut out each picture's centre, as its checkpoint does
    sweep: Sweep | None = None  # how the regions were read in one pass; `cut` is then SWEPT
    #: The "model", and its threshold for each width of rows. Before Python 3.12 a `cached_property` would
    #: hold one lock for all classifiers during a fit, and for ever in a process that is forked meanwhile.
    _cache: dict[str | int, Any] = field(default_factory=dict, init=False)

    @classmethod
    def first(cls, encoder: Encoder, settings: Settings) -> "State":
        return super().first(encoder, settings).moved_to(encoder).at_first_depth()

    @property
    def towers(self) -> Towers:
        return self.encoder.towers.cut(self.cut)

    @property
    def graph(self) -> str:
        return self.towers.graph

    @property
    def reading(self) -> Reading:
        crop, boxes, seed = self.settings.crop, tuple(self.settings.regions.values()), self.settings.seed
        return Reading(crop, self.levels, boxes, self.centred, self.sweep, seed=seed)

    @property
    def vectors(self) -> Array:
        """(examples, d)."""
        return self.features.vectors

    @property
    def labels(self) -> list[str]:
        return [c.label for c in self.classes]

    # Classes and examples

    def with_classes(self, classes: Sequence[Class]) -> "State":
        """Every change of the classes or examples passes here, so that what was learned can follow it."""
        places = {c.label: i for i, c in enumerate(classes)}
        moved = np.array([places.get(label, -1) for label in self.labels], int)
        return replace(self, classes=tuple(classes), learned=self.learned and self.learned.following(moved))

    def declaring(self, labels: ClassNames | None) -> "State":
        """A class whose names change loses its text vector, so that is refused without a text tower."""
        classes = {c.label: c for c in self.classes}
        for label, names in parse_labels(labels).items():
            old = classes.get(label)
            classes[label] = Class(label, names, True, old.text if old and old.names == names else None)
            if classes[label].text is None:
                self.towers.require_text("a class's name")
        check_limits(len(classes), 0)
        return self.with_classes(list(classes.values()))

    def with_text(self, progress: Progress | None = None) -> "State":
        """With a text vector for each class. Without a text tower, one that lacks it lives by its photos."""
        towers, adapter = self.towers, find_adapter(self.settings.adapter)
        wanting, taught = [c.label for c in self.classes if c.text is None], {e.label for e in self.examples}
        if not (towers.knows_names or adapter.works_without_text) or (wanting and adapter.needs_names):
            towers.require_text(f"adapter {self.settings.adapter}")
        if untaught := [label for label in wanting if label not in taught]:
            towers.require_text(f"{untaught[0]!r}, a class without photos,")
        if wanting and towers.has_text:
            return replace(
                self, classes=with_vectors(towers.text, self.classes, self.settings.templates, progress)
            )
        classes = (replace(c, declared=False) if c.text is None else c for c in self.classes)
        return replace(self, classes=tuple(classes))

    def without_text(self) -> "State":
        """With each class's text vector left for the caller to fill."""
        return replace(self, classes=tuple(replace(c, text=None) for c in self.classes))

    def adding(
        self,
        examples: Sequence[Example],
        features: Features,
        thumbnails: Thumbnails,
        earlier: Sequence[Class],
    ) -> "State":
        """With more examples. A class that they create takes its names and text vector from `earlier`."""
        present, known = set(self.labels), {c.label: c for c in earlier}
        fresh = parse_labels([*dict.fromkeys(e.label for e in examples if e.label not in present)])
        new = [known.get(label) or Class(label, names, declared=False) for label, names in fresh.items()]
        state = self.with_classes([*self.classes, *new])
        return state.with_examples(examples, thumbnails, features=self.features.joined(features))

    def emptied(self) -> "State":
        return replace(super().emptied(), learned=None)

    def without_unlabelled(self) -> "State":
        return replace(self, unlabelled=Features.empty(self.towers.dim))

    def moved_to(self, encoder: Encoder) -> "State":
        if len(self.unlabelled):
            warn("the unlabelled photos are of no use to another model; give them again with --unlabelled")
        state, empty = super().moved_to(encoder).without_text(), Features.empty(encoder.towers.dim)
        state = replace(state, features=empty, unlabelled=empty, cut=encoder.towers.block, sweep=None)
        return state.centring(self.settings.centre_crop)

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
        moved = Taught.relabelled(self.with_classes([*self.classes, *fresh]), ids, label)
        moved = moved._without_empty_classes()
        check_limits(len(moved.classes), 0)
        return moved

    def renamed(self, old: str, new: str) -> "State":
        """Only the label changes: the class keeps its names and its text vector."""
        if new in self.labels:
            state = self.relabelled(self.ids_of(old), new)
            return state.without_label(old) if old in state.labels else state
        classes = tuple(replace(c, label=new) if c.label == old else c for c in self.classes)
        return replace(Taught.relabelled(self, self.ids_of(old), new), classes=classes)

    def contents(self) -> Iterator[tuple[str, bytes]]:
        return ((e.label, vector.tobytes()) for e, vector in zip(self.examples, self.vectors, strict=True))

    def joined(self, other: "State") -> "State":
        other = other.at_depth(self.cut)
        if other.settings.templates != self.settings.templates and self.towers.has_text:
            other = other.without_text()
        declared = [c for c in other.classes if c.declared and c.label not in self.labels]
        state = self.with_classes([*self.classes, *declared])
        features = other.features.with_views(FIXED_VIEWS * self.settings.views)
        return state.adding(other.examples, features, other.thumbnails, other.classes)

    # How photos are read

    def centring(self, wanted: bool) -> "State":
        """Reading only the centre if that is `wanted`, and if this tower's checkpoint does."""
        return replace(self, centred=wanted and crops_centre(self.encoder.towers.manifest.image))

    def swept(self, sweep: Sweep | None) -> "State":
        """This state, which has no examples, for regions read in one pass or, with None, as crops."""
        if sweep == self.sweep:
            return self
        state = self.at_first_depth()
        return replace(state.at_depth(SWEPT), sweep=sweep) if sweep else state

    def at_depth(self, depth: int | None) -> "State":
        """For a tower that stops after this block. Only new photos can take it deeper."""
        old, new = self.towers, self.encoder.towers.cut(depth)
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
        state = replace(self.without_text(), features=moved(self.features), unlabelled=unlabelled)
        return replace(state, learned=None, cut=new.block, sweep=None)

    def at_first_depth(self) -> "State":
        """At the depth that the settings give. "auto" has to see the whole tower before it can choose."""
        depth, whole = self.settings.depth, self.encoder.towers
        if depth == "auto" and whole.depth is None:
            whole.cut(1)  # raises, with the remedy
        return self.at_depth(depth if isinstance(depth, int) else None)

    def with_settings(self, changes: Mapping[str, Any]) -> "State":
        state = super().with_settings(changes)
        return state.centring(state.settings.centre_crop) if "centre_crop" in changes else state

    def outdated_by(self, other: "State") -> list[str]:
        old, new = self.settings, other.settings
        # Regions share their examples, so they can move. Labelled boxes suit regions, and frames do not.
        of_boxes = self.examples and new.regions and all("#xywh=" in e.source for e in self.examples)
        differences = {
            "crop": new.crop != old.crop or (bool(new.regions) != bool(old.regions) and not of_boxes),
            "centre crop": other.centred != self.centred,
            "range": other.levels != self.levels,
            "number of views": new.views > old.views,
        }
        return [name for name, differs in differences.items() if differs]

    def configured(self, changes: Mapping[str, Any], rereading: bool = False) -> "State":
        state = super().configured(changes, rereading)
        old, new = self.settings, state.settings
        if set(self.outdated_by(state)) - {"number of views"}:  # unlabelled photos have no views
            state = state.without_unlabelled()
        if new.views < old.views:
            state = replace(state, features=state.features.with_views(0))
        if (new.adapter, new.options, new.seed) != (old.adapter, old.options, old.seed):
            state = replace(state, learned=None)
        if rereading:  # new photos may take the tower deeper, where it can use names again
            state = state if state.cut is None else state.emptied().at_first_depth()
        elif new.depth != old.depth or (self.sweep and not self.examples):
            state = state.at_first_depth()
        if "templates" in changes:  # without a text tower, a slim bundle would lose its text vectors
            state.towers.require_text("--templates")
        return state if new.templates == old.templates else state.without_text()

    def read_with(self) -> dict[str, object]:
        regions = self.sweep or ("as crops" if self.settings.regions else None)
        return {
            "crop": self.settings.crop,
            "centre-crop": self.centred,
            "regions": regions,
            "range": self.levels,
        }

    def reading_as(self, other: "State") -> "State":
        state = replace(super().reading_as(other), centred=other.centred)
        return state.swept(other.sweep if self.settings.regions else None)

    # In a bundle

    def text_matrix(self) -> Array:
        """(k, d), with zeros for a class that has no text vector."""
        text = np.zeros((len(self.classes), self.vectors.shape[1]), np.float32)
        for row, c in zip(text, self.classes, strict=True):
            row[:] = 0 if c.text is None else c.text
        return text

    def own_parts(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header, arrays = self.learned.stored() if self.learned else ({}, {})
        header = header | {
            "classes": [{"label": c.label, "names": c.names, "declared": c.declared} for c in self.classes],
            "groups": [group.block for group in self.towers.manifest.groups],
            "cut": self.cut,
            "centred": self.centred,
            "sweep": self.sweep and astuple(self.sweep),
        }
        features = self.features.stored("vectors", "") | self.unlabelled.stored("unlabelled", "unlabelled_")
        return header, {"text": self.text_matrix(), **features, **arrays}

    def with_own_parts(self, header: dict[str, Any], arrays: dict[str, Array]) -> "State":
        trainer = find_adapter(self.settings.adapter).trainer
        features = Features.restored(arrays, "vectors", "")
        unlabelled = Features.restored(arrays, "unlabelled", "unlabelled_")
        if header["groups"] != [group.block for group in self.towers.manifest.groups]:  # pooled elsewhere
            features, unlabelled = features.narrowed(), unlabelled.narrowed()
        return replace(
            self.centring(header["centred"]),
            features=features,
            unlabelled=unlabelled,
            classes=tuple(
                Class(c["label"], tuple(c["names"]), c["declared"], text if text.any() else None)
                for c, text in zip(header["classes"], arrays["text"], strict=True)
            ),
            learned=trainer.restore(header, arrays) if trainer else None,
            cut=header["cut"],
            sweep=Sweep(tuple(sweep[0]), *sweep[1:]) if (sweep := header["sweep"]) else None,
        )

    # The model

    def targets(self) -> Array:
        """(examples,): each one's class."""
        places = {label: i for i, label in enumerate(self.labels)}
        return np.array([places[example.label] for example in self.examples], np.int64)

    def task(self) -> Task:
        """As the arrays that adapters learn from. One bare vector makes it a task of vectors alone."""
        examples, unlabelled, towers = self.features, self.unlabelled, self.towers
        arrays = self.text_matrix(), examples.vectors, self.targets(), unlabelled.vectors, towers.background
        task = Task(*arrays, towers.manifest.logit_scale)
        if examples.origins.are_known:
            task = replace(task, origins=examples.origins)
        if not (len(examples) and examples.all_wide and (unlabelled.all_wide or not towers.widths)):
            return task

        def groups(features: Features) -> tuple[Array, ...]:
            pooled = features.pooled if len(features) else examples.pooled[:0]
            return tuple(np.split(pooled, np.cumsum(towers.widths), axis=1)[:-1])

        views = examples.views if examples.views.shape[1] else None
        return replace(task, pooled=groups(examples), unlabelled_pooled=groups(unlabelled), views=views)

    def _fits_as(self, other: "State") -> bool:
        """Whether the two differ only in what no fit depends on, such as labels or the false-reject rate."""
        ours, theirs = (
            [id(part) for part in (s.features, s.unlabelled, s.learned, *(c.text for c in s.classes))]
            + [replace(s.settings, reject=None, regions={}), s.targets().tolist()]
            for s in (self, other)
        )
        return ours == theirs

    def fitted(self, earlier: "State | None" = None) -> "State":
        """After a change it is fitted now, so that no prediction waits, and with the earlier model's work."""
        if earlier is None:
            return self
        state, model, reject = self, earlier._cache.get("model"), self.settings.reject
        if self._fits_as(earlier):
            state._cache["model"] = model
            if model and reject == earlier.settings.reject:
                return state
        elif (state := self.with_text()).classes:
            state._cache["model"] = state._fit(model if self.cut == earlier.cut else None)
        model = state.model if state.classes else None
        if model and reject and (caveat := model.threshold_caveat(reject)):
            warn(caveat, setting="reject")
        return state

    def _fit(self, earlier: Model | None) -> Model:
        settings, gpu = self.settings, self.towers.device in ("cuda", "tensorrt")
        return Model(self.task(), settings.adapter, settings.options, self.learned, gpu, earlier)

    def require_classes(self) -> None:
        """Raise if there is nothing to answer with."""
        if not self.classes:
            raise FewclipError(
                "there are no classes", "give class names (--label) or photos in class folders"
            )

    @property
    def model(self) -> Model:
        model: Model | None = self._cache.get("model")
        if model is None:
            self.require_classes()
            model = self._cache["model"] = self._fit(None)
        return model

    def threshold_of(self, model: Model) -> float:
        """The novelty past which an image is unknown, for the model or for its form for bare vectors."""
        if (width := model.task.width) not in self._cache:
            self._cache[width] = model.threshold(self.settings.reject)
        return float(self._cache[width])
