"""Finding defects from good photos: regions, the false-reject rate and named defects."""

import copy
import math
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from fewclip.demo.work.desk import Desk, Note
from fewclip.demo.work.history import Work
from fewclip.demo.work.photos import Photo
from fewclip.demo.work.source import Source
from fewclip.runtime import Example, FewclipError, Inspection, InspectionReport, Inspector

GOOD = Inspector.GOOD


@dataclass(frozen=True, eq=False)
class Trial:
    photo: Photo
    model: Inspector
    inspection: Inspection
    milliseconds: float


class Supply(NamedTuple):
    """The good photos, against those that the rate of false rejects takes."""

    photos: int
    distinct: int  # near-duplicates count once
    needed: int


def _original(work: Work[Inspector], example: Example) -> Photo:
    if example.id not in work.photos:
        raise FewclipError(
            f"this needs {example.source} itself, and a bundle does not hold it", "add the photo again"
        )
    return work.photos[example.id].read()


class Inspecting(Desk[Inspector]):
    def __init__(self, source: Source, scratch: Path, notes: list[Note]) -> None:
        super().__init__(source, source.bundle if source.inspects else None, scratch, notes)
        self._trial: Trial | None = None
        self._checked: tuple[Inspector, InspectionReport] | None = None

    def _open(self) -> Inspector:
        encoder = self.source.encoder
        return Inspector.load(self.bundle, encoder) if self.bundle else Inspector(encoder)

    def _keep(self, photo: Photo) -> Photo:
        return photo  # whole, as it is read again if it moves between good and defective

    def _twin(self, model: Inspector, added: str) -> Example | None:
        picture = model.thumbnail(added)
        twins = (e for e in model.examples if e.id != added and picture and model.thumbnail(e.id) == picture)
        return next(twins, None)

    def _settle(self, draft: Work[Inspector]) -> None:
        draft.list_classes([GOOD])
        super()._settle(draft)

    def _add_again(self, draft: Work[Inspector], photo: Photo, example_id: str, label: str) -> None:
        (added,) = draft.model.add([photo], label)
        draft.photos[added] = draft.photos[example_id]

    def _move(self, draft: Work[Inspector], ids: list[str], label: str) -> None:
        for example in map(self.example, ids):
            if GOOD in (example.label, label):
                photo = _original(draft, example)
                draft.model.remove(example.id)
                self._add_again(draft, photo, example.id, label)
            else:
                draft.model.relabel([example.id], label)

    def _combine(self, draft: Work[Inspector], theirs: Inspector) -> None:
        """Two indexes cannot be merged, so the unsaved changes are made again on theirs."""
        mine, before = draft.model, {example.id: example.label for example in self.origin.model.examples}
        if mine.regions != self.origin.model.regions:
            raise FewclipError("your regions differ from the bundle's", "download yours, or load theirs")
        draft.model = copy.copy(theirs)
        present = {example.id for example in theirs.examples}
        for example in sorted(mine.examples, key=lambda example: example.label != GOOD):
            if example.id not in before:
                self._add_again(draft, _original(draft, example), example.id, example.label)
            elif example.id in present and example.label != before[example.id]:
                draft.model.relabel([example.id], example.label)
        draft.model.remove((before.keys() & present) - {example.id for example in mine.examples})
        if mine.reject != self.origin.model.reject:
            draft.model.reject = mine.reject

    @property
    def good_photos(self) -> int:
        return sum(example.label == GOOD for example in self.model.examples)

    @property
    def report(self) -> InspectionReport | None:
        if self.good_photos and (self._checked is None or self._checked[0] is not self.model):
            self._checked = self.model, self.model.evaluate()
        return self._checked[1] if self.good_photos and self._checked else None

    @property
    def supply(self) -> Supply:
        distinct = self.report.distinct if self.report else None
        return Supply(self.good_photos, distinct or 0, math.ceil(1 / self.model.reject - 1 - 1e-9))

    def trial(self, photo: Photo) -> Trial:
        last = self._trial
        if last is None or last.photo is not photo or last.model is not self.model:
            start = time.perf_counter()
            inspection = self.model.predict(photo)
            last = self._trial = Trial(photo, self.model, inspection, 1000 * (time.perf_counter() - start))
        return last

    def why_unmoved(self, photo: Photo, label: str) -> str | None:
        """Why filing this photo under `label` has not mended its verdict, if it could not."""
        if label == GOOD or not self.good_photos or self.trial(photo).inspection.verdict == "fail":
            return None
        return (
            "It still passes, as a defect's photos only name it. Allow more false rejects, or draw a region."
        )

    def set_reject(self, rate: float) -> None:
        with self.changing(f"Set false rejects to {rate:.0%}", "false rejects") as draft:
            draft.model.reject = rate

    def _set_regions(self, what: str, regions: dict[str, Any]) -> None:
        """An inspector sees only its regions, so it has to learn every photo anew."""
        examples = sorted(self.model.examples, key=lambda example: example.label != GOOD)
        if any(example.id not in self.work.photos for example in examples):
            raise FewclipError(
                "a bundle does not hold its photos, so its regions cannot change",
                "remove them and add them again, or use `fewclip fit --region`",
            )
        with self.changing(what) as draft:
            settings: dict[str, Any] = {**self.model.settings, "regions": regions or None}
            draft.model = Inspector(self.source.encoder, **settings)
            for example in examples:
                self._add_again(draft, _original(draft, example), example.id, example.label)

    def add_region(self, box: list[float]) -> None:
        name = next(name for number in count(1) if (name := f"region {number}") not in self.model.regions)
        self._set_regions(f"Drew {name}", self.model.regions | {name: box})

    def remove_region(self, name: str) -> None:
        self._set_regions(f"Removed {name}", {n: box for n, box in self.model.regions.items() if n != name})
