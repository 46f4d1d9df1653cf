"""The photos of `make example` and of the demo: simulated weaves by Megahed et al., under the MIT licence."""

from pathlib import Path

from conformal_clip_data import textile_simulated_root

_SHOTS, _GOOD_SHOTS = 8, 20  # 19 good photos are the fewest that can set 5% of false rejects
_FIRST_TRIED = 24  # its defect lies mid-frame, where a reader can see it; many are too faint for that
_FLAWLESS = "flawless fabric"
_FOLDERS = {
    _FLAWLESS: "nominal",
    "fabric with a local defect": "local",
    "fabric with a shifted weave": "global",
}


def example_photos() -> dict[str, list[Path]]:
    """Each label's photos, in sorted order."""
    root = Path(textile_simulated_root())
    return {label: sorted((root / folder).glob("*.jpg")) for label, folder in _FOLDERS.items()}


def shots(good_only: bool) -> list[tuple[str, Path]]:
    """What "Load the example" teaches, with each photo's label."""
    photos = example_photos()
    if good_only:
        return [(_FLAWLESS, path) for path in photos[_FLAWLESS][:_GOOD_SHOTS]]
    return [(label, path) for label, paths in photos.items() for path in paths[:_SHOTS]]


def sample(number: int) -> tuple[str, Path]:
    """A photo that is not taught, and its label. The kinds take turns, and the first has a defect to find."""
    label, paths = list(example_photos().items())[(number + 1) % len(_FOLDERS)]
    untaught = paths[_FIRST_TRIED:]
    return label, untaught[number // len(_FOLDERS) % len(untaught)]
