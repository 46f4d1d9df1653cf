"""A classifier's settings, and their checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from fewclip.adapters.heads.registry import check_options
from fewclip.base.errors import FewclipError
from fewclip.runtime.datasets.labels import check_templates
from fewclip.runtime.images.depth import check_levels
from fewclip.runtime.views.regions import Box, Regions, check_crop, check_regions

DEFAULT_TEMPLATES = ("a photo of a {}.", "a close-up photo of {}.", "an image of the {}.")


@dataclass(frozen=True)
class Settings:
    """The keywords of `Classifier`, checked."""

    templates: tuple[str, ...]
    adapter: str
    options: dict[str, Any]
    reject: float | None
    seed: int
    crop: Box | None
    depth: int | str | None  # a block, "auto", or None for the whole tower
    range: tuple[float, float] | None  # as it was given; `State.levels` is the one in use
    views: bool
    regions: dict[str, Box]
    centre_crop: bool  # as it was given; `State.centred` is the one in use

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        """Options add to the adapter's own, unless that changes. A crop and regions replace each other."""
        if changes.get("crop") or changes.get("regions"):
            changes = {"crop": None, "regions": None, **changes}
        if changes.get("adapter", self.adapter) == self.adapter:
            changes = {**changes, "options": {**self.options, **(changes.get("options") or {})}}
        return check_settings(**{**vars(self), "options": None, **changes})


def check_reject(reject: float | None) -> float | None:
    """The false-reject rate as a float, or None for never."""
    if reject is not None and (
        isinstance(reject, bool) or not isinstance(reject, Real) or not 0 <= reject < 1
    ):
        raise FewclipError(
            f"reject is {reject!r}", "give the share of true members to turn away, such as 0.05"
        )
    return float(reject) if reject else None


def _check_seed(seed: int) -> int:
    if not isinstance(seed, Integral) or seed < 0:
        raise FewclipError(f"seed is {seed!r}", "give a whole number from 0 up")
    return int(seed)


def _check_depth(depth: int | str | None) -> int | str | None:
    if depth is None or (isinstance(depth, str) and depth == "auto"):
        return depth
    if isinstance(depth, bool) or not isinstance(depth, Integral) or depth < 1:
        raise FewclipError(f"depth is {depth!r}", "give a number of blocks, such as 6, or auto")
    return int(depth)


def _check_switch(name: str, value: bool) -> bool:
    if value not in (True, False):
        raise FewclipError(f"{name} is {value!r}", "give True or False")
    return bool(value)


def check_settings(
    templates: Sequence[str] | None,
    adapter: str,
    options: Mapping[str, Any] | None,
    reject: float | None,
    seed: int,
    crop: Sequence[float] | None,
    depth: int | str | None = None,
    range: Sequence[float] | None = None,
    views: bool = False,
    regions: Regions | None = None,
    centre_crop: bool = False,
) -> Settings:
    """Raises for the first value that is wrong."""
    if crop is not None and regions:
        raise FewclipError(
            "got both a crop and regions", "give the regions alone, in fractions of the whole frame"
        )
    return Settings(
        DEFAULT_TEMPLATES if templates is None else check_templates(templates),
        adapter,
        check_options(adapter, options),
        check_reject(reject),
        _check_seed(seed),
        check_crop(crop),
        _check_depth(depth),
        check_levels(range),
        _check_switch("views", views),
        check_regions(regions),
        _check_switch("centre_crop", centre_crop),
    )
