"""Sorting photos into classes: names, the heap, the methods and their training."""

import copy
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import Any

import numpy as np

from fewclip.demo.limits import MAX_HEAP
from fewclip.demo.work.combining import bring_changes
from fewclip.demo.work.desk import Desk, Note
from fewclip.demo.work.history import Loose, Work
from fewclip.demo.work.jobs import Job
from fewclip.demo.work.methods import METHODS
from fewclip.demo.work.photos import Photo, preview
from fewclip.demo.work.source import Source
from fewclip.runtime import Classifier, Example, FewclipError

REJECT = 0.05
_SAME_PHOTO = 1e-4  # the most by which rounding makes one photo's vectors differ
_TRAINING = threading.Lock()


@dataclass(frozen=True, eq=False)
class Trial:
    photo: Photo
    features: Any
    milliseconds: float


class Sorting(Desk[Classifier]):
    def __init__(self, source: Source, scratch: Path, notes: list[Note]) -> None:
        super().__init__(source, None if source.inspects else source.bundle, scratch, notes)
        self._reject = self.model.reject or REJECT
        #: By adapter, the work as it was trained. It is outside the history, so no change discards it.
        self.trained = {self.model.adapter: self.work} if METHODS[self.model.adapter].trains else {}
        self._adapted: tuple[Work[Classifier] | None, dict[str, Classifier]] = (None, {})
        self._trial: Trial | None = None

    def _open(self) -> Classifier:
        encoder = self.source.encoder
        return Classifier.load(self.bundle, encoder) if self.bundle else Classifier(encoder, reject=REJECT)

    def _keep(self, photo: Photo) -> Photo:
        return preview(photo)

    def _twin(self, model: Classifier, added: str) -> Example | None:
        vectors = model.vectors
        same = np.flatnonzero(np.abs(vectors[:-1] - vectors[-1]).max(axis=1) < _SAME_PHOTO)
        return model.examples[same[0]] if len(same) else None

    def _combine(self, draft: Work[Classifier], theirs: Classifier) -> None:
        bring_changes(draft.model, self.origin.model, theirs)
        if draft.model.reject == self.origin.model.reject:
            draft.model.reject = theirs.reject

    def reads_names(self, model: Classifier) -> bool:
        """A slim bundle, a tower without text and a cut tower learn from photos alone."""
        return model.encoder.has_text and model.depth in (None, *model.encoder.depths[-1:])

    def _settle(self, draft: Work[Classifier]) -> None:
        """A class outlasts its last photo, by its name if the model can read one."""
        missing = [label for label in draft.keys if label not in draft.model.labels]
        if missing and self.reads_names(draft.model):
            draft.model.declare(missing)
        super()._settle(draft)

    def _rename(self, draft: Work[Classifier], old: str, new: str) -> None:
        """The runtime's rename keeps the name that the model read. Here what is typed is what is read."""
        model = draft.model
        if old in model.labels and not any(example.label == old for example in model.examples):
            model.remove(label=old)
        elif old in model.labels:
            model.rename(old, new)
            if self.reads_names(model):
                model.declare([new])

    def say_unknown(self, wanted: bool) -> None:
        with self.changing(f"Turned “unknown” {'on' if wanted else 'off'}") as draft:
            draft.model.reject = self._reject if wanted else None

    def trial(self, photo: Photo) -> Trial:
        if self._trial is None or self._trial.photo is not photo:
            start = time.perf_counter()
            features = self.model.encode(photo)[0]
            self._trial = Trial(photo, features, 1000 * (time.perf_counter() - start))
        return self._trial

    def why_unmoved(self, photo: Photo, label: str) -> str | None:
        """Why filing this photo under `label` has not mended its answer, if it could not."""
        if (method := METHODS[self.model.adapter]).uses_labels:
            return None
        return f"{method.title} ignores how photos are filed, so its answer stays. Use auto, under Compare."

    def add_to_heap(self, photo: Photo, batch: str | None) -> None:
        if len(self.work.heap) >= MAX_HEAP:
            raise FewclipError(f"the heap takes at most {MAX_HEAP} photos", "use `fewclip suggest` for more")
        with self.changing("Added photos to the heap", batch) as draft:
            draft.heap[token_hex(4)] = Loose(self.set_aside(photo), self.model.encode(photo)[0])

    def question(self) -> str | None:
        """The key of the heap's photo whose class would teach the most."""
        if not (heap := self.work.heap):
            return None
        (best,) = self.model.suggest_embeddings(np.stack([loose.features for loose in heap.values()]), 1)
        return list(heap)[best]

    def answer_question(self, loose: str, key: str | None) -> None:
        """File a photo of the heap under a class, or with no class put it away."""
        if loose not in self.work.heap:
            raise FewclipError("that photo has left the heap already")
        batch, what = token_hex(4), "Skipped a photo of the heap"
        if key is not None:
            self.teach(self.work.heap[loose].photo.read(), key, batch)
            what = f"Filed a photo of the heap under “{self.work.label(key)}”"
        with self.changing(what, batch) as draft:
            del draft.heap[loose]

    def clear_heap(self) -> None:
        with self.changing("Put the heap away") as draft:
            draft.heap = {}

    def _following(self, trained: Work[Classifier]) -> Classifier:
        """A trained classifier on the present classes and photos. It keeps what it has learned."""
        model = copy.copy(trained.model)
        for old, key in trained.keys.items():
            new = self.work.classes.get(key, old)
            if old in model.labels and new not in model.labels and new in self.model.labels:
                model.rename(old, new)
        bring_changes(model, copy.copy(model), self.model)
        if set(model.examples) != set(self.model.examples):  # a merge never brings back what was removed
            raise FewclipError("it was trained before photos were put back", "train it again")
        reread = {
            label: names for label, names in self.model.names.items() if model.names.get(label) != names
        }
        if reread and self.reads_names(model):
            model.declare(reread)
        model.reject = self.model.reject
        return model

    def adapted(self, adapter: str) -> Classifier | None:
        """This adapter on the present examples. None if it has to be trained first."""
        if adapter == self.model.adapter:
            return self.model
        if self._adapted[0] is not self.work:
            self._adapted = (self.work, {})
        if adapter not in (made := self._adapted[1]):
            if not METHODS[adapter].trains:
                made[adapter] = self.model.with_adapter(adapter)
            elif adapter in self.trained:
                made[adapter] = self._following(self.trained[adapter])
        return made.get(adapter)

    def is_stale(self, adapter: str) -> bool:
        """Whether the classes or photos have changed since this adapter was trained."""
        then = self.trained[adapter].model if adapter in self.trained else self.model
        return (then.examples, then.labels) != (self.model.examples, self.model.labels)

    def use(self, adapter: str) -> None:
        if (chosen := self.adapted(adapter)) is None:
            raise FewclipError(f"{METHODS[adapter].title} is not trained", "train it first")
        with self.changing(f"Switched to {METHODS[adapter].title}") as draft:
            draft.model = copy.copy(chosen)

    def train(self, adapter: str) -> None:
        work, title = self.work, METHODS[adapter].title
        if "training" in self.jobs:
            raise FewclipError("a training is running", "wait for it, or cancel it")
        if not work.model.examples:
            raise FewclipError(f"{title} learns from photos, and there are none", "add some under Teach")

        def run(job: Job) -> Work[Classifier]:
            return Work(work.model.with_adapter(adapter, progress=job.progress), work.classes)

        self.jobs["training"] = Job(adapter, run, _TRAINING)

    def collect_training(self) -> None:
        """Take up a training that has ended."""
        if (job := self.jobs.get("training")) is None or job.running:
            return
        del self.jobs["training"]
        title = METHODS[job.about].title
        if job.problem:
            self.notes.append(Note(f"{title} was not trained: {job.problem}", "refused"))
            return
        self.trained, self._adapted = self.trained | {job.about: job.result}, (None, {})
        if self.model.adapter == job.about:
            with self.changing(f"Trained {title}") as draft:
                draft.model = self._following(job.result)
        self.notes.append(Note(f"{title} is trained. Understand shows what it learned."))
