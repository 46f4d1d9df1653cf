"""An inspector's settings, and its label for good parts."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from fewclip.base.errors import FewclipError
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.encoder.patch_grid import check_size, patch_rules
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.depth import Levels, check_levels
from fewclip.runtime.settings import BaseSettings, Switch
from fewclip.runtime.views.regions import MAX_REGIONS, WHOLE_FRAME, Box, check_box, check_regions

GOOD = "good"
DEFAULT_REJECT = 0.05
_Rate = Annotated[float, Meta(gt=0, lt=1)]
_Score = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
#: The usual names for good parts and for bad ones.
GOOD_WORDS = re.compile(
    r"good|ok(ay)?|normal|nominal|pass(ed)?|conforming|flawless|healthy|accept(ed)?|gut|io"
)
BAD_WORDS = re.compile(
    r"bad|ng|nok|ko|nio|abnormal|anomal(y|ies|ous)|def|defect(s|ive)?|fail(ed)?|faulty?|flaw|reject(s|ed)?"
    r"|scrap|damaged?|broken|nonconforming|schlecht"
)


def inspection_label(label: object) -> str:
    """A clean label. `OK`, `Normal` and `defect-free` are `good`."""
    cleaned = clean_label(label)
    letters = re.sub(r"[\W_]", "", cleaned.casefold())
    lacking = re.fullmatch(r"(?:non|not|no|without)(.+)|(.+)free", letters)
    is_good = GOOD_WORDS.fullmatch(letters) or (lacking and BAD_WORDS.fullmatch(lacking[1] or lacking[2]))
    return GOOD if is_good else cleaned


def _check_ignore(boxes: Iterable[Sequence[float]] | None) -> tuple[Box, ...]:
    if boxes is not None and (isinstance(boxes, str | dict) or not isinstance(boxes, Iterable)):
        raise FewclipError(f"ignore is {boxes!r:.80}", "give a list of boxes, as in [(0.8, 0, 0.2, 0.1)]")
    checked = tuple(check_box(box, "ignored area") for box in (() if boxes is None else boxes))
    if len(checked) > MAX_REGIONS:
        raise FewclipError(f"{len(checked):,} ignored areas are past the limit of {MAX_REGIONS}", "join some")
    return checked


@dataclass(frozen=True)
class Settings(BaseSettings):
    """The keywords of `Inspector`. A `threshold` of None leaves it to `reject`."""

    reject: Annotated[_Rate, "give the share of good parts that may fail, above 0 and below 1, such as 0.05"]
    regions: Annotated[dict[str, Box], check_regions]
    size: int
    range: Annotated[Levels | None, check_levels]
    threshold: Annotated[_Score | None, "give a score above 0; a usual good part scores about 1"] = None
    ignore: Annotated[tuple[Box, ...], _check_ignore] = ()
    align: Switch = True

    @classmethod
    def of(cls, towers: Towers, given: Mapping[str, Any]) -> "Settings":
        rules, size = patch_rules(towers), given["size"]
        return super().of(towers, {**given, "size": check_size(rules.side if size is None else size, rules)})

    def changed(self, towers: Towers, changes: Mapping[str, Any]) -> "Settings":
        """A new rate is meant to move the threshold."""
        return super().changed(towers, {"threshold": None, **changes} if "reject" in changes else changes)

    @property
    def boxes(self) -> list[Box]:
        """What is inspected: each region, or the whole frame."""
        return list(self.regions.values()) or [WHOLE_FRAME]
