"""A classifier's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from msgspec import Meta

from fewclip.adapters.heads.registry import check_options
from fewclip.base.errors import FewclipError
from fewclip.runtime.datasets.labels import check_templates
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.depth import Levels, check_levels
from fewclip.runtime.settings import BaseSettings, Switch
from fewclip.runtime.views.regions import Box, check_crop, check_regions

DEFAULT_TEMPLATES = ("a photo of a {}.", "a close-up photo of {}.", "an image of the {}.")
_Rate = Annotated[float, Meta(ge=0, lt=1)]
_Depth = Annotated[int, Meta(ge=1)] | Literal["auto"]


def _check_templates(templates: Sequence[str] | None) -> tuple[str, ...]:
    return DEFAULT_TEMPLATES if templates is None else check_templates(templates)


@dataclass(frozen=True)
class Settings(BaseSettings):
    """The keywords of `Classifier`. A `depth` of None is the whole tower."""

    templates: Annotated[tuple[str, ...], _check_templates]
    adapter: str
    options: dict[str, Any]
    reject: Annotated[_Rate | None, "give the share of true members to turn away, such as 0.05"]
    seed: Annotated[int, Meta(ge=0), "give a whole number from 0 up"]
    crop: Annotated[Box | None, check_crop]
    depth: Annotated[_Depth | None, "give a number of blocks, such as 6, or auto"] = None
    range: Annotated[Levels | None, check_levels] = None
    views: Switch = False
    regions: Annotated[dict[str, Box], check_regions] = field(default_factory=dict)
    centre_crop: Switch = False

    @classmethod
    def of(cls, towers: Towers, given: Mapping[str, Any]) -> "Settings":
        new = super().of(towers, given)
        if new.crop and new.regions:
            raise FewclipError(
                "got both a crop and regions", "give the regions alone, in fractions of the whole frame"
            )
        return replace(new, options=check_options(new.adapter, new.options), reject=new.reject or None)

    def changed(self, towers: Towers, changes: Mapping[str, Any]) -> "Settings":
        """Options add to the adapter's own, unless that changes. A crop and regions replace each other."""
        if changes.get("crop") or changes.get("regions"):
            changes = {"crop": None, "regions": None, **changes}
        if changes.get("adapter", self.adapter) == self.adapter:
            changes = {**changes, "options": {**self.options, **(changes.get("options") or {})}}
        return super().changed(towers, {"options": None, **changes})
