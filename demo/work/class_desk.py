"""Sorting photos, or a frame's regions, into classes: names, the heap, the adapters and their training."""

import copy
import threading
from pathlib import Path
from secrets import token_hex
from typing import Any

import numpy as np

from fewclip.demo import example_set
from fewclip.demo.photos import Kept, Photo
from fewclip.demo.work.actions import action
from fewclip.demo.work.desk import Desk
from fewclip.demo.work.feedback import Job, Note
from fewclip.demo.work.uploads import laid_out
from fewclip.demo.work.values import Loose, Marks, Screen, Source, Work
from fewclip.runtime import Classifier, Example, FewclipError, labelled_frames, list_adapters

ADAPTERS = list_adapters()
REJECT = 0.05
_SAME_PHOTO = 1e-4  # the most by which rounding makes one photo's vectors differ
_OF_THE_HEAD = ("adapter", "options", "reject")  # the settings that leave a photo's features alone
_TRAINING = threading.Lock()


class ClassDesk(Desk[Classifier]):
    MODEL = Classifier
    example_lessons = staticmethod(example_set.fabric_classes)
    sample = staticmethod(example_set.fabric_sample)

    def __init__(self, source: Source, scratch: Path, screen: Screen) -> None:
        super().__init__(source, scratch, screen)
        self._reject = self.model.reject or REJECT
        #: By adapter, the model as it was trained. It is outside the history, so no change discards it.
        self.trained = {self.model.adapter: self.model} if ADAPTERS[self.model.adapter].trains else {}
        self._adapted: tuple[object, dict[str, Classifier]] = (None, {})
        self._encoded: tuple[object, Any] = (None, None)

    def _new(self) -> Classifier:
        return Classifier(self.encoder, reject=REJECT)

    def _answer(self, photo: Photo) -> Any:
        return self.answer_by(self.model, photo)

    def answer_by(self, classifier: Classifier, photo: Photo) -> Any:
        """A whole photo is encoded once, for all the adapters and after every change."""
        if classifier.regions:
            return classifier.predict(photo)
        read = photo, {name: value for name, value in classifier.settings.items() if name not in _OF_THE_HEAD}
        if self._encoded[0] != read:
            self._encoded = read, classifier.encode(photo)[0]
        return classifier.predict_embeddings(self._encoded[1])

    def _twin(self, model: Classifier, added: str) -> Example | None:
        vectors = model.vectors  # which a slim bundle has too
        same = np.flatnonzero(np.abs(vectors[:-1] - vectors[-1]).max(axis=1) < _SAME_PHOTO)
        return model.examples[same[0]] if len(same) else None

    @property
    def can_answer(self) -> bool:
        return bool(self.model.labels)

    def reads_names(self, model: Classifier) -> bool:
        """A slim bundle, a tower without text and a cut tower learn from photos alone."""
        return model.encoder.has_text and model.depth in (None, *model.encoder.depths[-1:])

    def cuts(self) -> list[int]:
        """A cut tower reads no names, so it is offered only where every class has photos."""
        model, depths = self.model, self.encoder.depths
        if model.adapter != "auto" or model.regions or {e.label for e in model.examples} != set(model.labels):
            return []
        has_features = model.vectors.shape[1] > self.encoder.dim
        return [depth for depth in reversed(depths) if has_features and depth < (model.depth or depths[-1])]

    def accuracy(self, model: Classifier) -> float | None:
        report = model.evaluate()
        return report.accuracy if all(figures.count for figures in report.classes.values()) else None

    def _settle(self, draft: Work[Classifier]) -> None:
        """A class outlasts its last photo, by its name if the model can read one."""
        missing = [label for label in draft.keys if label not in draft.model.labels]
        if missing and self.reads_names(draft.model):
            draft.model.declare(missing)
        super()._settle(draft)

    def _rename(self, draft: Work[Classifier], old: str, new: str) -> None:
        """The runtime's rename keeps the name that the model read. Here what is typed is what is read."""
        if old in (model := draft.model).labels:
            model.rename(old, new)
            if self.reads_names(model):
                model.declare([new])
            elif not any(example.label == new for example in model.examples):
                model.remove(label=new)

    def _sees_anew(self, settings: dict[str, Any]) -> bool:
        """Whole frames teach a lone region, so they are cut out again when it comes, moves or goes."""
        before, after = self.model.regions, settings.get("regions", self.model.regions) or {}
        moved = max(len(before), len(after)) < 2 and list(after.values()) != list(before.values())
        return moved and not any(example.id in self.work.boxes for example in self.model.examples)

    def boxed_frames(self) -> list[tuple[Kept, Marks]]:
        frames: dict[str, tuple[Kept, Marks]] = {}
        for example in self.model.examples:
            if (box := self.work.boxes.get(example.id)) and (kept := self.work.photos.get(example.id)):
                frames[kept.digest] = kept, (*frames.get(kept.digest, (kept, ()))[1], (example.label, box))
        return list(frames.values()) or super().boxed_frames()

    @action
    def say_unknown(self, value: bool) -> None:
        self.configure(f"Turned “unknown” {'on' if value else 'off'}", reject=self._reject if value else None)

    @action
    def correct(self, key: str, number: int | None = None) -> None:
        """File the photo on trial, or the region of that `number` in it."""
        region = None if number is None else self.region(number)
        label, batch = self.work.label(key), token_hex(4)
        self.confirm(self.file(self.photo, label, batch, region), batch)
        self.say(f"Filed under “{label}”.")
        if not (adapter := ADAPTERS[self.model.adapter]).uses_labels:
            self.say(f"{adapter.title} ignores how photos are filed. Use auto, under Compare.", warning=True)

    @action
    def plan_folder(self, starts: dict[str, str], batch: str) -> list[tuple[str, str]]:
        """Make the classes of a folder that is about to come, and give each photo's name and class's key.

        `starts` has each file's first bytes in hex, and a label file whole, by its path.
        """
        files = (Photo(bytes.fromhex(start), name) for name, start in starts.items())
        with laid_out(files, self.scratch) as (folder, names):
            labels = {names[frame.path]: frame.labels[0] for frame in labelled_frames(folder) if frame.labels}
        if not labels:
            raise FewclipError("that folder's labels are boxes", "add it under Find and count objects")
        self.check_room(len(labels))
        self.add_classes(list(labels.values()), batch)
        for name in (name for name in starts if name not in labels):
            self.screen.uploads.account_for(name, "not a photo in a class folder")
        keys = self.work.keys
        return [(name, keys[label]) for name, label in labels.items()]

    # The heap

    def _loose(self, photo: Photo) -> Loose:
        return Loose(self.set_aside(photo), self.model.encode(photo)[0])

    def next_loose(self) -> Loose | None:
        """The heap's photo whose class would teach the most."""
        if not (heap := list(self.work.heap.values())) or self.model.regions:  # it was encoded without them
            return next(iter(heap), None)
        return heap[self.model.suggest_embeddings(np.stack([loose.features for loose in heap]), 1)[0]]

    @action
    def file_loose(self, id: str, key: str | None = None) -> None:
        """File a photo of the heap under a class, or with no class put it away."""
        if id not in self.work.heap:
            raise FewclipError("that photo has been filed already")
        batch, what = token_hex(4), "Skipped an unlabelled photo"
        if key is not None:
            self.teach(self.work.heap[id].photo.read(), key, batch)
            what = f"Filed an unlabelled photo under “{self.work.label(key)}”"
        with self.changing(what, batch) as draft:
            del draft.heap[id]

    # Adapters

    def _following(self, trained: Classifier) -> Classifier:
        """A trained classifier on the present classes and photos. It keeps what it has learned."""
        model = copy.copy(trained)
        model.remove({e.id for e in model.examples} - {e.id for e in self.model.examples})
        model.merge(self.model)
        if set(model.examples) != set(self.model.examples) or model.regions != self.model.regions:
            raise FewclipError("it was trained before changes that it cannot follow", "train it again")
        for label in set(model.labels) - set(self.model.labels):
            model.remove(label=label)
        reread = {
            label: names for label, names in self.model.names.items() if model.names.get(label) != names
        }
        if reread and self.reads_names(model):
            model.declare(reread)
        model.configure(reject=self.model.reject)
        return model

    def adapted(self, adapter: str) -> Classifier | None:
        """This adapter on the present examples. None if it has to be trained first."""
        if adapter == self.model.adapter:
            return self.model
        if self._adapted[0] is not self.work:
            self._adapted = (self.work, {})
        if adapter not in (made := self._adapted[1]):
            if not ADAPTERS[adapter].trains:
                made[adapter] = self.model.with_adapter(adapter)
            elif adapter in self.trained:
                made[adapter] = self._following(self.trained[adapter])
        return made.get(adapter)

    def is_stale(self, adapter: str) -> bool:
        """Whether the classes or photos have changed since this adapter was trained."""
        then = self.trained.get(adapter, self.model)
        return (then.examples, then.labels) != (self.model.examples, self.model.labels)

    @action
    def use(self, adapter: str) -> None:
        if (chosen := self.adapted(adapter)) is None:
            raise FewclipError(f"{ADAPTERS[adapter].title} is not trained", "train it first")
        with self.changing(f"Switched to {ADAPTERS[adapter].title}") as draft:
            draft.model = copy.copy(chosen)

    @action
    def train(self, adapter: str) -> None:
        model, title = self.model, ADAPTERS[adapter].title
        if "training" in self.jobs:
            raise FewclipError("a training is running", "wait for it, or cancel it")
        if not model.examples:
            raise FewclipError(f"{title} learns from photos, and there are none", "add some under Teach")
        self.jobs["training"] = Job(
            adapter, lambda meter: model.with_adapter(adapter, progress=meter), _TRAINING
        )

    @action
    def cancel_training(self) -> None:
        if job := self.jobs.pop("training", None):
            job.meter.cancelled = True
            self.say(f"Cancelled the training of {ADAPTERS[job.about].title}.")

    def collect_jobs(self) -> None:
        if (job := self.jobs.get("training")) is None or job.running:
            return
        del self.jobs["training"]
        title = ADAPTERS[job.about].title
        if job.problem:
            self.screen.notes.append(Note(f"{title} was not trained: {job.problem}", "refused"))
            return
        self.trained, self._adapted = self.trained | {job.about: job.result}, (None, {})
        if self.model.adapter == job.about:
            with self.changing(f"Trained {title}") as draft:
                draft.model = self._following(job.result)
        self.say(f"{title} is trained. Understand shows what it learned.")
