"""`Model`: what every kind can do. A kind adds how it learns from photos, and how it answers."""

import contextlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from inspect import signature
from pathlib import Path
from typing import Any, ClassVar, Generic, overload

from typing_extensions import Self, TypeVar

from fewclip.base.errors import FewclipError
from fewclip.base.threads import Lock
from fewclip.runtime.answers import Answer, Evaluation, counted
from fewclip.runtime.bundle import archive, bundle
from fewclip.runtime.bundle.manifest import Manifest
from fewclip.runtime.encoder.encoder import Encoder, PathLike, as_encoder
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.examples import Example, ExampleKeys, check_ids, find_examples
from fewclip.runtime.images.image import ImageLike, Images, is_image
from fewclip.runtime.merge import merged, updated
from fewclip.runtime.progress import Progress
from fewclip.runtime.taught import Taught
from fewclip.runtime.views.regions import Box

S = TypeVar("S", bound=Taught, default=Any)
A = TypeVar("A", bound=Answer, default=Any)


class Model(ABC, Generic[S, A]):
    """Every change is all or nothing, and threads may predict while another teaches. See docs/api.md."""

    #: Its name in a manifest, and in the table of kinds.
    KIND: ClassVar[str]
    #: What `refit` takes beside the settings.
    REFIT_KEYWORDS: ClassVar[tuple[str, ...]] = ()
    STATE: ClassVar[type[Any]]
    ANSWER: ClassVar[type[Answer]]

    def __init__(self, encoder: Encoder | PathLike, arguments: Mapping[str, Any]) -> None:
        """The settings are picked from the `arguments` of the kind's constructor."""
        encoder, kind = as_encoder(encoder), self.STATE.SETTINGS
        settings = kind.of(
            encoder.towers, {setting.name: arguments[setting.name] for setting in fields(kind)}
        )
        self._state: S = self.STATE.first(encoder, settings)
        self._origins: dict[Path, str] = {}  # the revision at which each bundle was last loaded or saved
        self._changing = Lock()  # readers need none, as a change swaps one reference

    @classmethod
    def holding(cls, state: S, origins: Mapping[Path, str] | None = None) -> Self:
        """A model of a state such as another's `fitted`."""
        model = cls.__new__(cls)
        model._state, model._origins, model._changing = state, dict(origins or {}), Lock()
        return model

    @classmethod
    def _restored(cls, encoder: Encoder, stored: bundle.Stored, origins: dict[Path, str]) -> Self:
        return cls.holding(cls.STATE.restored(encoder, stored), origins)

    def __copy__(self) -> Self:
        """From here on each has its own history, so neither can save over the other's examples."""
        return self.holding(self._state, self._origins)

    def __deepcopy__(self, _: object) -> Self:
        """It holds its thumbnails too, whose files a later save of the bundle may remove."""
        state = self._state
        pictures = {key: picture for key in state.thumbnails if (picture := state.thumbnail(key))}
        return self.holding(replace(state, thumbnails=pictures), self._origins)

    def __reduce__(self) -> tuple[Any, ...]:
        with self._changing:
            return self._restored, (self.encoder, self._state.stored(), dict(self._origins))

    def _become(self, state: S) -> None:
        if state is not self._state:
            self._state = state.fitted(self._state)

    def _change(self, verb: str, step: Callable[[S], S], renamed: Sequence[str] = ()) -> list[str]:
        """Make the next state, note it in the journal, fit it, and swap. Returns the new examples' ids."""
        with self._changing:
            old = self._state
            if (state := step(old)) is not old:
                self._become(state.following(old, verb, renamed))
            return _new_ids(old, self._state)

    # What it holds

    @property
    def encoder(self) -> Encoder:
        """What turns images into features for this model."""
        return self._state.encoder

    @property
    def fitted(self) -> S:
        """Its present state, which never changes. The form of that may, from release to release."""
        return self._state

    @property
    def version(self) -> str:
        """It changes with every change, and every answer carries it."""
        return self._state.version

    @property
    def labels(self) -> list[str]:
        """The classes, in the order in which they came."""
        return self._state.labels

    @property
    def examples(self) -> list[Example]:
        """The photos that were taught, in the order in which they came."""
        return list(self._state.examples)

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's keywords. `range` is the one in use, even if it was taken from the examples."""
        state = self._state
        return asdict(state.settings) | {"range": state.levels}

    @property
    def regions(self) -> dict[str, Box]:
        """Each region's (x, y, width, height) in fractions of the frame."""
        return dict(self._state.settings.regions)

    @property
    def columns(self) -> tuple[str, ...]:
        """The keys of its answers' `as_row`, in the order of the CSV's columns."""
        return self.ANSWER.COLUMNS

    def thumbnail(self, example_id: str) -> bytes | None:
        """An example's small JPEG, if there is one."""
        return self._state.thumbnail(example_id)

    def describe(self) -> dict[str, Any]:
        """What `fewclip info --json` prints. `classes` has each label's number of examples."""
        counts = Counter(example.label for example in self.examples)
        own = {"kind": self.KIND, "version": self.version, **self.settings}
        return self.encoder.describe() | own | {"classes": {label: counts[label] for label in self.labels}}

    def summary(self) -> str:
        """What it holds, in a few words."""
        return f"{counted(len(self.labels), 'class')}, {counted(len(self.examples), 'example')}"

    # Teaching

    @abstractmethod
    def fit(self, images: Images, *, progress: Progress | None = None) -> Self:
        """Replace the examples with a labelled set's."""

    @abstractmethod
    def add(
        self,
        images: Images,
        label: Any = None,
        *,
        region: str | None = None,
        progress: Progress | None = None,
    ) -> list[str]:
        """Learn more at once, and return the new ids. Without a label, `images` are taken as by `fit`.

        `region` names the one that the label is about.
        """

    @abstractmethod
    def _refitted(self, state: S, images: Images | None, progress: Progress | None, **more: Any) -> S:
        """`state`, which has the new settings, fitted on these images or on its own examples."""

    @classmethod
    def keywords(cls) -> set[str]:
        """Those that `refit` takes: the constructor's, and a few of the kind's own."""
        return {*signature(cls).parameters, *cls.REFIT_KEYWORDS} - {"encoder"}

    def refit(
        self, images: Images | None = None, *, progress: Progress | None = None, **keywords: Any
    ) -> Self:
        """Change settings and fit, in one step, as `fewclip fit` does. Without `images` the examples stay."""
        more = {name: keywords.pop(name) for name in self.REFIT_KEYWORDS if name in keywords}

        def step(old: S) -> S:
            return self._refitted(old.configured(keywords, images is not None), images, progress, **more)

        self._change("fit", step)
        return self

    def configure(self, **settings: Any) -> None:
        """Change settings that need neither the photos nor training, such as `reject`."""
        self._change("configure", lambda old: old.configured(settings))

    def moved_to(self, encoder: Encoder) -> Self:
        """A model on another tower, with these settings and no examples, which is yet to be fitted."""
        return self.holding(self._state.moved_to(encoder))

    def remove(self, ids: str | Iterable[str] | None = None, *, label: str | None = None) -> None:
        """Forget examples by id, or a whole class."""
        if ids is not None and label is None:
            self._change("remove", lambda old: old.without(check_ids(old.examples, ids)))
        elif label is not None and ids is None:
            self._change("remove", lambda old: old.without_label(old.clean_label(label)))
        else:
            raise FewclipError("remove takes example ids or a label", "give exactly one of the two")

    def rename(self, old: str, new: str) -> None:
        """Change a class's label, and no answer."""
        self._rename("rename", old, new, joining=False)

    def relabel(
        self, examples: ExampleKeys | None = None, to: str | None = None, *, label: str | None = None
    ) -> None:
        """Move examples, by id or path, `to` another class; or join the whole class `label` with that one."""
        if to is not None and examples is None and label is not None:
            self._rename("relabel", label, to, joining=True)
            return
        if to is None or examples is None or label is not None:
            raise FewclipError(
                "relabel takes examples or a label, and the class to move them to", "give both"
            )

        def step(old: S) -> S:
            state = old.relabelled(find_examples(old.examples, examples), old.clean_label(to))
            state.warn_of_lookalikes(old.labels)
            return state

        self._change("relabel", step)

    def _rename(self, verb: str, old: str, new: str, joining: bool) -> None:
        old, new = self._state.clean_label(old), self._state.clean_label(new)

        def step(before: S) -> S:
            before.index(old)
            if old == new:
                return before
            if joining and new not in before.labels:
                raise FewclipError(
                    f"there is no class {new!r} to join {old!r} with", "check its spelling, or use `rename`"
                )
            if not joining and new in before.labels:
                raise FewclipError(
                    f"there is a class {new!r} already",
                    "choose another label, or join the two with `relabel`",
                )
            state = before.renamed(old, new)
            state.warn_of_lookalikes(before.labels)
            return state

        self._change(verb, step, (old, new))

    # Several devices, and going back

    def _read(self, other: "Model | PathLike") -> S:
        """Another model's state, a bundle's or a lone state file's, as these towers would load it."""
        if isinstance(other, Model):
            name, stored = "the other model", other.fitted.stored()
        else:
            name, stored = str(other), bundle.read_any_state(Path(other))
        bundle.check_suits(stored.header, name, self.KIND, self.encoder.towers.manifest)
        with bundle.reading(Path(name)):
            return self._state.restored(self.encoder, stored)

    def merge(self, other: "Model | PathLike") -> list[str]:
        """Take on the classes, examples and corrected labels of another model or bundle. Returns the new ids.

        The settings stay, and so does whatever was removed or relabelled here.
        """
        theirs = self._read(other)
        with self._changing:
            old = self._state
            self._become(merged(old, theirs))
            return _new_ids(old, self._state)

    def update(self, state: "Model | PathLike") -> list[str]:
        """Become a newer model or bundle, for which its state file is enough, but keep the changes made here.

        Returns the ids of the examples that only this one had. A warning names each real conflict.
        """
        newer = self._read(state)
        with self._changing:
            self._become(updated(self._state, newer))
            return _new_ids(newer, self._state)

    def restore(self, state: "Model | PathLike") -> None:
        """Become exactly an earlier model, bundle or state file. That is a change, with a new version."""
        earlier = self._read(state)

        def step(old: S) -> S:
            pictures = bundle.thumbnails_of(old.thumbnails, earlier.ids)
            return replace(earlier, thumbnails={**earlier.thumbnails, **pictures})

        self._change(f"rollback to {earlier.version}", step)

    # Asking

    @abstractmethod
    def predict_iter(self, images: Images) -> Iterator[A | FewclipError]:
        """Lazily and in order: each image's answer, or its error.

        A list is read a few images ahead, on all cores. An iterator, which may be a camera, is asked for an
        image only once the last answer has been taken.
        """

    @overload
    def predict(self, images: ImageLike) -> A: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, images: Iterable[ImageLike]) -> list[A]: ...
    @overload
    def predict(self, images: ImageLike, *, boxes: Iterable[Sequence[float]]) -> list[A]: ...
    def predict(self, images: Images, *, boxes: Iterable[Sequence[float]] | None = None) -> A | list[A]:
        """One image gives one answer, and a list gives a list. An image that cannot be read raises.

        One image's `boxes`, each (x, y, width, height) in fractions of the frame, give a list too.
        """
        if boxes is not None:
            return self._predict_boxes(images, boxes)
        answers = []
        for result in self.predict_iter(images):
            if isinstance(result, FewclipError):
                raise result
            answers.append(result)
        return answers[0] if is_image(images) else answers

    def _predict_boxes(self, image: Images, boxes: Iterable[Sequence[float]]) -> list[A]:
        raise FewclipError(f"this {self.KIND} takes no boxes", "give it regions with `fewclip fit --region`")

    def failure(self, error: FewclipError) -> dict[str, Any]:
        """In place of `as_json`, for an image that cannot be read. Where there is a verdict, it is "fail"."""
        return {"error": str(error), "version": self.version}

    @abstractmethod
    def evaluate(self, images: Images | None = None, *, progress: Progress | None = None) -> Evaluation:
        """Score a labelled set or, without one, the examples, each held out in turn."""

    # Keeping

    def save(self, path: PathLike, slim: bool = False, *, force: bool = False) -> None:
        """Write a bundle. Replacing examples or changes that this model has not seen takes `force`."""
        place = Path(path).resolve()
        with self._changing:
            state, seen = self._state, self._origins.get(place)
            towers = state.encoder.towers.slimmed(state.graph) if slim else state.encoder.towers
            self._origins[place] = bundle.save_bundle(
                Path(path), towers.files, towers.manifest, state.stored(), force, seen
            )
            if slim and towers.files.parent.resolve() == place:  # it has just lost its other files
                self._state = replace(state, encoder=Encoder.of(towers, place, towers.device, towers.threads))

    @classmethod
    def load(
        cls,
        path: PathLike,
        encoder: Encoder | PathLike | None = None,
        *,
        device: str = "auto",
        threads: int | None = None,
    ) -> Self:
        """Open a bundle, with its own encoder or any other of the same embedding space."""
        if not (encoder is None or isinstance(encoder, Encoder)):
            encoder = Encoder(encoder, device, threads)
        folder = archive.folder_of(path := Path(path))

        def read(manifest: Manifest) -> Any:
            stored = bundle.read_state(folder, manifest)
            chosen = encoder or Encoder.of(Towers(folder, manifest, device, threads), path, device, threads)
            bundle.check_suits(stored.header, str(path), cls.KIND, chosen.towers.manifest)
            with bundle.reading(bundle.state_path(folder, manifest)):
                return cls._restored(chosen, stored, {path.resolve(): str(manifest.state)})

        model: Self = bundle.read_current(folder, read)
        return model

    @classmethod
    @contextlib.contextmanager
    def edit(cls, path: PathLike, *, device: str = "auto", threads: int | None = None) -> Iterator[Self]:
        """Load, change and save a bundle while other writers wait. An exception saves nothing."""
        place = Path(path).absolute()  # the block may change the directory
        with bundle.turn_to_change(Path(path)):
            model = cls.load(path, device=device, threads=threads)
            loaded = model.version
            yield model
            if model.version != loaded:
                model.save(place)


def _new_ids(old: Taught, new: Taught) -> list[str]:
    known = old.ids
    return [example.id for example in new.examples if example.id not in known]
