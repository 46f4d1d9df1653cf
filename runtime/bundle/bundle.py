"""Read and write a bundle's state, and the rules for what a save may replace. See docs/format.md."""

import contextlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import safetensors.numpy
import xxhash

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, first_line
from fewclip.runtime.bundle import archive, folder_store
from fewclip.runtime.bundle.manifest import Manifest, damaged, read_manifest, verify
from fewclip.runtime.bundle.migrations import FORMAT_VERSION, current_state

T = TypeVar("T")
#: By example id: a small JPEG, or the file that holds it.
Thumbnails = Mapping[str, bytes | Path]


class Stored(NamedTuple):
    """A state as it lies on the disk. The header is JSON."""

    header: dict[str, Any]
    arrays: dict[str, Array]
    thumbnails: Thumbnails


def thumbnails_of(thumbnails: Thumbnails, ids: Collection[str]) -> Thumbnails:
    """Those of some examples. An inspector of a few also keeps their frames, each under its id and "ff"."""
    return {key: held for key, held in thumbnails.items() if key in ids or key.removesuffix("ff") in ids}


def read_thumbnail(thumbnails: Thumbnails, key: str) -> bytes | None:
    """None if there is none. A later save may have moved its file to the bundle's history."""
    held = thumbnails.get(key)
    if not isinstance(held, Path):
        return held
    for path in chain([held], held.parents[1].glob(f"{folder_store.HISTORY}/*/{held.name}")):
        with contextlib.suppress(OSError):
            return path.read_bytes() or None
    return None


def state_path(folder: Path, manifest: Manifest) -> Path:
    """Raises if the folder is an encoder."""
    if manifest.state is None:
        raise FewclipError(
            f"{folder} is an encoder, with no classes", "make a bundle from it with `fewclip fit`"
        )
    return folder / manifest.state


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
            f"{path.parent} has settings that this fewclip lacks ({error.problem})", "upgrade fewclip"
        ) from error


def _stored(arrays: dict[str, Array], pictures: Iterable[Path]) -> Stored:
    header = current_state(json.loads(arrays.pop("header").tobytes()), arrays)
    thumbnails = {path.stem: path for path in pictures}
    return Stored(header, arrays, thumbnails_of(thumbnails, set(header["examples"]["id"])))


def read_state(folder: Path, manifest: Manifest) -> Stored:
    """A bundle's state. Early ones leave it to the manifest to say what made their features."""
    path = state_path(folder, manifest)
    verify(path, manifest.state_fingerprint)
    with reading(path):
        arrays = safetensors.numpy.load_file(path)
        arrays.pop("checksum", None)
        stored = _stored(arrays, folder_store.thumbnail_files(folder))
    return stored._replace(header=stored.header | {"space": manifest.space, "source": manifest.source})


def _read_lone_state(path: Path) -> Stored:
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
        stored = _stored(arrays, ())
    if stored.header.get("format", 0) > FORMAT_VERSION:
        raise FewclipError(f"{path} has a newer format than this fewclip reads", "upgrade fewclip")
    return stored


def read_any_state(path: Path) -> Stored:
    """Of a bundle, its zip, or a lone state file."""
    if path.is_file() and not archive.is_archive(path):
        return _read_lone_state(path)
    folder = archive.folder_of(path)
    return read_current(folder, partial(read_state, folder))


def check_suits(header: dict[str, Any], name: str, kind: str, manifest: Manifest) -> None:
    """Raise unless the state called `name` is of this kind, and this encoder makes its features."""
    if header["kind"] != kind:
        found, wanted = (f"{'an' if word[:1] in 'aeiou' else 'a'} {word}" for word in (header["kind"], kind))
        raise FewclipError(
            f"{name} is {found}, and this needs {wanted}",
            f"give {wanted}, or open it in Python with fewclip.runtime.load, which takes every kind",
        )
    if manifest.space != header["space"]:
        raise FewclipError(
            f"this export of {manifest.source} makes other vectors than those stored in {name} (its weights, "
            "preprocessing or --fast differ)",
            f"use an export of {header['source']}, or fit again from the photos",
        )
    if header["graph"] not in manifest.graphs:
        raise FewclipError(
            f"this encoder lacks {header['graph']}, which {name} runs",
            "use a new export of the model, and not a slim bundle",
        )


def turn_to_change(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Holds a bundle from load to save, so that writers wait for each other."""
    if archive.is_archive(folder):
        raise FewclipError(f"{folder} is a zip file, which cannot be changed in place", "unzip it first")
    state_path(folder, read_manifest(folder))  # before the lock, which would leave a file in any folder
    return folder_store.locked(folder)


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
        raise FewclipError(f"{folder} has changed since it was loaded, and that would be lost", remedy)
    if unseen and (count := len(unseen["examples"]["id"])):
        raise FewclipError(
            f"{folder} is a bundle that holds {count} example{'s' * (count != 1)}, which would be lost",
            remedy,
        )


def save_bundle(
    folder: Path, model: Path, manifest: Manifest, stored: Stored, force: bool, revision: str | None
) -> str:
    """With the manifest's files from `model`. Returns the new revision: the state file's name."""
    check = partial(check_replaceable, folder, force, revision)
    check()
    header = stored.header | {"format": FORMAT_VERSION}
    arrays = {**stored.arrays, "header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    content = safetensors.numpy.save({**arrays, "checksum": _checksum(arrays)})
    kept = {} if manifest.slim else stored.thumbnails
    thumbnails = {key: partial(read_thumbnail, kept, key) for key in kept}
    manifest = replace(manifest, kind=stored.header["kind"])
    return str(folder_store.publish(folder, model, manifest, check, content, thumbnails).state)
