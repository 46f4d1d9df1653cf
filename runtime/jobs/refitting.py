"""What `fewclip fit` does: start from an encoder or a bundle, change what was asked, and keep the rest."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fewclip.base.errors import FewclipError
from fewclip.runtime.classifier import Classifier, keeper_of
from fewclip.runtime.encoder import Encoder
from fewclip.runtime.inputs.folders import draw_shots, labelled_images
from fewclip.runtime.learning.fitted import Fitted
from fewclip.runtime.learning.naming import declaring
from fewclip.runtime.learning.settings import check_settings
from fewclip.runtime.learning.state import State
from fewclip.runtime.progress import Progress
from fewclip.runtime.storage.archive import folder_of
from fewclip.runtime.storage.bundle import check_replaceable
from fewclip.runtime.storage.folder_store import locked
from fewclip.runtime.towers.manifest import read_manifest


def is_bundle(path: Path) -> bool:
    """False for an encoder. Raises for anything else."""
    return read_manifest(folder_of(path)).state is not None


def _changed(state: State, changes: Mapping[str, Any], new_photos: bool) -> State:
    """The state under new settings, without what they outdate."""
    old = state.settings
    if changes.get("adapter", old.adapter) == old.adapter:
        changes = {**changes, "options": {**old.options, **changes.get("options", {})}}
    new = check_settings(**{**vars(old), "options": None, **changes})
    if new.crop != old.crop:
        if state.examples and not new_photos:
            raise FewclipError("the stored examples were read with another crop", "give the photos again")
        state = replace(state, unlabelled=state.unlabelled[:0])
    if new.templates != old.templates:
        state = replace(state, classes=tuple(replace(c, text=None) for c in state.classes))
    if (new.adapter, new.options, new.seed) != (old.adapter, old.options, old.seed):
        state = replace(state, learned=None)
    return replace(state, settings=new)


def turn_to_write(source: Path, output: Path) -> contextlib.AbstractContextManager[None]:
    """A fit in place holds the bundle from load to save, so that it and other writers wait for each other."""
    in_place = source.is_dir() and source.resolve() == output.resolve() and is_bundle(source)
    return locked(source) if in_place else contextlib.nullcontext()


def fit_bundle(
    source: Path,
    photos: Path | None,
    output: Path,
    *,
    changes: Mapping[str, Any],
    labels: Mapping[str, tuple[str, ...]],
    shots: int | None,
    unlabelled: Path | None,
    encoder: Path | None,
    slim: bool,
    force: bool,
    device: str,
    threads: int | None,
    progress: Progress,
) -> Classifier:
    """`changes` are the keywords of `Classifier` that were given."""
    if is_bundle(source):
        classifier = Classifier.load(source, encoder, device=device, threads=threads)
    elif encoder:
        raise FewclipError(
            f"--encoder moves a bundle, and {source} is an encoder itself", "give only one of them"
        )
    else:
        classifier = Classifier(Encoder(source, device, threads))
    keeper = keeper_of(classifier)
    state = _changed(keeper.fitted.state, changes, photos is not None)
    if "templates" in changes:
        keeper.towers.require_text()  # or a slim bundle would lose its text vectors
    # Writing back to the source is free of --force only if it keeps every example.
    if state.examples and (photos is not None or shots is not None):
        keeper.origins.clear()
    check_replaceable(output, force, keeper.origins.get(output.resolve()))
    if labels:
        state = declaring(keeper.towers, state, labels)

    images, truths = labelled_images(photos) if photos else (None, [e.label for e in state.examples])
    if shots is not None:
        drawn = draw_shots(truths, shots, state.settings.seed)
        if images is None:
            state = state.keeping(np.array(drawn, int))
        else:
            images, truths = [images[i] for i in drawn], [truths[i] for i in drawn]
    if not state.classes and not images:
        raise FewclipError("there are no classes", "give a folder of class folders, or names with --label")
    keeper.fitted = Fitted(keeper.towers, state)
    classifier.fit(images, truths if images else None, unlabelled=unlabelled, progress=progress)
    classifier.save(output, slim, force=force)
    return classifier
