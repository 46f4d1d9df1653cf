"""Write an encoder or a bundle so that a crash at any moment leaves the old one or the new one.

Files are never changed in place. New ones are written and synced under new names, replacing the manifest
commits them, and only then are the old ones removed. Readers therefore need no lock.
"""

import contextlib
import errno
import glob
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.manifest import (
    MANIFEST,
    MODEL_FILE,
    MODEL_NAME,
    STATE_NAME,
    Manifest,
    fingerprint,
    read_manifest,
    verify,
)

THUMBNAILS, HISTORY = "thumbnails", "history"
#: A history keeps so many earlier states, in so many bytes. The latest stays even if it is larger.
HISTORY_VERSIONS, HISTORY_BYTES = 50, 100_000_000
LOCK_TIMEOUT = 600
_LOCK, _PARTIAL = ".lock", ".partial"
_SCRATCH = ".fewclip-"
_NUMBER = "[0-9]" * 9
_UNFINISHED = ".unfinished"  # tells a first write that was cut short from a bundle that lost its manifest
_THUMBNAIL_NAME = re.compile(r"[0-9a-f]+\.jpg")
_REMEDIES: dict[int | None, str] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "free some space or choose another disk"),
    **dict.fromkeys((errno.ENOENT, errno.ENOTDIR), "check the path, and make its folder first"),
    errno.ENAMETOOLONG: "choose a shorter name",
}
_READER_SECONDS = 5.0  # to wait for another program to close a file, on Windows

Thumbnails = Mapping[str, Callable[[], bytes | None]]


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into a `FewclipError`."""
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno, "choose a writable place")
        raise FewclipError(f"cannot write {path} ({error.strerror or error})", remedy) from error


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other writers out. The lock is re-entrant, and dies with its process."""
    import filelock

    lock = filelock.FileLock(folder.resolve() / _LOCK, is_singleton=True)
    with writing(folder):
        try:
            lock.acquire(timeout=LOCK_TIMEOUT)
        except filelock.Timeout as error:
            raise FewclipError(
                f"another process has held {folder} for {LOCK_TIMEOUT} s", "try again when it ends"
            ) from error
    try:
        yield
    finally:
        lock.release()


def _sweep(parent: Path, prefix: str) -> None:
    """Remove the temporary folders of writers that were killed, which can be a gigabyte each."""
    import filelock

    pattern = f"{glob.escape(prefix)}{'[0-9a-f]' * 8}"
    # A lock without its folder may be about to be taken, and a writer that then loses it is merely not swept.
    for stale in [*parent.glob(pattern + _PARTIAL), *parent.glob(pattern + _LOCK)]:
        with contextlib.suppress(OSError):  # which filelock.Timeout is: the writer lives
            with filelock.FileLock(stale.with_suffix(_LOCK), timeout=0):
                shutil.rmtree(stale.with_suffix(_PARTIAL), ignore_errors=True)
            stale.with_suffix(_LOCK).unlink()


@contextlib.contextmanager
def temporary(parent: Path, prefix: str, mode: int = 0o777) -> Iterator[Path]:
    """A new folder, with a lock beside it that shows other writers that its owner lives."""
    import filelock

    parent.mkdir(parents=True, exist_ok=True)
    _sweep(parent, prefix)
    folder, owner = parent / f"{prefix}{secrets.token_hex(4)}{_PARTIAL}", os.getpid()
    (lock := filelock.FileLock(folder.with_suffix(_LOCK))).acquire()
    try:
        folder.mkdir(mode)
        yield folder
    finally:
        if os.getpid() == owner:  # a forked child passes here too, as it ends
            lock.release()
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):
                folder.with_suffix(_LOCK).unlink()


