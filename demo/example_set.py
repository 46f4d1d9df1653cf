"""The photos of `make example` and of the demo.

The fabrics are simulated weaves by Megahed et al., under the MIT licence. The pills are drawn here.
"""

import io
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from conformal_clip_data import textile_simulated_root
from PIL import Image, ImageDraw

from fewclip.demo.photos import Photo
from fewclip.runtime import Inspector

_SHOTS, _GOOD_SHOTS, _TRAYS = 8, 20, 4  # 19 good photos are the fewest that can set 5% of false rejects
_FIRST_TRIED = 24
_PREFIX = "fewclip example/"
_FLAWLESS = "flawless fabric"
_FOLDERS = {
    _FLAWLESS: "nominal",
    "fabric with a local defect": "local",
    "fabric with a shifted weave": "global",
}
_PILLS = ("white tablet", "red capsule")
_FAULTS = ("a stained tablet", None, "a missing tablet", "a wrong pill", None, "a broken tablet")


def example_photos() -> dict[str, list[Path]]:
    """Each label's photos, in sorted order."""
    root = Path(textile_simulated_root())
    return {label: sorted((root / folder).glob("*.jpg")) for label, folder in _FOLDERS.items()}


def holds(source: str) -> bool:
    """Whether a photo of this name is one of the example's."""
    return source.startswith(_PREFIX)


def names(label: str) -> bool:
    """Whether a class is one of the example's."""
    return label in (*_FOLDERS, *_PILLS)


def _read(path: Path) -> Photo:
    return Photo(path.read_bytes(), f"{_PREFIX}{path.name}")


def fabric_classes() -> list[tuple[Photo, Any]]:
    """A few photos of each kind, with their labels."""
    return [(_read(path), label) for label, paths in example_photos().items() for path in paths[:_SHOTS]]


def fabric_sample(number: int) -> tuple[Photo, str]:
    """A photo that is not taught, and its label. The kinds take turns, and the first has a defect to find."""
    label, paths = list(example_photos().items())[(number + 1) % len(_FOLDERS)]
    untaught = paths[_FIRST_TRIED:]
    return _read(untaught[number // len(_FOLDERS) % len(untaught)]), label


def _pill(label: str, angle: float) -> Image.Image:
    pen = ImageDraw.Draw(pill := Image.new("RGBA", (200, 200)))
    if label == _PILLS[0]:
        pen.ellipse((44, 44, 156, 156), "#f4f1ea", "#c4beb0", 7)
        pen.line((62, 100, 138, 100), "#c4beb0", 6)
    else:
        for end, colour in ((50, "#c9303e"), (150, "#f2c94c")):
            pen.circle((end, 100), 33, colour)
            pen.line((end, 100, 100, 100), colour, 67)
        pen.line((44, 84, 156, 84), "#f7dcc8", 6)
    pill = pill.rotate(angle, Image.Resampling.BICUBIC).reduce(2)
    return pill.crop(pill.getbbox())


def _surface(rng: np.random.Generator, grey: int, width: int, height: int) -> Image.Image:
    """Grainy, and unevenly lit."""
    light = np.linspace(rng.uniform(0.85, 1.15), rng.uniform(0.85, 1.15), width)[None, :, None]
    return Image.fromarray((rng.normal(grey, 4, (height, width, 3)) * light).astype(np.uint8))


def _as_photo(picture: Image.Image, name: str) -> Photo:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return Photo(buffer.getvalue(), f"{_PREFIX}{name}.jpg")


def _pack(seed: int, fault: str | None = None) -> Photo:
    """A blister pack of six tablets, each lying loose in its pocket."""
    rng = np.random.default_rng(seed)
    pen, faulty = ImageDraw.Draw(picture := _surface(rng, 140, 360, 250)), rng.integers(6)
    for pocket in range(6):
        x, y, own = 70 + pocket % 3 * 110, 70 + pocket // 3 * 110, fault if pocket == faulty else None
        pen.circle((x, y), 48, "#6b6f73", "#b8bcc0", 3)
        pill = _pill(_PILLS[own == "a wrong pill"], rng.uniform(0, 360))
        if own == "a stained tablet":
            ImageDraw.Draw(pill).ellipse((12, 10, 40, 32), "#8a5a2b")
        if own == "a broken tablet":
            ImageDraw.Draw(pill).polygon(
                [(20, 0), (34, 22), (24, 36), (36, 60), (60, 60), (60, 0)], (0, 0, 0, 0)
            )
        left, top = rng.integers(-7, 8, 2) + (x - pill.width // 2, y - pill.height // 2)
        if own != "a missing tablet":
            picture.paste(pill, (int(left), int(top)), pill)
    return _as_photo(picture, f"pack {seed}")


def good_packs() -> list[tuple[Photo, Any]]:
    return [(_pack(seed), Inspector.GOOD) for seed in range(_GOOD_SHOTS)]


def pack_sample(number: int) -> tuple[Photo, str]:
    """A pack that is not taught, and what it shows. The faults take turns."""
    fault = _FAULTS[number % len(_FAULTS)]
    return _pack(_GOOD_SHOTS + number, fault), f"a pack with {fault}" if fault else "a good pack"


def tray(seed: int) -> tuple[Photo, Any]:
    """A tray of pills, and each one's label and box."""
    rng, (width, height) = np.random.default_rng(seed), (640, 480)
    picture = _surface(rng, 76, width, height)
    marks = []
    for cell in rng.choice(20, rng.integers(7, 14), replace=False):  # of a grid, so that none hides another
        pill = _pill(label := _PILLS[rng.integers(2)], rng.uniform(0, 360))
        x = int(cell % 5 * 124 + 10 + rng.uniform(0, 124 - pill.width))
        y = int(cell // 5 * 115 + 10 + rng.uniform(0, 115 - pill.height))
        picture.paste("#2b2c2e", (x + 3, y + 4), pill)  # its shadow
        picture.paste(pill, (x, y), pill)
        marks.append((label, (x / width, y / height, pill.width / width, pill.height / height)))
    return _as_photo(picture, f"tray {seed}"), tuple(marks)


def trays() -> list[tuple[Photo, Any]]:
    return [tray(seed) for seed in range(_TRAYS)]


def tray_sample(number: int) -> tuple[Photo, str]:
    """A tray that is not taught, and what it holds."""
    photo, marks = tray(_TRAYS + number)
    counts = Counter(label for label, _ in marks)
    return photo, " and ".join(f"{counts[label]} {label}{'s' * (counts[label] != 1)}" for label in _PILLS)
