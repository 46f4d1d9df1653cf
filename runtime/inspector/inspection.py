"""An inspector's answer."""

from dataclasses import asdict, dataclass, field
from typing import Any

from PIL import Image

from fewclip.base.arrays import Array
from fewclip.runtime.answers import Answer
from fewclip.runtime.images.image import ImageLike, open_image
from fewclip.runtime.inspector import heatmaps
from fewclip.runtime.views.pose import Corners, Pose
from fewclip.runtime.views.regions import Box

PASS, FAIL = "pass", "fail"


@dataclass(frozen=True)
class RegionResult:
    """One region of a part. It is held to the part's threshold."""

    verdict: str
    score: float
    defect: str | None
    corners: Corners  # where it lies in this frame


def _plain(placed: RegionResult | Pose) -> dict[str, Any]:
    return asdict(placed) | {"corners": [list(corner) for corner in placed.corners]}


@dataclass(frozen=True)
class Inspection(Answer):
    """The answer for one part."""

    COLUMNS = ("verdict", "score", "threshold", "defect", "regions", "boxes", "reason")
    PICTURE = "heatmap"

    verdict: str  # "fail" if the score is greater than the threshold, and otherwise "pass"
    score: float  # about 1 for a usual good part
    threshold: float
    heatmap: Array = field(repr=False, compare=False)  # (rows, columns) over the frame; its peak is the score
    boxes: tuple[Box, ...]  # (x, y, width, height) in fractions of the frame, the worst first
    defect: str | None  # for a part that fails, the taught defect that it is like, if any
    regions: dict[str, RegionResult]
    pose: Pose | None = None  # of a part that moves
    reason: str | None = None  # "empty" or "partly outside", for a frame that holds no whole part

    @property
    def outcome(self) -> str:
        return self.verdict

    @property
    def needs_attention(self) -> bool:
        return self.verdict == FAIL

    @property
    def _failed_regions(self) -> list[str]:
        return [name for name, region in self.regions.items() if region.verdict == FAIL]

    def as_row(self) -> dict[str, object]:
        """The regions that fail, and the boxes, are each joined by semicolons."""
        boxes = (" ".join(f"{value:.4f}" for value in box) for box in self.boxes)
        return super().as_row() | {"regions": ";".join(self._failed_regions), "boxes": ";".join(boxes)}

    def as_text(self) -> list[str]:
        where = f"in {', '.join(self._failed_regions)}" if self._failed_regions else None
        return [
            self.verdict,
            f"{self.score:.2f} of {self.threshold:.2f}",
            *filter(None, (self.reason or self.defect, where)),
        ]

    def as_json(self) -> dict[str, Any]:
        """Plain values, without the heat map."""
        return {
            **{key: getattr(self, key) for key in ("verdict", "score", "threshold", "defect", "reason")},
            "boxes": [list(box) for box in self.boxes],
            "regions": {name: _plain(region) for name, region in self.regions.items()},
            "pose": self.pose and _plain(self.pose),
            "version": self.version,
        }

    def overlay(self, width: int, height: int) -> Image.Image:
        """The heat alone, in RGBA: clear where calm, yellow at the threshold, and red at twice as much."""
        return heatmaps.overlay(self.heatmap, self.threshold, width, height)

    def draw(self, image: ImageLike, longest: int = 1024) -> Image.Image:
        """The photo that was inspected, with its heat and its boxes."""
        picture = open_image(image, self.range, (longest, longest))
        outline = self.pose.corners if self.pose else ()
        return heatmaps.drawn(picture, self.heatmap, self.threshold, self.boxes, longest, outline)
