"""A zipped encoder or bundle, as the demo's download comes, opens as a temporary folder."""

import atexit
import os
import shutil
import subprocess
import tempfile
import zipfile
import zlib
from functools import cache
from pathlib import Path, PurePosixPath

from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.folder_store import writing
from fewclip.runtime.bundle.manifest import MANIFEST, damaged, unreadable


def is_archive(path: Path) -> bool:
    """Whether `path` is meant as a zip file."""
    is_file = os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a path that may not be searched)
    return is_file and (path.suffix.lower() == ".zip" or zipfile.is_zipfile(path))


def _temporary_folder() -> Path:
    """It goes when this process ends, however that happens, and not when a forked child does."""
    scratch, owner, sweeper = Path(tempfile.mkdtemp(prefix="fewclip-")), os.getpid(), None
    if os.name == "posix":  # a signal runs no exit handler, but it does close this shell's input
        script = 'trap "" HUP INT TERM; read line; rm -rf -- "$0"'
        sweeper = subprocess.Popen(
            ["/bin/sh", "-c", script, scratch], stdin=subprocess.PIPE, start_new_session=True
        )

    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(scratch, ignore_errors=True)
            if sweeper:
                sweeper.kill()
                sweeper.communicate()

    atexit.register(remove)
    return scratch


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
