"""Keep the frames that `fewclip watch` did not know, or failed: to teach from, or as a record."""

import io
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from fewclip.runtime import FewclipError
from fewclip.runtime.bundle.folder_store import write_file, writing

_NAMES = ("failed-*", "unknown-*")


class SavedFrames:
    """A folder of whole, lossless frames, which several sources may share. Earlier runs' frames count too.

    With a `cap`, saving stops at so many files. With a `budget` in bytes, each frame gets its answer drawn on
    it as well, in a folder beside the frames', and the oldest make room for the newest.
    """

    def __init__(
        self, folder: Path, say: Callable[[str], None], cap: int | None = None, budget: int | None = None
    ) -> None:
        self.folder, self._say, self._cap, self.budget = folder, say, cap, budget
        self._frames, self._drawn = folder / "frames" if budget else folder, folder / "drawn"
        self._lock, self._stuck, self._room = threading.Lock(), False, 0
        self._write(self._frames / ".trial", b"")
        (self._frames / ".trial").unlink()

    def _write(self, path: Path, content: bytes) -> str:
        with writing(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)  # it may have been moved away, to teach from
        write_file(path, content)
        return str(path)

    def _make_room(self, budget: int, needed: int) -> None:
        """A tenth of the budget is freed beyond what is needed, so that the folder is seldom listed."""
        if needed > budget:
            raise FewclipError("one frame is larger than the budget", "raise --keep-mb")
        if needed > self._room:
            sizes: dict[str, dict[Path, int]] = {}
            for path in (p for folder in (self._frames, self._drawn) for n in _NAMES for p in folder.glob(n)):
                with suppress(FileNotFoundError):
                    sizes.setdefault(path.stem.partition("-")[2], {})[path] = path.stat().st_size
            self._room = budget - sum(sum(files.values()) for files in sizes.values())
            for time in sorted(sizes) if needed > self._room else ():
                for path, size in sizes[time].items() if self._room < needed + budget // 10 else ():
                    path.unlink(missing_ok=True)
                    self._room += size
        self._room -= needed

    def _save(self, name: str, picture: Any, answer: Any) -> dict[str, str]:
        suffix, content = picture.as_file()
        files = {"saved": (self._frames / f"{name}{suffix}", content)}
        if self.budget:
            answer.draw(picture.image()).save(drawn := io.BytesIO(), "JPEG", quality=85)
            files["drawn"] = self._drawn / f"{name}.jpg", drawn.getvalue()
        with self._lock, writing(self.folder):
            if self.budget:
                self._make_room(self.budget, sum(len(content) for _, content in files.values()))
            return {key: self._write(*file) for key, file in files.items()}

    def keep(self, prefix: str, number: int, picture: Any, answer: Any) -> dict[str, str]:
        """The keys that a frame's or photo's line gains: none if saving failed, which is said once."""
        name = f"{prefix}-{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%fZ}-{number}"
        try:
            if self._cap and sum(1 for _ in self._frames.glob(f"{prefix}-*")) >= self._cap:
                raise FewclipError(f"{self.folder} holds its cap of {self._cap}", "move the frames out")
            keys = self._save(name, picture, answer)
        except FewclipError as error:
            if not self._stuck:
                self._say(f"warning: not saving {prefix} frames: {error}")
            keys = {}
        self._stuck = not keys
        return keys
