"""Save SOURCE over a copy of START again and again, and harm each save one step later than the last.

Usage: interrupted_save.py kill|fail SOURCE START RESULTS.
Copy N is RESULTS/N/bundle, and line N of the output is
its writer's exit status: 0 if it saved, 1 if it raised a FewclipError, 3 if it ended before step N.
"""

import errno
import itertools
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

import filelock  # noqa: F401 (once, and not in each writer)

from fewclip.runtime import FewclipError, load

CHANGES = ("os.mkdir", "os.link", "os.rename", "os.remove", "os.rmdir", "fsync")


def write(harm, taught, target, last):
    steps, fsync = itertools.count(), os.fsync

    def hook(event, arguments):
        changes = event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if changes and next(steps) == last:
            if harm == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    os.fsync = lambda descriptor: sys.audit("fsync") or fsync(descriptor)
    sys.addaudithook(hook)
    try:
        taught.save(target, force=True)
    except FewclipError:
        return 1
    except BaseException:
        traceback.print_exc()
        return 2
    return 0 if next(steps) > last else 3


if __name__ == "__main__":
    harm, (source, start, results) = sys.argv[1], map(Path, sys.argv[2:])
    taught = load(source)
    for step in itertools.count():
        shutil.copytree(start, results / str(step))
        if not (writer := os.fork()):
            os._exit(write(harm, taught, results / str(step) / "bundle", step))
        print(status := os.waitstatus_to_exitcode(os.waitpid(writer, 0)[1]), flush=True)
        if status == 3:
            break
