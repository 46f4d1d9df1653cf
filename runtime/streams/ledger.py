"""What a watcher must remember through a kill or a power cut: a small table of JSON values, in SQLite."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from fewclip.base.errors import FewclipError


class Ledger:
    """The file in `folder` that belongs to `subject`. One process holds it, whose threads may share it.

    `what` names the subject in messages, as the subject itself may hold a password.
    """

    def __init__(self, folder: Path, subject: str, what: str) -> None:
        self._path = folder / f"{xxhash.xxh3_64_hexdigest(os.fsencode(subject))}.sqlite"
        self._what, self._lock = what, threading.Lock()
        with self._using():
            folder.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, timeout=1, check_same_thread=False)
            self._database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 100;"
                "CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, value)"
            )

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (OSError, sqlite3.Error) as error:
            if "locked" in str(error):
                raise FewclipError(f"another `fewclip watch` has {self._what}", "stop it first") from error
            cause = getattr(error, "strerror", error)
            raise FewclipError(
                f"cannot keep the state of {self._what} in {self._path} ({cause})",
                "give --state a folder that can be written, or delete that file if it is damaged",
            ) from error

    def read(self, limit: int = -1) -> dict[Any, Any]:
        """The entries, or the first few, in the order of their keys."""
        with self._using():
            rows = self._database.execute("SELECT * FROM entries ORDER BY key LIMIT ?", [limit])
            return {key: json.loads(value) for key, value in rows}

    def keys(self) -> list[Any]:
        with self._using():
            return [key for (key,) in self._database.execute("SELECT key FROM entries ORDER BY key")]

    def size(self) -> int:
        """The bytes in use."""
        with self._using():
            pages = "pragma_page_count, pragma_freelist_count, pragma_page_size"
            query = f"SELECT (page_count - freelist_count) * page_size FROM {pages}"
            return int(self._database.execute(query).fetchone()[0])

    def write(self, entries: Mapping[Any, Any], synced: bool = True) -> None:
        """All or none. None deletes an entry. Unless `synced`, they outlast a kill but no power cut."""
        with self._using(), self._database as database:
            database.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            for key, value in entries.items():
                if value is None:
                    database.execute("DELETE FROM entries WHERE key = ?", [key])
                else:
                    database.execute("REPLACE INTO entries VALUES (?, ?)", [key, json.dumps(value)])

    def close(self) -> None:
        with self._using():
            self._database.close()
