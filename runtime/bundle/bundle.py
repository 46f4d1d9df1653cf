"""Read and write a bundle's state, and the rules for what a save may replace. See docs/format.md."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
import xxhash

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, first_line
from fewclip.runtime.bundle import folder_store
from fewclip.runtime.bundle.manifest import IMAGE_GRAPH, Manifest, damaged, read_manifest, verify
from fewclip.runtime.encoder.towers import Towers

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


def _checksum(arrays: Mapping[str, Array]) -> Array:
    """A state file that travels alone has no manifest to vouch for it."""
    digest = xxhash.xxh3_128()
    for name in sorted(arrays):
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the failure to make sense of a state file into a `FewclipError`."""
    try:
        yield
    except (OSError, safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise damaged(path, f"{type(error).__name__}: {first_line(error)}") from error
    except FewclipError as error:
        raise FewclipError(
            f"{path.parent} has settings that this fewclip lacks ({error})", "upgrade fewclip"
        ) from error


def _stored(arrays: dict[str, Array], pictures: Iterable[Path]) -> Stored:
    header = json.loads(arrays.pop("header").tobytes())
    ids, kind, graph = set(header["ids"]), header.pop("kind", "classifier"), header.pop("graph", IMAGE_GRAPH)
    return Stored(header, arrays, {path.stem: path for path in pictures if path.stem in ids}, kind, graph)


def read_state(folder: Path, manifest: Manifest) -> Stored:
    """A bundle's state. Its header holds the embedding `space`, and the checkpoint as its `source`."""
    path = state_path(folder, manifest)
    verify(path, manifest.state_fingerprint)
    with reading(path):
        arrays = safetensors.numpy.load_file(path)
        arrays.pop("checksum", None)
        stored = _stored(arrays, (folder.absolute() / folder_store.THUMBNAILS).glob("*.jpg"))
    return replace(stored, header=stored.header | {"space": manifest.space, "source": manifest.source})


def read_lone_state(path: Path) -> Stored:
    """A state file that has been copied out of its bundle."""
    remedy = "give a bundle, or the state-*.safetensors file of one that this fewclip has saved"
    try:
        arrays = safetensors.numpy.load_file(path)
        checksum = arrays.pop("checksum")
    except (OSError, safetensors.SafetensorError, KeyError, TypeError) as error:
        raise FewclipError(f"{path} is no whole state file ({first_line(error)})", remedy) from error
    if not np.array_equal(checksum, _checksum(arrays)):
        raise FewclipError(f"{path} is damaged (its checksum does not match)", "copy it again")
    with reading(path):
        return _stored(arrays, ())


def check_suits(towers: Towers, stored: Stored, path: Path) -> None:
    """Raise unless these towers make the features that `path` stores."""
    if towers.manifest.space != stored.header["space"]:
        raise FewclipError(
            f"{towers.files.parent} makes other vectors than those stored in {path} (its weights, "
            "preprocessing or --fast differ)",
            f"use an export of {stored.header['source']}, or fit again from the photos",
        )
    if stored.graph not in towers.manifest.graphs:
        raise FewclipError(
            f"{towers.files.parent} lacks {stored.graph}, which {path} runs",
            "use a new export of the model, and not a slim bundle",
        )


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
            lambda m: None if m.state in (None, revision) else read_state(folder, m).header,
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
    header = {**stored.header, "kind": stored.kind, "graph": stored.graph}
    header |= {"space": towers.manifest.space, "source": towers.manifest.source}
    arrays = {**stored.arrays, "header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    content = safetensors.numpy.save({**arrays, "checksum": _checksum(arrays)})
    kept = {} if towers.manifest.slim else stored.thumbnails
    thumbnails = {key: partial(read_thumbnail, kept, key) for key in kept}
    manifest = replace(towers.manifest, kind=stored.kind)
    return str(folder_store.publish(folder, towers.files, manifest, check, content, thumbnails).state)
