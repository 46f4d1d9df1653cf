"""A zipped encoder or bundle, as the demo's download comes, opens as a temporary folder."""

import atexit
import os
import shutil
import tempfile
import zipfile
import zlib
from contextlib import ExitStack
from functools import cache
from pathlib import Path, PurePosixPath

from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.folder_store import temporary, writing
from fewclip.runtime.bundle.manifest import MANIFEST, damaged, unreadable


def is_archive(path: Path) -> bool:
    """Whether `path` is meant as a zip file."""
    is_file = os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a path that may not be searched)
    return is_file and (path.suffix.lower() == ".zip" or zipfile.is_zipfile(path))


def _temporary_folder() -> Path:
    """It goes when this process ends, but not with a forked child. The next one sweeps a killed one's."""
    atexit.register((stack := ExitStack()).close)
    with writing(parent := Path(tempfile.gettempdir())):
        return stack.enter_context(temporary(parent, "fewclip-", mode=0o700))


@cache
def _unpack(path: Path, _size: int, _modified: int) -> Path:
    scratch = _temporary_folder()
    try:
        with zipfile.ZipFile(path) as archive, writing(scratch):
            if not any(PurePosixPath(name).name == MANIFEST for name in archive.namelist()):
                raise FewclipError(f"{path} holds no {MANIFEST}", "give a zipped encoder or bundle")
            if sum(member.file_size for member in archive.infolist()) > shutil.disk_usage(scratch).free:
                raise FewclipError(f"{path} does not fit in {scratch.parent}", "unzip it elsewhere")
            archive.extractall(scratch)
    except OSError as error:
        raise unreadable(path, error) from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise damaged(path, str(error)) from error
    return min(scratch.rglob(MANIFEST), key=lambda found: len(found.parts)).parent


def folder_of(path: Path) -> Path:
    """`path` itself, unless it is a zip file."""
    if not is_archive(path):
        return path
    status = path.stat()
    return _unpack(path, status.st_size, status.st_mtime_ns)
