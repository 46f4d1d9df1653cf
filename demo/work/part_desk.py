"""Finding defects from good photos: the threshold, areas to ignore, and taught defects."""

import math
from secrets import token_hex
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from fewclip.demo import example_set
from fewclip.demo.photos import Photo, preview
from fewclip.demo.work.actions import action
from fewclip.demo.work.desk import Desk
from fewclip.demo.work.values import Box, Work
from fewclip.runtime import FewclipError, Inspector

GOOD = Inspector.GOOD
_UNNAMED = "defect"


class Supply(NamedTuple):
    """The good photos, against those that the rate of false rejects takes."""

    photos: int
    distinct: int  # near-duplicates count once
    needed: int


class PartDesk(Desk[Inspector]):
    MODEL = Inspector
    example_lessons = staticmethod(example_set.good_packs)
    sample = staticmethod(example_set.pack_sample)

    def _settle(self, draft: Work[Inspector]) -> None:
        draft.list_classes([GOOD])
        super()._settle(draft)

    def _move(self, draft: Work[Inspector], ids: list[str], label: str) -> None:
        """Good and defective photos are learned in different ways, so one that crosses over is read again."""
        for example in map(self.example, ids):
            if GOOD in (example.label, label):
                lesson = self.lesson(draft, example)._replace(truth=label)
                draft.model.remove(example.id)
                draft.confirmed |= {*self._learn(draft, "Learning the photo again", [lesson])}
            else:
                draft.model.relabel([example.id], label)

    def _sees_anew(self, settings: dict[str, Any]) -> bool:
        return "regions" in settings or "ignore" in settings

    @property
    def first_good(self) -> str | None:
        """The id of the photo on which the regions lie. Where a part moves, they follow it from there."""
        return next((example.id for example in self.model.examples if example.label == GOOD), None)

    @property
    def can_answer(self) -> bool:
        return self.first_good is not None

    def regions_lie_here(self) -> bool:
        """Whether a region has the same place on the photo on trial as on the first good one."""
        first, trial = self.work.photos.get(self.first_good or ""), self.trial()
        return (
            not trial or not trial.answer.pose or (first is not None and first.digest == trial.photo.digest)
        )

    @property
    def supply(self) -> Supply:
        photos = sum(example.label == GOOD for example in self.model.examples)
        distinct = self.report.distinct if self.report else None
        return Supply(photos, distinct or 0, math.ceil(1 / self.model.reject - 1 - 1e-9))

    def file(self, photo: Photo, label: str, batch: str | None, region: str | None = None) -> str:
        if self.would_mix(photo.name):
            if label != GOOD:
                raise FewclipError(
                    "the good parts are the example's", "add photos of your own good parts first"
                )
            preview(photo)  # raises for a file that is no photo
            self.put_example_away(batch := batch or token_hex(4))
        return super().file(photo, label, batch)

    @action
    def set_odd_aside(self, batch: str) -> None:
        """After an upload, as `fit` does: good photos that look defective are left out, and named."""
        unjudged = self.work.photos.keys() - self.work.confirmed
        if odd := [one for one in (self.report.suspects if self.report else ()) if one.id in unjudged]:
            with self.changing(f"Added photos, and left out {len(odd)}", batch) as draft:
                draft.model.remove([one.id for one in odd])
            why = "it looks defective; if it is good, choose it under Try and press This part is good"
            self.screen.uploads.left_out += [(one.source, why) for one in odd]

    @action
    def correct(self, key: str | None = None) -> None:
        """File the photo on trial as good, as a kind of defect or, with no class, as a defect of any kind."""
        label, batch = self.work.label(key) if key else _UNNAMED, token_hex(4)
        self.confirm(self.file(self.photo, label, batch), batch)
        self.say("Learned as a good part." if label == GOOD else f"Learned as “{label}”.")

    @action
    def set_reject(self, value: Annotated[float, Field(gt=0, lt=100)]) -> None:
        self.configure(f"Set false rejects to {value:g}%", "threshold", reject=value / 100, threshold=None)

    @action
    def set_threshold(self, value: Annotated[float, Field(gt=0)] | None = None) -> None:
        """None goes back to the one that the good photos and the rate of false rejects give."""
        self.configure(f"Set the threshold to {value or 'automatic'}", "threshold", threshold=value)

    @action
    def put_ignored(self, box: Box, number: int | None = None) -> None:
        """Draw an area to ignore or, with its `number`, move one."""
        areas = dict(enumerate(self.model.settings["ignore"])) | {number: box}
        self.configure(f"{'Drew' if number is None else 'Moved'} an area to ignore", ignore=[*areas.values()])

    @action
    def remove_ignored(self, number: int) -> None:
        areas = [box for place, box in enumerate(self.model.settings["ignore"]) if place != number]
        self.configure("Removed an area to ignore", ignore=areas)