@contextlib.contextmanager
def scratch_for(folder: Path) -> Iterator[Path]:
    """A temporary folder on the same disk: the system's own may be too small for a model."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.is_dir())
    with writing(folder), temporary(nearest, _SCRATCH) as scratch:
        yield scratch


def sync_folder(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder, and journals renames itself
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _replace(new: Path, path: Path) -> None:
    """Windows refuses to replace a file while a reader, or a virus scanner, has it open. That is brief."""
    deadline = time.monotonic() + _READER_SECONDS
    while sys.platform == "win32" and time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            new.replace(path)
            return
        time.sleep(0.01)
    new.replace(path)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and synced."""
    partial = path.with_name(f".{path.name}{_PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def write_file(path: Path, content: bytes) -> None:
    """Replace one file, whole or not at all."""
    with writing(path):
        if path.exists() and not path.is_file():  # the rename would take a device's or a pipe's place
            raise FewclipError(f"{path} is a folder, a pipe or a device", "give the name of a file")
        with _replacing(path.resolve()) as file:
            file.write(content)


def _copy_model(source: Path, target: Path, manifest: Manifest) -> None:
    """A model folder is named after its content, so a file that is there and sound is the right one."""
    target.mkdir(exist_ok=True)
    in_place = source.is_dir() and source.samefile(target)
    for name, expected in manifest.files.items():
        if in_place:  # another writer may have made it slim since it was loaded
            verify(target / name, expected, size_only=True)
        elif not (target / name).is_file() or fingerprint(target / name) != expected:
            verify(source / name, expected)
            with (source / name).open("rb") as original, _replacing(target / name) as copy:
                shutil.copyfileobj(original, copy, 1 << 20)


def _write_thumbnails(folder: Path, thumbnails: Thumbnails) -> None:
    """Not synced: losing one costs only a picture."""
    for key, read in thumbnails.items():
        path = folder / f"{key}.jpg"
        if not (path.is_file() and path.stat().st_size) and (content := read()):
            folder.mkdir(exist_ok=True)
            (folder / _PARTIAL).write_bytes(content)
            (folder / _PARTIAL).replace(path)


def _prune(folder: Path, manifest: Manifest) -> None:
    """Remove what the manifest does not name, and only names that fewclip gives."""
    for path in [*folder.iterdir(), *(folder / manifest.model).iterdir()]:
        name = path.name.removeprefix(".").removesuffix(_PARTIAL)
        if path.name in (manifest.model, manifest.state, *manifest.files):
            continue
        if MODEL_NAME.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)
        elif STATE_NAME.fullmatch(name) or (path.parent != folder and MODEL_FILE.fullmatch(name)):
            path.unlink()
    (folder / _UNFINISHED).unlink(missing_ok=True)


def _prune_thumbnails(folder: Path, thumbnails: Thumbnails) -> None:
    for path in folder.glob("*"):
        if path.name == _PARTIAL or (_THUMBNAIL_NAME.fullmatch(path.name) and path.stem not in thumbnails):
            path.unlink()
    if not thumbnails:
        folder.rmdir()


def earlier_states(folder: Path) -> list[Path]:
    """The folders of a bundle's history, the oldest first. Each has a state file and its manifest."""
    return sorted(path.parent for path in (folder / HISTORY).glob(f"{_NUMBER}/{MANIFEST}"))


def thumbnail_files(folder: Path) -> Iterator[Path]:
    """A bundle's own or, for an earlier state, those that have gone. Each lies with the last to have it."""
    folder = folder.absolute()
    if folder.parent.name == HISTORY and folder.match(_NUMBER):
        return folder.parent.glob(f"{_NUMBER}/*.jpg")
    return (folder / THUMBNAILS).glob("*.jpg")


def _link(path: Path, folder: Path) -> None:
    try:
        os.link(path, folder / path.name)
    except OSError:  # a memory card has no links
        write_file(folder / path.name, path.read_bytes())


