"""What `fewclip embed` does: write images' vectors and paths as one NumPy file."""

import io
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.folder_store import write_file
from fewclip.runtime.datasets.folders import expand_folders
from fewclip.runtime.encoder.encoder import Encoder
from fewclip.runtime.encoder.image_tower import Reading
from fewclip.runtime.kinds import load
from fewclip.runtime.progress import Progress, ticker


def write_vectors(
    source: Path,
    paths: Sequence[Path],
    output: Path,
    *,
    features: bool,
    device: str,
    threads: int | None,
    progress: Progress,
    failed: Callable[[FewclipError], None],
) -> tuple[int, int]:
    """Returns the shape. A bundle reads as it was taught to. `failed` hears of each bad image."""
    _check_output(output)
    images, encoder = list(expand_folders(paths)), Encoder(source, device, threads)
    towers, reading = encoder.towers, Reading(centred=not (features and encoder.towers.widths))
    places = [""]
    if towers.manifest.state:
        fitted = load(source, encoder).fitted
        towers, reading = fitted.towers, fitted.reading
        places = [f"#{name}" for name in fitted.settings.regions] if reading.boxes else places
    rows = np.zeros((len(images) * len(places), towers.width if features else towers.dim), np.float32)
    read: list[str] = []
    tick = ticker(progress, "encoding images", len(images))
    for image, item in zip(images, towers.image.stream(images, reading), strict=True):
        if isinstance(item, FewclipError):
            failed(item)
        else:
            rows[len(read) :][: len(places)] = item.vectors[:, : rows.shape[1]]
            read += [str(image) + place for place in places]
        tick(1)
    if not read:
        raise FewclipError("no image could be read", f"mend them; {output} was not written")
    np.savez(content := io.BytesIO(), vectors=rows[: len(read)], paths=np.array(read))
    write_file(output, content.getvalue())
    return len(read), rows.shape[1]


def _check_output(output: Path) -> None:
    """Before the work, which may take an hour. Only an earlier run's file is replaced."""
    if output.suffix.lower() != ".npz":
        raise FewclipError(f"{output} does not end in .npz", "give a name such as vectors.npz")
    if not output.parent.is_dir():
        raise FewclipError(f"the folder {output.parent} does not exist", "make it, or give another output")
    if output.is_file():
        try:
            with zipfile.ZipFile(output) as archive:
                ours = archive.namelist() == ["vectors.npy", "paths.npy"]
        except (OSError, zipfile.BadZipFile):
            ours = False
        if not ours:
            raise FewclipError(
                f"{output} holds something else than vectors", "remove it, or give another name"
            )
