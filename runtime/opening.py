"""Open a bundle of either kind."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from fewclip.runtime.bundle.archive import folder_of
from fewclip.runtime.bundle.manifest import read_manifest
from fewclip.runtime.classifier.classifier import Classifier
from fewclip.runtime.encoder.encoder import Encoder, PathLike
from fewclip.runtime.inspector.inspector import Inspector


def is_bundle(path: Path) -> bool:
    """False for an encoder. Raises for anything else."""
    return read_manifest(folder_of(path)).state is not None


def is_inspector(path: Path) -> bool:
    """False for an encoder or a classifier. Raises for anything else."""
    return read_manifest(folder_of(path)).kind == "inspector"


def load(
    path: PathLike,
    encoder: Encoder | PathLike | None = None,
    *,
    device: str = "auto",
    threads: int | None = None,
) -> Classifier | Inspector:
    """As `Classifier.load` or `Inspector.load`, whichever the bundle is."""
    kind = Inspector if is_inspector(Path(path)) else Classifier
    return kind.load(path, encoder, device=device, threads=threads)


@contextlib.contextmanager
def edit(
    path: PathLike, *, device: str = "auto", threads: int | None = None
) -> Iterator[Classifier | Inspector]:
    """As `Classifier.edit` or `Inspector.edit`, whichever the bundle is."""
    kind = Inspector if is_inspector(Path(path)) else Classifier
    with kind.edit(path, device=device, threads=threads) as taught:
        yield taught
