"""What an inspector hands back."""

from dataclasses import asdict, dataclass, field
from typing import Any

from PIL import Image

from fewclip.base.arrays import Array
from fewclip.runtime.encoder.preprocess import Crop
from fewclip.runtime.images.depth import Levels
from fewclip.runtime.images.image import ImageLike, open_image
from fewclip.runtime.inspector import heatmaps

PASS, FAIL = "pass", "fail"


@dataclass(frozen=True)
class RegionResult:
    """One region of a part. It is held to the part's threshold."""

    verdict: str
    score: float
    defect: str | None


@dataclass(frozen=True)
class Inspection:
    """The answer for one part."""

    verdict: str  # "fail" if the score is greater than the threshold, and otherwise "pass"
    score: float  # about 1 for a usual good part
    threshold: float
    heatmap: Array = field(repr=False, compare=False)  # (rows, columns) over the frame; its peak is the score
    boxes: tuple[Crop, ...]  # (x, y, width, height) in fractions of the frame, the worst first
    defect: str | None  # the nearest of the named defects, for a part that fails
    regions: dict[str, RegionResult]
    range: Levels | None = field(default=None, repr=False)  # at which a deep image was read, and is drawn

    def as_json(self) -> dict[str, Any]:
        """Plain values, without the heat map."""
        return {
            **{key: getattr(self, key) for key in ("verdict", "score", "threshold", "defect")},
            "boxes": [list(box) for box in self.boxes],
            "regions": {name: asdict(region) for name, region in self.regions.items()},
        }

    def overlay(self, width: int, height: int) -> Image.Image:
        """The heat alone, in RGBA: clear where calm, yellow at the threshold, and red at twice as much."""
        return heatmaps.overlay(self.heatmap, self.threshold, width, height)

    def draw(self, image: ImageLike, longest: int = 1024) -> Image.Image:
        """The photo that was inspected, with its heat and its boxes."""
        picture = open_image(image, self.range, (longest, longest))
        return heatmaps.drawn(picture, self.heatmap, self.threshold, self.boxes, longest)


@dataclass(frozen=True)
class DefectFigures:
    """How one kind of defect fares against all the good parts."""

    count: int
    auroc: float | None
    caught: float
    false_rejects: float | None  # the same for every defect, as there is one threshold
    named: float | None  # the share of the caught ones that got this name, if it has been taught


@dataclass(frozen=True)
class InspectionMistake:
    """A good part that fails, or a defective one that passes."""

    source: str
    id: str | None  # an example's, in leave-one-out
    label: str
    score: float
    picture: bytes | None = field(default=None, repr=False)  # a JPEG with the heat map, for the worst ones


@dataclass(frozen=True)
class InspectionReport:
    """How well an inspector does, on test photos or by leaving each good photo out. Rates are from 0 to 1."""

    auroc: float | None
    caught: float | None
    false_rejects: float | None
    threshold: float
    reject: float
    leave_one_out: bool
    good: int
    defective: int
    reason: str | None = None  # why a figure is missing, or is not to be trusted
    defects: dict[str, DefectFigures] = field(default_factory=dict)
    #: (threshold, false rejects, caught) at each threshold that changes either, the highest first.
    curve: tuple[tuple[float, float | None, float | None], ...] = ()
    mistakes: tuple[InspectionMistake, ...] = ()  # the farthest from the threshold first
    suspects: tuple[InspectionMistake, ...] = ()  # the good examples that look defective
    distinct: int | None = None  # in leave-one-out, the photos that set the threshold; a burst counts as one

    def as_json(self) -> dict[str, Any]:
        """Plain values, without the pictures."""
        return asdict(self, dict_factory=lambda items: {k: v for k, v in items if k != "picture"})

    def html(self) -> str:
        """One page that needs no other file, no script and no network."""
        from fewclip.runtime.inspector.report_page import render

        return render(self)