def _set_aside(folder: Path, new: Manifest, thumbnails: Thumbnails) -> None:
    """Put the state that is about to be replaced in the history, with the thumbnails that go with it."""
    try:
        old = read_manifest(folder)
    except FewclipError:
        return
    if not (old.state and (folder / old.state).exists()) or old.state_fingerprint == new.state_fingerprint:
        return
    place = (earlier_states(folder) or [folder / HISTORY / "0"])[-1]
    if not (place / old.state).exists():  # or a save that was cut short has done it
        place = place.with_name(f"{int(place.name) + 1:09}")
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir(parents=True)
        _link(folder / old.state, place)
        write_file(place / MANIFEST, (folder / MANIFEST).read_bytes())  # last: it marks the folder as whole
        sync_folder(place.parent)
    for path in () if new.slim else (folder / THUMBNAILS).glob("*.jpg"):
        if path.stem not in thumbnails and not (place / path.name).exists():
            _link(path, place)


def _prune_history(folder: Path, manifest: Manifest) -> None:
    """To its budget. A slim bundle keeps no thumbnails, and an encoder no history."""
    size = 0
    for age, place in enumerate(sorted((folder / HISTORY).glob(_NUMBER), reverse=True)):
        for picture in place.glob("*.jpg") if manifest.slim else ():
            picture.unlink()
        size += sum(path.stat().st_size for path in place.iterdir())
        if manifest.state is None or (age and (age >= HISTORY_VERSIONS or size > HISTORY_BYTES)):
            shutil.rmtree(place)


def _commit(
    folder: Path, model: Path, manifest: Manifest, state: bytes | None, thumbnails: Thumbnails
) -> Manifest:
    """Write the new files, replace the manifest, and remove the old files."""
    manifest = replace(manifest, state=None, state_fingerprint=None)
    if not (folder / MANIFEST).exists():
        (folder / _UNFINISHED).touch()
        sync_folder(folder)
    try:
        _copy_model(model, folder / manifest.model, manifest)
        _write_thumbnails(folder / THUMBNAILS, thumbnails)
        if state is not None:
            name = f"state-{secrets.token_hex(6)}.safetensors"
            write_file(folder / name, state)
            manifest = replace(manifest, state=name, state_fingerprint=fingerprint(folder / name))
            _set_aside(folder, manifest, thumbnails)
        sync_folder(folder)
    except BaseException:
        with contextlib.suppress(OSError, FewclipError):  # or half a model would keep a full disk full
            _prune(folder, read_manifest(folder))
        raise
    write_file(folder / MANIFEST, manifest.to_bytes())
    with contextlib.suppress(OSError):  # the change has landed; the next writer removes what stays
        _prune(folder, manifest)
        _prune_history(folder, manifest)
        _prune_thumbnails(folder / THUMBNAILS, thumbnails)
    return manifest


def _create(folder: Path, commit: Callable[[Path], Manifest]) -> Manifest | None:
    """Write beside `folder` and rename, so that it appears whole. None if another writer came first."""
    try:
        with temporary(folder.parent, f".{folder.name[:50]}.") as staging:
            written = commit(staging)
            staging.rename(folder)
    except (OSError, FewclipError):
        if folder.exists():
            return None
        raise
    sync_folder(folder.parent)
    return written


def publish(
    folder: Path,
    model: Path,
    manifest: Manifest,
    check: Callable[[], None],
    state: bytes | None = None,
    thumbnails: Thumbnails | None = None,
) -> Manifest:
    """Make `folder` hold `state`, and the manifest's files from `model`. `check` raises to keep it as is."""

    def commit(place: Path) -> Manifest:
        return _commit(place, model, manifest, state, thumbnails or {})

    with writing(folder):
        folder = folder.resolve()
        if not folder.exists() and (written := _create(folder, commit)):
            return written
        check()  # before the lock too, so that no lock file is left in a stranger's folder
        with locked(folder):
            check()
            return commit(folder)


def is_free(folder: Path) -> bool:
    """True for an empty folder, and for one in which a first write was cut short."""
    names = {path.name for path in folder.iterdir() if not path.name.startswith(_SCRATCH)}
    return names <= {_LOCK} or (_UNFINISHED in names and MANIFEST not in names)


def is_ours(folder: Path) -> bool:
    """Other programs write a manifest.json too, and ours may be damaged or lost, so go by the other names."""
    return any(MODEL_NAME.fullmatch(p.name) or STATE_NAME.fullmatch(p.name) for p in folder.iterdir())
