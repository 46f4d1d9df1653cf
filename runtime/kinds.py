"""The kinds of model, and what works on a bundle of any of them."""

import contextlib
from pathlib import Path

from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.archive import folder_of
from fewclip.runtime.bundle.bundle import state_path
from fewclip.runtime.bundle.history import Version, find_version, versions
from fewclip.runtime.bundle.manifest import read_manifest
from fewclip.runtime.classifier.classifier import Classifier
from fewclip.runtime.detector.detector import Detector
from fewclip.runtime.encoder.encoder import Encoder, PathLike
from fewclip.runtime.inspector.inspector import Inspector
from fewclip.runtime.model import Model

#: A new kind is one more class here.
KINDS: dict[str, type[Model]] = {kind.KIND: kind for kind in (Classifier, Inspector, Detector)}


def is_bundle(path: Path) -> bool:
    """False for an encoder. Raises for anything else."""
    return read_manifest(folder_of(path)).state is not None


def kind_of(path: PathLike) -> type[Model]:
    """The class that opens a bundle."""
    manifest = read_manifest(folder := folder_of(Path(path)))
    state_path(folder, manifest)
    if manifest.kind not in KINDS:
        raise FewclipError(
            f"{path} is a {manifest.kind!r} bundle, which this fewclip lacks", "upgrade fewclip"
        )
    return KINDS[manifest.kind]


def load(
    path: PathLike,
    encoder: Encoder | PathLike | None = None,
    *,
    device: str = "auto",
    threads: int | None = None,
) -> Model:
    """As `Model.load`, of whichever kind the bundle is."""
    return kind_of(path).load(path, encoder, device=device, threads=threads)


def edit(
    path: PathLike, *, device: str = "auto", threads: int | None = None
) -> contextlib.AbstractContextManager[Model]:
    """As `Model.edit`, of whichever kind the bundle is."""
    return kind_of(path).edit(path, device=device, threads=threads)


def history(path: PathLike) -> list[Version]:
    """The versions that a bundle has kept, the oldest first and the present one last."""
    return versions(folder_of(Path(path)))


def rollback(path: PathLike, version: str | None = None) -> Model:
    """Restore a version, by default the one before. That is a new version, so a rollback can be undone."""
    with edit(path, device="cpu") as model:
        model.restore(find_version(Path(path), version).state)
    return model
