"""An inspector's settings, and their checks."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real

from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.manifest import PatchRules
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.encoder.patch_grid import check_size
from fewclip.runtime.images.depth import Levels, check_levels
from fewclip.runtime.views.regions import MAX_REGIONS, WHOLE_FRAME, Box, Regions, check_box, check_regions

GOOD = "good"
DEFAULT_REJECT = 0.05
#: The usual names for good parts and for bad ones.
GOOD_WORDS = re.compile(
    r"good|ok(ay)?|normal|nominal|pass(ed)?|conforming|flawless|healthy|accept(ed)?|gut|io"
)
BAD_WORDS = re.compile(
    r"bad|ng|nok|ko|nio|abnormal|anomal(y|ies|ous)|def|defect(s|ive)?|fail(ed)?|faulty?|flaw|reject(s|ed)?"
    r"|scrap|damaged?|broken|nonconforming|schlecht"
)


@dataclass(frozen=True)
class Settings:
    """The keywords of `Inspector`, checked."""

    reject: float
    regions: dict[str, Box]
    size: int
    range: Levels | None  # as it was given; `State.levels` is the one in use
    threshold: float | None  # as it was given; None leaves it to `reject`
    ignore: tuple[Box, ...]
    align: bool

    @property
    def boxes(self) -> list[Box]:
        """What is inspected: each region, or the whole frame."""
        return list(self.regions.values()) or [WHOLE_FRAME]


def inspection_label(label: object) -> str:
    """A clean label. `OK`, `Normal` and `defect-free` are `good`."""
    cleaned = clean_label(label)
    letters = re.sub(r"[\W_]", "", cleaned.casefold())
    lacking = re.fullmatch(r"(?:non|not|no|without)(.+)|(.+)free", letters)
    is_good = GOOD_WORDS.fullmatch(letters) or (lacking and BAD_WORDS.fullmatch(lacking[1] or lacking[2]))
    return GOOD if is_good else cleaned


def check_reject(reject: float) -> float:
    if isinstance(reject, bool) or not isinstance(reject, Real) or not 0 < reject < 1:
        raise FewclipError(
            f"reject is {reject!r}",
            "give the share of good parts that may fail, above 0 and below 1, such as 0.05",
        )
    return float(reject)


def _check_threshold(threshold: float | None) -> float | None:
    if threshold is None:
        return None
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 < threshold < math.inf:
        raise FewclipError(
            f"threshold is {threshold!r}", "give a score above 0; a usual good part scores about 1"
        )
    return float(threshold)


def _check_ignore(boxes: Iterable[Sequence[float]] | None) -> tuple[Box, ...]:
    if boxes is not None and (isinstance(boxes, str | dict) or not isinstance(boxes, Iterable)):
        raise FewclipError(f"ignore is {boxes!r:.80}", "give a list of boxes, as in [(0.8, 0, 0.2, 0.1)]")
    checked = tuple(check_box(box, "ignored area") for box in (() if boxes is None else boxes))
    if len(checked) > MAX_REGIONS:
        raise FewclipError(f"{len(checked):,} ignored areas are past the limit of {MAX_REGIONS}", "join some")
    return checked


def check_settings(
    rules: PatchRules,
    reject: float,
    regions: Regions | None,
    size: int | None,
    range: Sequence[float] | None,
    threshold: float | None = None,
    ignore: Iterable[Sequence[float]] | None = None,
    align: bool = True,
) -> Settings:
    """Raises for the first value that is wrong."""
    if not isinstance(align, bool):
        raise FewclipError(f"align is {align!r}", "give True or False")
    reading = (
        check_regions(regions),
        check_size(rules.side if size is None else size, rules),
        check_levels(range),
    )
    return Settings(check_reject(reject), *reading, _check_threshold(threshold), _check_ignore(ignore), align)
