"""Keep the frames that `fewclip watch` did not know, or failed, to teach from later."""

import tempfile
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path

from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle import folder_store

#: Gives a frame's suffix and content, as a lossless file. It is called only if the frame is to be kept.
AsFile = Callable[[], tuple[str, bytes]]


class SavedFrames:
    """A folder of whole, lossless frames. The cap counts earlier runs' too, so restarts fill no disk."""

    def __init__(self, folder: Path, prefix: str, cap: int, say: Callable[[str], None]) -> None:
        self._folder, self._prefix, self._cap, self._say = folder, prefix, cap, say
        self._stuck = False
        with folder_store.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()

    def _write(self, as_file: AsFile, number: int) -> Path:
        with folder_store.writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)  # it may have been moved away, to teach from
            if sum(1 for _ in self._folder.glob(f"{self._prefix}-*")) >= self._cap:
                raise FewclipError(f"{self._folder} holds its cap of {self._cap}", "move the frames out")
            suffix, content = as_file()
        name = f"{self._prefix}-{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%fZ}-{number}{suffix}"
        folder_store.write_file(self._folder / name, content)
        return self._folder / name

    def keep(self, as_file: AsFile, number: int) -> Path | None:
        """The frame's new file. None if saving failed, which is said once."""
        try:
            path = self._write(as_file, number)
        except FewclipError as error:
            if not self._stuck:
                self._say(f"warning: not saving {self._prefix} frames: {error}")
            path = None
        self._stuck = path is None
        return path
