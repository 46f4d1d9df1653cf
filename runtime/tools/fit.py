"""What `fewclip fit` and `merge` do: start from an encoder or bundles, change what was asked, and save."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.archive import folder_of
from fewclip.runtime.bundle.bundle import check_replaceable, turn_to_change
from fewclip.runtime.bundle.manifest import read_manifest
from fewclip.runtime.encoder.encoder import Encoder
from fewclip.runtime.kinds import is_bundle, kind_of, load
from fewclip.runtime.model import Model
from fewclip.runtime.progress import Progress


def _is_among(output: Path, sources: Sequence[Path]) -> bool:
    """Whether the output is one of the bundles that are read. It is then held from load to save."""
    return any(path.is_dir() and path.resolve() == output.resolve() and is_bundle(path) for path in sources)


def _open(
    kind: type[Model], source: Path, encoder: Path | None, new_photos: bool, device: str, threads: int | None
) -> Model:
    """A bundle of another kind serves as an encoder."""
    if not (is_bundle(source) and kind_of(source) is kind):
        if encoder:
            raise FewclipError(
                f"--encoder moves a bundle, and {source} is an encoder itself", "give only one of them"
            )
        return kind(Encoder(source, device, threads))  # type: ignore[call-arg]
    if (
        encoder
        and new_photos
        and len({read_manifest(folder_of(path)).space for path in (source, encoder)}) > 1
    ):
        return kind.load(source, device="cpu").moved_to(Encoder(encoder, device, threads))
    return kind.load(source, encoder, device=device, threads=threads)


def fit_bundle(
    kind: type[Model],
    source: Path,
    photos: Path | None,
    output: Path,
    keywords: Mapping[str, Any],
    *,
    encoder: Path | None,
    slim: bool,
    force: bool,
    device: str,
    threads: int | None,
    progress: Progress,
) -> Model:
    """`keywords` go to `Model.refit`."""
    in_place = _is_among(output, [source])
    with turn_to_change(output) if in_place else contextlib.nullcontext():
        model = _open(kind, source, encoder, photos is not None, device, threads)
        # Writing back to the source is free of --force only if it keeps every example.
        if not (in_place and model.examples and photos is None and "shots" not in keywords):
            check_replaceable(output, force)
        model.refit(photos, progress=progress, **keywords).save(output, slim, force=force)
    return model


def merge_bundles(bundles: Sequence[Path], output: Path, force: bool) -> tuple[Model, int]:
    """The joined model, and the number of examples that are new to the first."""
    in_place = _is_among(output, bundles)  # so it loses nothing
    with turn_to_change(output) if in_place else contextlib.nullcontext():
        model = load(bundles[0], device="cpu")
        added = sum(len(model.merge(other)) for other in bundles[1:])
        model.save(output, force=force or in_place)
    return model, added
