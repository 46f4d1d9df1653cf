"""A classifier's answer."""

from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from fewclip.runtime.answers import Answer
from fewclip.runtime.images.image import ImageLike, open_image
from fewclip.runtime.views.regions import GREEN, GREY, WHOLE_FRAME, Box, Mark, draw_boxes

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Prediction(Answer):
    """The answer for one image."""

    COLUMNS = ("label", "confidence", "unknown", "novelty")

    label: str  # the best class, even when `unknown`
    confidence: float
    scores: dict[str, float]  # each label's probability, best first
    unknown: bool
    novelty: float
    box: Box | None = field(default=None, repr=False, compare=False)  # where it looked, if not everywhere

    @property
    def outcome(self) -> str:
        return UNKNOWN if self.unknown else self.label

    @property
    def needs_attention(self) -> bool:
        return self.unknown

    def as_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in (*self.COLUMNS, "version")}

    def as_text(self) -> list[str]:
        return [self.label, f"{self.confidence:.1%}", *[UNKNOWN] * self.unknown]

    def draw(self, image: ImageLike, longest: int = 1024) -> Image.Image:
        (picture := open_image(image, self.range, (longest, longest))).thumbnail((longest, longest))
        text = UNKNOWN if self.unknown else f"{self.label} {self.confidence:.0%}"
        return draw_boxes(picture, [Mark(self.box or WHOLE_FRAME, text, GREY if self.unknown else GREEN)])
