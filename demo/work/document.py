"""One model with its classes, the earlier values that Undo goes back to, and the bundle that Save writes."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic

from fewclip.demo.work.actions import Question, action, call
from fewclip.demo.work.feedback import Job, Note
from fewclip.demo.work.values import M, Screen, Source, Work, counted, quoted
from fewclip.runtime import FewclipError

MAX_CLASSES = 100
MAX_UNDO = 30  # each step holds a fitted model, which takes tens of MB at the limit of photos


class Document(Generic[M]):
    """One model with Undo and Save. Every change is made on a draft, so a refused one leaves no trace."""

    MODEL: type[M]

    def __init__(self, source: Source, scratch: Path, screen: Screen) -> None:
        self.source, self.scratch, self.screen = source, scratch, screen
        self.kind = self.MODEL.KIND
        self.bundle = source.bundle if source.kind == self.kind else None
        is_own = self.bundle or self.kind == "classifier"
        self.encoder = source.encoder if is_own else source.patch_encoder or source.encoder
        self.question: Question | None = None
        self.jobs: dict[str, Job] = {}
        #: By `Work.load`: the bundle as it was read, or as work that builds on that reading was last saved.
        #: So a Save may follow the Undo of one's own, but not of taking in someone else's.
        self._origins = [self._open()]
        self.kept = Work(self._origins[0])  # as last loaded or saved
        self._settle(self.kept)
        self.done: tuple[Work[M], ...] = (self.kept,)  # the last is the present
        self.undone: tuple[Work[M], ...] = ()

    def copy_for(self, screen: Screen) -> Any:
        """The same work and history, which go their own way from here."""
        other = copy.copy(self)
        other.screen, other.jobs, other.question, other._origins = screen, {}, None, list(self._origins)
        return other

    def _new(self) -> M:
        """A model that knows nothing."""
        return self.MODEL(self.encoder)  # type: ignore[call-arg]

    def _open(self) -> M:
        """A deep copy holds the thumbnails, whose files the next Save may remove."""
        return copy.deepcopy(self.MODEL.load(self.bundle, self.encoder)) if self.bundle else self._new()

    def _settle(self, draft: Work[M]) -> None:
        """The last step of every change."""
        draft.list_classes(draft.model.labels)
        draft.photos = {e.id: draft.photos[e.id] for e in draft.model.examples if e.id in draft.photos}

    @property
    def work(self) -> Work[M]:
        return self.done[-1]

    @property
    def model(self) -> M:
        return self.work.model

    @property
    def origin(self) -> M:
        return self._origins[self.work.load]

    @property
    def unsaved(self) -> bool:
        return self.work is not self.kept

    @property
    def waiting(self) -> list[str]:
        """The classes that the model cannot hold until they have a photo."""
        return [label for label in self.work.keys if label not in self.model.labels]

    def say(self, text: str, warning: bool = False) -> None:
        self.screen.notes.append(Note(text, "warning" if warning else "done"))

    def before(self, batch: str | None) -> tuple[Work[M], ...]:
        """The steps that stay when one of this batch is made."""
        joins = batch is not None and batch == self.work.batch and len(self.done) > 1
        return self.done[:-1] if joins else self.done

    @contextmanager
    def changing(self, what: str, batch: str | None = None) -> Iterator[Work[M]]:
        draft = self.work.draft(what, batch)
        yield draft
        self._settle(draft)
        if len(draft.keys) > max(MAX_CLASSES, len(self.work.keys)):
            raise FewclipError(f"the demo takes at most {MAX_CLASSES} classes", "remove some first")
        self.done = (*self.before(batch)[-MAX_UNDO:], draft)
        self.undone, self.question = (), None

    @action
    def undo(self) -> None:
        if len(self.done) > 1:
            self.done, self.undone, self.question = self.done[:-1], (*self.undone, self.done[-1]), None

    @action
    def redo(self) -> None:
        if self.undone:
            self.done, self.undone, self.question = (*self.done, self.undone[-1]), self.undone[:-1], None

    @action
    def dismiss(self) -> None:
        self.question = None

    # Classes

    def _clean(self, label: str) -> str:
        """As the model spells it, without the zero-width spaces that pasting may bring."""
        return str(self.MODEL.STATE.clean_label(label.strip(" \u200b\u2060\ufeff")))

    def _move(self, draft: Work[M], ids: list[str], label: str) -> None:
        draft.model.relabel(ids, label)

    def _rename(self, draft: Work[M], old: str, new: str) -> None:
        if old in draft.model.labels:
            draft.model.rename(old, new)

    def add_classes(self, labels: list[str], batch: str | None = None) -> None:
        if fresh := [label for label in dict.fromkeys(labels) if label not in self.work.keys]:
            with self.changing(f"Added {quoted(fresh)}", batch) as draft:
                draft.list_classes(fresh)

    @action
    def name_classes(self, text: str) -> None:
        """Add the classes in a comma-separated list."""
        labels = [self._clean(part) for part in [part for part in text.split(",") if part.strip()] or [""]]
        if set(labels) <= set(self.work.keys):
            raise FewclipError(f"there is a class “{labels[0]}” already", "type another name")
        self.add_classes(labels)

    @action
    def remove_class(self, key: str) -> None:
        label = self.work.label(key)
        with self.changing(f"Removed “{label}”") as draft:
            if label in draft.model.labels:
                draft.model.remove(label=label)
            draft.classes = {k: other for k, other in draft.classes.items() if other != label}

    def _join(self, draft: Work[M], old: str, new: str) -> None:
        if ids := [example.id for example in draft.model.examples if example.label == old]:
            self._move(draft, ids, new)
        if old in draft.model.labels:
            draft.model.remove(label=old)

    @action
    def rename(self, key: str, text: str, merge: bool = False) -> None:
        """Onto another class's name it only asks whether to merge, unless `merge` says so."""
        old, new = self.work.label(key), self._clean(text)
        if new == old:
            return
        if (taken := new in self.work.keys) and not merge:
            yes = call(self.rename, key=key, text=new, merge=True)
            answers = {"Merge the two": yes, "Keep both": call(self.dismiss)}
            self.question = Question(f"There is a class “{new}” already.", answers)
            return
        what = f"Merged “{old}” into “{new}”" if taken else f"Renamed “{old}” to “{new}”"
        with self.changing(what) as draft:
            if taken:
                self._join(draft, old, new)
                for merged in [k for k, label in draft.classes.items() if label == old]:
                    draft.classes[merged] = draft.classes.pop(merged)  # last, so the other keeps its place
            else:
                self._rename(draft, old, new)
            draft.classes = {k: new if label == old else label for k, label in draft.classes.items()}

    # Save

    @property
    def can_save(self) -> bool:
        """Whether there is a folder to save to. A zip cannot be changed in place."""
        return self.bundle is not None and self.bundle.is_dir()

    def report_bundle(self, said: str) -> bool:
        """Tell the visitor what a bundle of this work leaves out. Returns whether it holds everything."""
        left = [f"{quoted(self.waiting)} (a class needs a photo)"] * bool(self.waiting)
        if self.work.heap:
            left.append(f"{counted(len(self.work.heap), 'unlabelled photo')} (still here, under Teach)")
        self.say(f"{said}, but without {' or '.join(left)}." if left else f"{said}.", warning=bool(left))
        return not left

    @action
    def mark_saved(self) -> None:
        self.kept, self.question = self.work, None

    def _sequel(self) -> M:
        """The model as a change of its origin, even if Undo has gone back past the last Save."""
        if self.origin.version in self.work.ancestors | {self.model.version}:
            return copy.copy(self.model)
        sequel = copy.copy(self.origin)
        sequel.restore(self.model)
        return sequel

    def save_bundle(self, bundle: Path) -> None:
        """Write to the bundle that the demo was started on, unless someone else has changed it since."""
        try:
            with self.model.edit(bundle, device="cpu", threads=1) as present:  # other writers wait meanwhile
                if is_current := present.version == self.origin.version:
                    (saved := self._sequel()).save(bundle, force=True)  # it is a copy, so has seen no Save
                    self._origins[self.work.load] = saved
        except FewclipError as error:
            raise FewclipError(f"not saved: {error.problem}", "download it under Take away") from error
        if not is_current:
            self.question = Question(
                "Not saved: someone else has changed the bundle since you loaded it.",
                {"Keep both and save": call(self.keep_both), "Load theirs instead": call(self.load_theirs)},
            )
        elif self.report_bundle(f"Saved to {bundle}"):
            self.mark_saved()

    def _catch_up(self, keep_mine: bool) -> None:
        """Take in what someone else has saved, beside the unsaved changes or in their place."""
        theirs = self._open()
        with self.changing("Took in the other changes" if keep_mine else "Loaded the saved version") as draft:
            gone = set(self.origin.labels if keep_mine else draft.keys) - set(theirs.labels)
            if keep_mine:
                draft.model = self._sequel()
                draft.model.update(theirs)
            else:
                draft.model = copy.copy(theirs)
            draft.ancestors |= {theirs.version}
            gone -= set(draft.model.labels)
            draft.classes = {key: label for key, label in draft.classes.items() if label not in gone}
            draft.load = len(self._origins)
        self._origins.append(theirs)

    @action
    def keep_both(self) -> None:
        if self.bundle:
            self._catch_up(keep_mine=True)
            self.save_bundle(self.bundle)

    @action
    def load_theirs(self) -> None:
        self._catch_up(keep_mine=False)
        if not self.work.heap:
            self.mark_saved()

    def look_for_changes(self) -> None:
        """A page that has just loaded starts from the bundle as it is, with its unsaved changes on top."""
        if self.bundle and self.MODEL.load(self.bundle, self.encoder).version != self.origin.version:
            if self.unsaved:
                self._catch_up(keep_mine=True)
            else:
                self.load_theirs()
            self.say(f"Someone else has changed {self.bundle}. Their changes are here now.")
