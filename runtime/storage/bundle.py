"""Read and write a bundle's state, and the rules for what a save may replace. See docs/format.md."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, first_line
from fewclip.runtime.storage import folder_store
from fewclip.runtime.towers.manifest import IMAGE_GRAPH, Manifest, damaged, read_manifest, verify
from fewclip.runtime.towers.towers import Towers

T = TypeVar("T")
_KINDS = {"classifier": "a classifier", "inspector": "an inspector"}
#: By example id: a small JPEG, or the file that holds it.
Thumbnails = Mapping[str, bytes | Path]


@dataclass(frozen=True)
class Stored:
    """A state as it lies on the disk. The header is JSON, and lists the examples' `ids`."""

    header: dict[str, Any]
    arrays: dict[str, Array]
    thumbnails: Thumbnails
    kind: str = "classifier"  # or "inspector"
    graph: str = IMAGE_GRAPH  # the one that it runs, which is all that a slim bundle keeps


def read_thumbnail(thumbnails: Thumbnails, key: str) -> bytes | None:
    """None if there is none, or its file has gone."""
    held = thumbnails.get(key)
    try:
        return held.read_bytes() or None if isinstance(held, Path) else held
    except OSError:
        return None


def state_path(folder: Path, manifest: Manifest) -> Path:
    """Raises if the folder is an encoder."""
    if manifest.state is None:
        raise FewclipError(
            f"{folder} is an encoder, with no classes", "make a bundle from it with `fewclip fit`"
        )
    return folder / manifest.state


def check_kind(folder: Path, manifest: Manifest, kind: str) -> None:
    """Raise unless the folder is a bundle of this kind."""
    state_path(folder, manifest)
    if manifest.kind not in _KINDS:
        raise FewclipError(
            f"{folder} is a {manifest.kind!r} bundle, which this fewclip lacks", "upgrade fewclip"
        )
    if manifest.kind != kind:
        raise FewclipError(
            f"{folder} is {_KINDS[manifest.kind]}, and this needs {_KINDS[kind]}",
            f"open it with {manifest.kind.title()}.load in Python, or make {_KINDS[kind]} with "
            f"`fewclip fit` {'and' if kind == 'inspector' else 'without'} --inspect",
        )


def read_state(folder: Path, manifest: Manifest, restore: Callable[[Stored], T]) -> T:
    """What `restore` makes of the state file. It raises a `FewclipError` for a setting that it lacks."""
    path = state_path(folder, manifest)
    verify(path, manifest.state_fingerprint)
    try:
        arrays = safetensors.numpy.load_file(path)
        header = json.loads(arrays.pop("header").tobytes())
        ids, pictures = set(header["ids"]), (folder.absolute() / folder_store.THUMBNAILS).glob("*.jpg")
        return restore(Stored(header, arrays, {path.stem: path for path in pictures if path.stem in ids}))
    except (OSError, safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise damaged(path, f"{type(error).__name__}: {first_line(error)}") from error
    except FewclipError as error:
        raise FewclipError(
            f"{folder} has settings that this fewclip lacks ({error})", "upgrade fewclip"
        ) from error


def read_current(folder: Path, read: Callable[[Manifest], T]) -> T:
    """Read without the lock, and start again if a writer has just removed the files that were named."""
    manifest = read_manifest(folder)
    while True:
        try:
            return read(manifest)
        except FewclipError:
            manifest, earlier = read_manifest(folder), manifest
            if manifest == earlier:
                raise


def check_replaceable(folder: Path, force: bool, revision: str | None = None) -> None:
    """Raise unless `folder` can be written and is free, still at `revision`, or forced.

    A writer that never saw the bundle, and so has no `revision`, may also replace one without examples.
    """
    with folder_store.writing(folder):
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        free = nearest != folder or (folder.is_dir() and folder_store.is_free(folder))
        if not free and not (folder.is_dir() and folder_store.is_ours(folder)):
            raise FewclipError(
                f"{folder} exists, and fewclip did not write it", "choose a new or empty folder"
            )
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):  # said now, and not after a long fit
            raise FewclipError(
                f"cannot write {folder}, as {nearest} is no writable folder", "choose another place"
            )
    if free or force:
        return
    remedy = "choose another folder, or replace it with --force (force=True in Python)"
    try:
        unseen = read_current(
            folder,
            lambda m: None if m.state in (None, revision) else read_state(folder, m, lambda s: s.header),
        )
    except FewclipError as error:
        raise FewclipError(error.problem, remedy) from error
    if unseen and revision:
        raise FewclipError(f"{folder} has changed since it was loaded, and that would be lost", f"{remedy}")
    if unseen and (count := len(unseen["ids"])):
        raise FewclipError(
            f"{folder} is a bundle that holds {count} example{'s' * (count != 1)}, which would be lost",
            f"{remedy}",
        )


def save_bundle(folder: Path, towers: Towers, stored: Stored, force: bool, revision: str | None) -> str:
    """Returns the new revision: the state file's name, which every save changes."""
    check = partial(check_replaceable, folder, force, revision)
    check()
    arrays = {**stored.arrays, "header": np.frombuffer(json.dumps(stored.header).encode(), np.uint8)}
    content = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    kept = {} if towers.manifest.slim else stored.thumbnails
    thumbnails = {key: partial(read_thumbnail, kept, key) for key in kept}
    manifest = replace(towers.manifest, kind=stored.kind)
    return str(folder_store.publish(folder, towers.files, manifest, check, content, thumbnails).state)
