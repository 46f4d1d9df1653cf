"""A detector's answer, and boxes as a COCO file."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from PIL import Image

from fewclip.runtime.answers import Answer, counted
from fewclip.runtime.images.image import ImageLike, open_image
from fewclip.runtime.views.regions import GREEN, GREY, RED, WHOLE_FRAME, Box, Mark, class_colour, draw_boxes

Boxes = tuple[tuple[str, Box], ...]  # a frame's labelled boxes
_LISTED = 34  # characters of counts in a picture's corner; with more, it gives their total
_NAMED = 30  # objects, past which a picture names only one of each colour


class DetectedObject(NamedTuple):
    """It starts as a taught pair does, so a corrected answer can be taught back."""

    label: str
    box: Box
    confidence: float  # that both the box and the label are right


@dataclass(frozen=True)
class RegionCounts:
    """The objects whose centres lie in one region."""

    box: Box
    counts: dict[str, int]


def counts_of(objects: Iterable[Sequence[Any]], labels: Iterable[str]) -> dict[str, int]:
    """Of every class, in order."""
    counts = Counter(item[0] for item in objects)
    return {label: counts[label] for label in labels}


def holds(region: Sequence[float], box: Sequence[float]) -> bool:
    """Whether a box's centre lies in the region. Of two regions that meet, only one holds it."""
    return all(region[i] <= box[i] + box[i + 2] / 2 < region[i] + region[i + 2] for i in (0, 1))


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {label}" for label, count in counts.items() if count)


@dataclass(frozen=True)
class Detection(Answer):
    """The objects in one frame."""

    COLUMNS = ("count", "counts", "verdict", "missing", "extra", "regions")

    objects: tuple[DetectedObject, ...]  # the surest first
    counts: dict[str, int]  # of every class
    regions: dict[str, RegionCounts] = field(default_factory=dict)
    expect: Mapping[str, int | None] = field(default_factory=dict, repr=False)

    def _differences(self, sign: int) -> dict[str, int]:
        wanted = dict.fromkeys(self.counts, 0) | dict(self.expect) if self.expect else {}
        gaps = {name: sign * (self.counts.get(name, 0) - n) for name, n in wanted.items() if n is not None}
        return {label: gap for label, gap in gaps.items() if gap > 0}

    @property
    def missing(self) -> dict[str, int]:
        """How many too few there are, of each class that falls short of `expect`."""
        return self._differences(-1)

    @property
    def extra(self) -> dict[str, int]:
        """How many too many there are. A class that `expect` does not name should be absent."""
        return self._differences(1)

    @property
    def verdict(self) -> str | None:
        """None where nothing is expected, and otherwise "pass" or "fail"."""
        return ("fail" if self.missing or self.extra else "pass") if self.expect else None

    @property
    def outcome(self) -> str:
        return self.verdict or ("found" if self.objects else "empty")

    @property
    def needs_attention(self) -> bool:
        return self.verdict == "fail"

    def as_json(self) -> dict[str, Any]:
        judged = {"verdict": self.verdict, "missing": self.missing, "extra": self.extra}
        return (judged if self.expect else {}) | {
            "counts": dict(self.counts),
            "objects": [{**found._asdict(), "box": list(found.box)} for found in self.objects],
            "regions": {name: {"counts": dict(region.counts)} for name, region in self.regions.items()},
            "version": self.version,
        }

    def as_row(self) -> dict[str, object]:
        """Counts are written as in `nut=4;bolt=2`. A region has its count of all classes."""
        totals = {name: sum(region.counts.values()) for name, region in self.regions.items()}
        cells = {"counts": self.counts, "missing": self.missing, "extra": self.extra, "regions": totals}
        written = {key: ";".join(f"{name}={n}" for name, n in cell.items()) for key, cell in cells.items()}
        return super().as_row() | {"count": len(self.objects)} | written

    def as_text(self) -> list[str]:
        faults = {"missing": self.missing, "extra": self.extra}
        cells = [self.verdict, _listed(self.counts) or "nothing"]
        cells += [f"{word} {_listed(counts)}" for word, counts in faults.items() if counts]
        cells += [f"{name}: {_listed(region.counts) or 'nothing'}" for name, region in self.regions.items()]
        return [cell for cell in cells if cell]

    def draw(self, image: ImageLike, longest: int = 1024) -> Image.Image:
        """A box in its class's colour around each object, and the counts in the corner."""
        picture = open_image(image, self.range, (longest, longest))
        picture.thumbnail((longest, longest))
        colours = {label: class_colour(index) for index, label in enumerate(self.counts)}
        surest = {found.label: found for found in self.objects[::-1]}.values()
        named = self.objects if len(self.objects) <= _NAMED else surest
        marks = [Mark(region.box, name, GREY) for name, region in self.regions.items()]
        marks += [Mark(o.box, o.label * (o in named), colours[o.label]) for o in self.objects[::-1]]
        cells = self.as_text()[: None if not self.regions else -len(self.regions)]
        if len(cells[place := int(self.verdict is not None)]) > _LISTED:
            cells[place] = counted(len(self.objects), "object")
        title = "\n".join([": ".join(cells[:2]), *cells[2:]])
        colour = {"pass": GREEN, "fail": RED}.get(self.outcome, GREY)
        return draw_boxes(draw_boxes(picture, marks), [Mark(WHOLE_FRAME, title, colour)])


def as_coco(
    labels: Sequence[str], frames: Iterable[tuple[str, int, int, Iterable[Sequence[Any]]]]
) -> dict[str, Any]:
    """A COCO file's content, from each frame's file name, width, height, and found or taught boxes."""
    kinds = {label: number for number, label in enumerate(labels, 1)}
    images: list[dict[str, Any]] = []
    notes: list[dict[str, Any]] = []
    for number, (name, width, height, boxes) in enumerate(frames, 1):
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        for label, box, *confidence in boxes:
            pixels = [round(share * side, 2) for share, side in zip(box, (width, height) * 2, strict=True)]
            note = {"id": len(notes) + 1, "image_id": number, "category_id": kinds[label], "bbox": pixels}
            note |= {"area": round(pixels[2] * pixels[3], 2), "iscrowd": 0, "segmentation": []}
            notes.append(note | ({"score": confidence[0]} if confidence else {}))
    categories = [{"id": number, "name": label} for label, number in kinds.items()]
    return {"info": {}, "licenses": [], "images": images, "annotations": notes, "categories": categories}
