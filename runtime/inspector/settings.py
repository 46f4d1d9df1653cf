"""An inspector's settings, and their checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.manifest import PatchRules
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.encoder.preprocess import Crop, check_crop
from fewclip.runtime.images.depth import Levels, check_levels

GOOD = "good"
DEFAULT_REJECT = 0.05
MAX_REGIONS = 64  # each costs a pass of the tower
MAX_SIZE = 4096  # pixels
_WHOLE_FRAME = (0.0, 0.0, 1.0, 1.0)

Regions = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Settings:
    """The keywords of `Inspector`, checked."""

    reject: float
    regions: dict[str, Crop]
    size: int
    range: Levels | None  # as it was given; `State.levels` is the one in use

    @property
    def boxes(self) -> list[Crop]:
        """What is inspected: each region, or the whole frame."""
        return list(self.regions.values()) or [_WHOLE_FRAME]


def inspection_label(label: object) -> str:
    """A clean label. `Good` and `GOOD` are no defects."""
    cleaned = clean_label(label)
    return GOOD if cleaned.casefold() == GOOD else cleaned


def check_reject(reject: float) -> float:
    if isinstance(reject, bool) or not isinstance(reject, Real) or not 0 < reject < 1:
        raise FewclipError(
            f"reject is {reject!r}",
            "give the share of good parts that may fail, above 0 and below 1, such as 0.05",
        )
    return float(reject)


def _check_regions(regions: Regions | None) -> dict[str, Crop]:
    example = "as in {'cap': (0.25, 0, 0.5, 0.3)}"
    if regions is None:
        return {}
    if not isinstance(regions, Mapping):
        raise FewclipError(f"the regions are {regions!r:.80}", f"give each a name and X,Y,W,H, {example}")
    if len(regions) > MAX_REGIONS:
        raise FewclipError(
            f"{len(regions):,} regions are past the limit of {MAX_REGIONS}", "join some of them"
        )
    checked: dict[str, Crop] = {}
    for given, box in regions.items():
        try:
            name, crop = clean_label(given), check_crop(() if box is None else box)
        except FewclipError as error:
            raise FewclipError(f"in the region {given!r:.80}, {error.problem}", error.remedy) from None
        if name in checked:
            raise FewclipError(f"two regions are named {name!r}", "give each its own name")
        assert crop is not None
        checked[name] = crop
    return checked


def _check_size(size: int | None, rules: PatchRules) -> int:
    if size is None:
        return rules.side
    least = 2 * rules.multiple
    if isinstance(size, bool) or not isinstance(size, Integral) or not least <= int(size) <= MAX_SIZE:
        raise FewclipError(
            f"size is {size!r}",
            f"give a whole number of pixels from {least} to {MAX_SIZE}; this encoder's own is {rules.side}",
        )
    return int(size)


def check_settings(
    rules: PatchRules, reject: float, regions: Regions | None, size: int | None, range: Sequence[float] | None
) -> Settings:
    """Raises for the first value that is wrong."""
    return Settings(
        check_reject(reject), _check_regions(regions), _check_size(size, rules), check_levels(range)
    )
