"""What `fewclip fit` does: start from an encoder or a bundle, change what was asked, and keep the rest."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.bundle.archive import folder_of
from fewclip.runtime.bundle.bundle import check_replaceable
from fewclip.runtime.bundle.folder_store import locked
from fewclip.runtime.bundle.manifest import read_manifest
from fewclip.runtime.classifier.classifier import Classifier, keeper_of
from fewclip.runtime.classifier.depth import at_first_depth
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.classifier.fitted import Fitted
from fewclip.runtime.classifier.naming import declaring
from fewclip.runtime.classifier.settings import Settings, check_settings
from fewclip.runtime.classifier.state import State
from fewclip.runtime.datasets.folders import draw_shots, labelled_images
from fewclip.runtime.encoder.encoder import Encoder
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.opening import is_bundle
from fewclip.runtime.progress import Progress


def _new_settings(old: Settings, changes: Mapping[str, Any]) -> Settings:
    if changes.get("adapter", old.adapter) == old.adapter:
        changes = {**changes, "options": {**old.options, **changes.get("options", {})}}
    return check_settings(**{**vars(old), "options": None, **changes})


def _changed(whole: Towers, state: State, new: Settings, new_photos: bool) -> State:
    """The state under new settings, without what they outdate."""
    old, levels = state.settings, state.levels if new.range == state.settings.range else new.range
    reread = {
        "crop": new.crop != old.crop,
        "range": levels != state.levels,
        "number of views": new.views > old.views,
    }
    for name in (name for name, differs in reread.items() if differs and state.examples and not new_photos):
        raise FewclipError(f"the stored examples were read with another {name}", "give the photos again")
    if reread["crop"] or reread["range"]:
        state = replace(state, unlabelled=Features.empty(state.vectors.shape[1]))
    if new.views < old.views:
        state = replace(state, features=state.features.with_views(0))
    if new.templates != old.templates:
        state = replace(state, classes=tuple(replace(c, text=None) for c in state.classes))
    if (new.adapter, new.options, new.seed) != (old.adapter, old.options, old.seed):
        state = replace(state, learned=None)
    state = replace(state, settings=new, levels=levels)
    if new_photos:  # they may take the tower deeper, where it can use names again
        return state if state.cut is None else at_first_depth(whole, state.emptied())
    return state if new.depth == old.depth else at_first_depth(whole, state)


def _on_another_model(old: Classifier, encoder: Encoder) -> Classifier:
    """What is left of a classifier when its vectors are of no use: its settings and its declared classes."""
    state, classifier = keeper_of(old).fitted.state, Classifier(encoder)
    keeper = keeper_of(classifier)
    if len(state.unlabelled):
        warn("the stored unlabelled photos are of no use to another model; give them again with --unlabelled")
    classes = tuple(replace(c, text=None) for c in state.classes if c.declared)
    moved = replace(keeper.fitted.state, settings=state.settings, levels=state.levels, classes=classes)
    keeper.fitted = Fitted(keeper.towers, moved)
    return classifier


def _open(
    source: Path, encoder: Path | None, new_photos: bool, device: str, threads: int | None
) -> Classifier:
    if not is_bundle(source):
        if encoder:
            raise FewclipError(
                f"--encoder moves a bundle, and {source} is an encoder itself", "give only one of them"
            )
        return Classifier(Encoder(source, device, threads))
    if (
        encoder
        and new_photos
        and len({read_manifest(folder_of(path)).space for path in (source, encoder)}) > 1
    ):
        return _on_another_model(Classifier.load(source, device="cpu"), Encoder(encoder, device, threads))
    return Classifier.load(source, encoder, device=device, threads=threads)


def _warn_of_title(declared: list[str], taught: set[str]) -> None:
    """Where only the first of several names has no photos, it is most likely a file's heading."""
    if len(declared) > 2 and declared[0] not in taught and taught.issuperset(declared[1:]):
        warn(
            f"{declared[0]!r} is the only class without photos; "
            "if it is a title line, delete it from the labels"
        )
    elif len(declared) == len(taught) > 1 and taught.isdisjoint(declared):
        warn(
            f"no label is a class of the photos, so there are {2 * len(taught)} classes; "
            f"if they are the same ones, write each as in {min(taught)}<TAB>its name"
        )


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
    labels: Callable[[Collection[str]], Mapping[str, tuple[str, ...]]],
    shots: int | None,
    unlabelled: Path | None,
    encoder: Path | None,
    slim: bool,
    force: bool,
    device: str,
    threads: int | None,
    progress: Progress,
) -> Classifier:
    """`changes` are the keywords of `Classifier` that were given. `labels` hears the known classes."""
    classifier = _open(source, encoder, photos is not None, device, threads)
    keeper = keeper_of(classifier)
    old = keeper.fitted.state
    state = _changed(keeper.towers, old, _new_settings(old.settings, changes), photos is not None)
    if "templates" in changes:
        keeper.towers.cut(state.cut).require_text(
            "--templates"
        )  # or a slim bundle would lose its text vectors
    # Writing back to the source is free of --force only if it keeps every example.
    if old.examples and (photos is not None or shots is not None):
        keeper.origins.clear()
    check_replaceable(output, force, keeper.origins.get(output.resolve()))
    images, truths = labelled_images(photos) if photos else (None, [e.label for e in state.examples])
    if names := labels({*truths, *old.labels}):
        state = declaring(keeper.towers.cut(state.cut), state, names)
        _warn_of_title(list(names), set(truths))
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
