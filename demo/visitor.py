"""One visitor's classifier and the photo on trial."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

from fewclip.demo.limits import MAX_CLASSES, MAX_PHOTOS
from fewclip.runtime import Classifier, Encoder, FewclipError

REJECT = 0.05


@dataclass(frozen=True)
class Source:
    """What the demo was started on. It is all that visitors share."""

    encoder: Encoder
    bundle: Path | None
    slim: bool


class Photo(bytes):
    """A file's content. The runtime calls it by `name`, which is never used as a path."""

    name: str

    def __new__(cls, content: bytes, name: str) -> "Photo":
        photo = super().__new__(cls, content)
        photo.name = name
        return photo


@dataclass(frozen=True, eq=False)
class Trial:
    photo: Photo
    vector: Any
    milliseconds: float


def _clean(label: str) -> str:
    if not label.strip():
        raise FewclipError("the class name is empty", "type a name, such as cat")
    return normalize("NFC", label.strip())


class Visitor:
    """Changes take turns. Asking needs no lock, because a classifier answers while it is being taught."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.classifier = (
            Classifier.load(source.bundle, source.encoder)
            if source.bundle
            else Classifier(source.encoder, reject=REJECT)
        )
        self.turn = threading.RLock()
        self.cancel = threading.Event()
        self.notes: list[str] = []  # warnings and refusals that the page has yet to show
        self.tab = "teach"
        self.unfolded: set[str] = set()  # the classes whose galleries show every photo
        self._reject = self.classifier.reject or REJECT
        self._saved_labels = self.classifier.labels
        self._others: dict[str, Classifier] = {}  # other adapters, on the present examples
        self._waiting: list[str] = []  # a slim bundle cannot hold a class until it has a photo
        self._photo: Photo | None = None
        self._trial: Trial | None = None

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys([*self.classifier.labels, *self._waiting]))

    @contextmanager
    def _changing(self) -> Iterator[Classifier]:
        with self.turn:
            yield self.classifier
            self._others = {}

    def _check_room(self, labels: Iterable[str], photos: int) -> None:
        if len({*self.labels, *labels}) > max(MAX_CLASSES, len(self.labels)):
            raise FewclipError(f"the demo takes at most {MAX_CLASSES} classes", "use `fewclip fit` for more")
        if photos and len(self.classifier.examples) + photos > MAX_PHOTOS:
            raise FewclipError(f"the demo takes at most {MAX_PHOTOS:,} photos", "use `fewclip add` for more")

    def name_classes(self, typed: str) -> None:
        """Add the classes in a comma-separated list."""
        labels = [_clean(part) for part in [p for p in typed.split(",") if p.strip()] or [""]]
        with self._changing() as classifier:
            if not (fresh := [label for label in labels if label not in self.labels]):
                raise FewclipError(f"there is a class {labels[0]!r} already", "type another name")
            self._check_room(fresh, 0)
            if self.source.slim:
                self._waiting += fresh
            else:
                classifier.declare(fresh)

    def teach(self, photos: list[Photo], label: str, progress: Callable[..., object] | None = None) -> None:
        with self._changing() as classifier:
            self._check_room([_clean(label)], len(photos))
            classifier.add(photos, label, progress=progress)

    def correct(self, label: str) -> None:
        """File the photo on trial under `label`."""
        if self._photo is None:
            raise FewclipError("there is no photo to file", "try one first")
        self.teach([self._photo], label)

    def remove_photo(self, example_id: str) -> None:
        with self._changing() as classifier:
            classifier.remove(example_id)

    def remove_class(self, label: str) -> None:
        with self._changing() as classifier:
            if label in classifier.labels:
                classifier.remove(label=label)
            self._waiting = [other for other in self._waiting if other != label]

    def rename(self, old: str, new: str) -> None:
        new = _clean(new)
        with self._changing() as classifier:
            if new != old and new in self.labels:
                raise FewclipError(f"there is a class {new!r} already", "type another name")
            if old in classifier.labels:
                classifier.rename(old, new)
            self._waiting = [new if label == old else label for label in self._waiting]

    def say_unknown(self, wanted: bool) -> None:
        with self.turn:
            for classifier in {self.classifier, *self._others.values()}:
                classifier.reject = self._reject if wanted else None

    def _encode(self, photo: Photo) -> Trial:
        start = time.perf_counter()
        vector = self.classifier.explain(photo).vector  # unlike the encoder's, it follows a bundle's crop
        return Trial(photo, vector, 1000 * (time.perf_counter() - start))

    def try_photo(self, photo: Photo) -> None:
        """A photo that cannot be read leaves the last one on trial."""
        if self.classifier.labels:
            self._trial = self._encode(photo)
        else:
            self.source.encoder.encode_image(photo)
        self._photo = photo

    def trial(self) -> Trial | None:
        """None until there is both a photo and a class."""
        if self._photo is None or not self.classifier.labels:
            return None
        if self._trial is None or self._trial.photo is not self._photo:
            self._trial = self._encode(self._photo)
        return self._trial

    def forget_photo(self) -> None:
        self._photo = self._trial = None

    def adapted(self, adapter: str) -> Classifier | None:
        """This adapter on the present examples. DeFo has to be trained first."""
        with self.turn:
            if adapter == self.classifier.adapter:
                return self.classifier
            if adapter not in self._others and adapter != "defo":
                self._others[adapter] = self.classifier.with_adapter(adapter)
            return self._others.get(adapter)

    def use(self, adapter: str) -> None:
        with self.turn:
            if (chosen := self.adapted(adapter)) is None:
                raise FewclipError("DeFo is not trained on these photos", "train it first")
            self._others[self.classifier.adapter] = self.classifier
            self.classifier = chosen

    def train_defo(self, progress: Callable[[int, int], object]) -> None:
        """Teaching and trying go on meanwhile. A change of the examples outdates it, and so ends it."""
        others = self._others
        if not self.classifier.examples:
            raise FewclipError("DeFo learns from photos, and there are none", "add some under Teach")

        def go_on(_stage: str, done: int, total: int) -> bool:
            progress(done, total)
            if others is not self._others:
                raise FewclipError("the classes or photos changed while DeFo trained", "train it again")
            return not self.cancel.is_set()

        trained = self.classifier.with_adapter("defo", progress=go_on)
        with self.turn:
            go_on("", 1, 1)
            trained.reject = self.classifier.reject
            others["defo"] = trained
            if self.classifier.adapter == "defo":
                self.classifier = trained

    def save(self) -> None:
        """Write to the bundle that the demo was started on, unless someone else has changed it since."""
        if (bundle := self.source.bundle) is None:
            raise FewclipError("the demo was started on an encoder", "download the bundle instead")
        with self._changing() as classifier, Classifier.edit(bundle, device="cpu", threads=1) as present:
            try:
                if present.labels != self._saved_labels:
                    raise FewclipError(f"{bundle} has changed since it was loaded")
                classifier.save(bundle)
            except FewclipError as error:
                # Its own remedy names flags of the command line.
                raise FewclipError(
                    f"not saved: {error.problem}", "download your classifier instead"
                ) from error
            self._saved_labels = classifier.labels
