"""What `fewclip fit --inspect` does: start from an encoder or a bundle, and change only what was asked."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.archive import folder_of
from fewclip.runtime.bundle.bundle import check_replaceable
from fewclip.runtime.bundle.manifest import read_manifest
from fewclip.runtime.encoder.encoder import Encoder
from fewclip.runtime.inspector.fitted import Fitted
from fewclip.runtime.inspector.inspector import Inspector, keeper_of
from fewclip.runtime.inspector.settings import check_settings
from fewclip.runtime.inspector.state import KIND
from fewclip.runtime.progress import Progress


def fit_inspector(
    source: Path,
    photos: Path | None,
    output: Path,
    *,
    changes: Mapping[str, Any],
    encoder: Path | None,
    slim: bool,
    force: bool,
    device: str,
    threads: int | None,
    progress: Progress,
) -> Inspector:
    """`changes` are the keywords of `Inspector` that were given. A classifier serves as its encoder."""
    if read_manifest(folder_of(source)).kind == KIND:
        inspector = Inspector.load(source, encoder, device=device, threads=threads)
    elif encoder:
        raise FewclipError(f"--encoder moves an inspector, and {source} is none", "give only one of them")
    else:
        inspector = Inspector(Encoder(source, device, threads))
    keeper = keeper_of(inspector)
    state, old = keeper.fitted.state, keeper.fitted.state.settings
    new = check_settings(keeper.fitted.reader.rules, **{**asdict(old), **changes})
    if photos is not None:
        keeper.origins.clear()  # writing back to the source is free of --force only if it keeps every example
    elif not state.memory:
        raise FewclipError("there are no good photos", "give a folder of them")
    elif (new.boxes, new.size, new.range or state.levels) != (old.boxes, old.size, state.levels):
        raise FewclipError(
            "the stored photos were read with other regions, size or range", "give the photos again"
        )
    check_replaceable(output, force, keeper.origins.get(output.resolve()))
    keeper.fitted = Fitted(keeper.towers, replace(state, settings=new))
    if photos is None:
        keeper.fitted.warn_of_weakness()
    else:
        inspector.fit(photos, progress=progress)
    inspector.save(output, slim, force=force)
    return inspector
