"""What sorting and inspecting have in common: classes, photos, Undo and Save."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, NamedTuple
from unicodedata import normalize

from fewclip.demo.limits import MAX_CLASSES, MAX_KEPT_MB, MAX_PHOTOS
from fewclip.demo.work.history import History, M, Step, Work
from fewclip.demo.work.jobs import Job
from fewclip.demo.work.photos import Kept, Photo
from fewclip.demo.work.source import Source
from fewclip.runtime import Example, FewclipError

_LONGEST_NAME = 1_000  # the runtime's limit, which a class without photos would meet only later


class Note(NamedTuple):
    """A message that the page has yet to show."""

    text: str
    kind: str = "done"  # or "warning", or "refused"


class Origin(NamedTuple):
    """The bundle as it was when it was read, or when work that builds on that reading was last saved."""

    model: Any
    revision: bytes | None


def clean(label: str) -> str:
    if not label.strip():
        raise FewclipError("the class name is empty", "type a name, such as cat")
    if len(label) > _LONGEST_NAME:
        raise FewclipError(f"the class name is longer than {_LONGEST_NAME:,} characters", "shorten it")
    return normalize("NFC", label.strip())


def quoted(labels: list[str]) -> str:
    more = f" and {len(labels) - 3} more" if len(labels) > 3 else ""
    return ", ".join(f"“{label}”" for label in labels[:3]) + more


class Desk(ABC, Generic[M]):
    """One kind of work of one visitor. Every change is made on a draft, so a refused one leaves no trace."""

    history: History[M]
    kept: Work[M]  # as last loaded, saved or downloaded

    def __init__(self, source: Source, bundle: Path | None, scratch: Path, notes: list[Note]) -> None:
        self.source, self.bundle, self.scratch, self.notes = source, bundle, scratch, notes
        self.left_out: list[str] = []  # each file of the last upload that was not added, and why
        self.offer: tuple[str, str] | None = None  # a class's key, and the label that it could merge into
        self.outdated = False  # whether the bundle was found changed by someone else
        self.jobs: dict[str, Job] = {}
        revision, model = self._read_revision(), self._open()
        #: By `Work.load`. So a Save may follow the Undo of one's own, but not of taking in someone else's.
        self._origins = [Origin(model, revision)]
        self.kept = Work(model)
        self._settle(self.kept)
        self.history = History((Step(self.kept),))

    def copy_for(self, notes: list[Note]) -> "Desk[M]":
        """The same work and history, which go their own way from here."""
        other = copy.copy(self)
        other.notes, other.left_out, other.jobs = notes, list(self.left_out), {}
        other._origins = list(self._origins)
        return other

    @abstractmethod
    def _open(self) -> M:
        """The bundle as it is now, or a model that knows nothing."""

    @abstractmethod
    def _keep(self, photo: Photo) -> Photo:
        """What to hold on to of a photo that was taught."""

    @abstractmethod
    def _twin(self, model: M, added: str) -> Example | None:
        """An earlier example that is the same photo as the one just added."""

    def _move(self, draft: Work[M], ids: list[str], label: str) -> None:
        draft.model.relabel(ids, label)

    def _rename(self, draft: Work[M], old: str, new: str) -> None:
        if old in draft.model.labels:
            draft.model.rename(old, new)

    def _settle(self, draft: Work[M]) -> None:
        """The last step of every change."""
        draft.list_classes(draft.model.labels)
        draft.photos = {e.id: draft.photos[e.id] for e in draft.model.examples if e.id in draft.photos}

    @property
    def work(self) -> Work[M]:
        return self.history.done[-1].work

    @property
    def model(self) -> M:
        return self.work.model

    @property
    def origin(self) -> Origin:
        return self._origins[self.work.load]

    @property
    def unsaved(self) -> bool:
        return self.work is not self.kept

    @property
    def waiting(self) -> list[str]:
        """The classes that the model cannot hold until they have a photo."""
        return [label for label in self.work.keys if label not in self.model.labels]

    @contextmanager
    def changing(self, what: str, batch: str | None = None) -> Iterator[Work[M]]:
        draft = self.work.draft()
        yield draft
        if len(draft.keys) > max(MAX_CLASSES, len(self.work.keys)):
            raise FewclipError(f"the demo takes at most {MAX_CLASSES} classes", "use `fewclip fit` for more")
        self._settle(draft)
        self.history, self.offer = self.history.after(Step(draft, what, batch)), None

    def undo(self) -> None:
        self.history, self.offer = self.history.undo(), None

    def redo(self) -> None:
        self.history, self.offer = self.history.redo(), None

    def check_room(self, photos: int) -> None:
        if len(self.model.examples) + photos > MAX_PHOTOS:
            raise FewclipError(f"the demo takes at most {MAX_PHOTOS:,} photos", "use `fewclip add` for more")

    def set_aside(self, photo: Photo) -> Kept:
        held = [*self.work.photos.values(), *(loose.photo for loose in self.work.heap.values())]
        if sum(kept.size for kept in held) + len(photo) > MAX_KEPT_MB * 2**20:
            raise FewclipError(f"the demo holds at most {MAX_KEPT_MB:,} MB of photos", "shrink them first")
        return Kept(photo, self.scratch)

    def example(self, example_id: str) -> Example:
        for example in self.model.examples:
            if example.id == example_id:
                return example
        raise FewclipError("that photo has been removed already")

    def add_classes(self, labels: list[str], batch: str | None = None) -> None:
        if fresh := [label for label in dict.fromkeys(labels) if label not in self.work.keys]:
            with self.changing(f"Added {quoted(fresh)}", batch) as draft:
                draft.list_classes(fresh)

    def name_classes(self, typed: str) -> None:
        """Add the classes in a comma-separated list."""
        labels = [clean(part) for part in [p for p in typed.split(",") if p.strip()] or [""]]
        if set(labels) <= set(self.work.keys):
            raise FewclipError(f"there is a class “{labels[0]}” already", "type another name")
        self.add_classes(labels)

    def _additions(self, grown: M, batch: str | None) -> str:
        """All that one Undo would take back."""
        earlier = {example.id for example in self.history.before(batch)[-1].work.model.examples}
        labels = [example.label for example in grown.examples if example.id not in earlier]
        photos = "a photo" if len(labels) == 1 else f"{len(labels):,} photos"
        return f"Added {photos} to {quoted(list(dict.fromkeys(labels)))}"

    def teach(self, photo: Photo, key: str, batch: str | None = None) -> str:
        """Add a photo, or move it here if it was taught before. Returns what happened, as a sentence."""
        label, heard = self.work.label(key), len(self.notes)
        self.check_room(1)
        grown = copy.copy(self.model)
        (added,) = grown.add([photo], label)
        if (twin := self._twin(grown, added)) is None:
            with self.changing(self._additions(grown, batch), batch) as draft:
                draft.model, draft.photos[added] = grown, self.set_aside(self._keep(photo))
            return f"Filed under “{label}”."
        del self.notes[heard:]  # the runtime's warnings of a copy, which is not kept
        if twin.label == label:
            self.notes.append(Note(said := f"{photo.name} is under “{label}” already."))
            return said
        with self.changing(f"Moved a photo to “{label}”", batch) as draft:
            draft.photos[twin.id] = self.set_aside(self._keep(photo))
            self._move(draft, [twin.id], label)
        self.notes.append(Note(said := f"Moved {photo.name} from “{twin.label}” to “{label}”."))
        return said

    def move_photo(self, example_id: str, key: str) -> None:
        if (label := self.work.label(key)) != self.example(example_id).label:
            with self.changing(f"Moved a photo to “{label}”") as draft:
                self._move(draft, [example_id], label)

    def remove_photo(self, example_id: str) -> None:
        with self.changing(f"Removed a photo from “{self.example(example_id).label}”") as draft:
            draft.model.remove(example_id)

    def remove_class(self, key: str) -> None:
        label = self.work.label(key)
        with self.changing(f"Removed “{label}”") as draft:
            if label in draft.model.labels:
                draft.model.remove(label=label)
            draft.classes = {k: other for k, other in draft.classes.items() if other != label}

    def rename(self, key: str, typed: str, merge: bool = False) -> None:
        """Onto another class's name it only offers to merge, unless `merge` accepts that offer."""
        old, new = self.work.label(key), clean(typed)
        taken = new in self.work.keys
        if new == old or (taken and not merge):
            self.offer = None if new == old else (key, new)
            return
        with self.changing(
            f"Merged “{old}” into “{new}”" if taken else f"Renamed “{old}” to “{new}”"
        ) as draft:
            if taken:
                if ids := [example.id for example in draft.model.examples if example.label == old]:
                    self._move(draft, ids, new)
                if old in draft.model.labels:
                    draft.model.remove(label=old)
                for merged in [k for k, label in draft.classes.items() if label == old]:
                    draft.classes[merged] = draft.classes.pop(merged)  # last, so the other keeps its place
            else:
                self._rename(draft, old, new)
            draft.classes = {k: new if label == old else label for k, label in draft.classes.items()}

    @property
    def can_save(self) -> bool:
        """Whether there is a folder to save to. A zip cannot be changed in place."""
        return self.bundle is not None and self.bundle.is_dir()

    def _read_revision(self) -> bytes | None:
        """Every save changes a bundle's manifest."""
        try:
            return (self.bundle / "manifest.json").read_bytes() if self.bundle else None
        except OSError:
            return None

    def report_kept(self, said: str, is_home: bool = True) -> None:
        """After a save or a download. The work stays unsaved unless all of it went to its home."""
        if self.waiting:
            said = f"{said}, but without {quoted(self.waiting)}: this model needs a photo of every class"
        elif is_home:
            self.kept = self.work
        self.notes.append(Note(f"{said}.", "warning" if self.waiting else "done"))

    def save(self) -> None:
        """Write to the bundle that the demo was started on, unless someone else has changed it since."""
        if self.bundle is None:
            raise FewclipError("the demo was not started on a bundle of this kind", "download it instead")
        try:
            with self.model.edit(self.bundle, device="cpu", threads=1):  # other writers wait meanwhile
                self.outdated = self._read_revision() != self.origin.revision
                if not self.outdated:
                    self.model.save(self.bundle, force=True)  # after an Undo, it has not seen the last save
                    self._origins[self.work.load] = Origin(self.model, self._read_revision())
        except FewclipError as error:  # its own remedy names flags of the command line
            raise FewclipError(f"not saved: {error.problem}", "download it under Take away") from error
        if self.outdated:
            raise FewclipError(f"not saved: someone else has changed {self.bundle}", "choose what to keep")
        self.report_kept(f"Saved to {self.bundle}")

    @abstractmethod
    def _combine(self, draft: Work[M], theirs: M) -> None:
        """Bring what changed between its origin and `theirs` into the draft."""

    def catch_up(self, keep_mine: bool) -> None:
        """Take in what someone else has saved, beside the unsaved changes or in their place."""
        revision, theirs = self._read_revision(), self._open()
        what = "Took in the other changes" if keep_mine else "Loaded the saved version"
        with self.changing(what) as draft:
            gone = set(self.origin.model.labels if keep_mine else draft.keys) - set(theirs.labels)
            if keep_mine:
                self._combine(draft, theirs)
            else:
                draft.model = copy.copy(theirs)
            gone -= set(draft.model.labels)
            draft.classes = {key: label for key, label in draft.classes.items() if label not in gone}
            draft.load = len(self._origins)
        self._origins.append(Origin(theirs, revision))
        self.outdated = False
        if not keep_mine:
            self.kept = self.work

    def look_for_changes(self) -> None:
        """A page that has just loaded starts from the bundle as it is, with its unsaved changes on top."""
        if self._read_revision() != self.origin.revision:
            self.outdated = True
            self.catch_up(keep_mine=self.unsaved)
            self.notes.append(Note(f"Someone else has changed {self.bundle}. Their changes are here now."))
