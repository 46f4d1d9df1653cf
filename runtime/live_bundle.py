"""`LiveBundle`: keep a bundle open for months, while this process and others teach it."""

import contextlib
import copy
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fewclip.base.errors import FewclipError
from fewclip.base.threads import Lock
from fewclip.runtime.bundle.bundle import turn_to_change
from fewclip.runtime.bundle.manifest import MANIFEST, read_manifest
from fewclip.runtime.encoder.encoder import PathLike
from fewclip.runtime.kinds import load
from fewclip.runtime.model import Model

_LOG = logging.getLogger("fewclip")
RELOAD_RETRY = 2.0  # seconds; a copy may bring the manifest long before the files that it names


def _try_out(model: Model) -> None:
    """Sessions open, heads are fitted and some faults show only at the first answer."""
    model.predict(np.zeros((64, 64, 3), np.uint8))


class LiveBundle:
    """A model that follows its folder. Threads may share it.

    `say` hears of each reload, and once of each version that does not work.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        device: str = "auto",
        threads: int | None = None,
        say: Callable[[str], None] = _LOG.warning,
    ) -> None:
        self.path, self._device, self._threads, self._say = Path(path), device, threads, say
        self._folder, self._swapping, self._retry_at = self.path.absolute(), Lock(), 0.0
        self._loaded = self._refused = self._version()
        self._model = load(path, device=device, threads=threads)
        if self._model.labels:
            _try_out(self._model)

    def _version(self) -> bytes | None:
        try:
            return (self._folder / MANIFEST).read_bytes()
        except OSError:
            return None

    def _load_again(self) -> Model:
        """Of the same kind, as callers rely on its answers' keys. The same model's sessions stay open."""
        new, old = read_manifest(self._folder), self._model.encoder.towers.manifest
        encoder = self._model.encoder if (new.model, new.files) == (old.model, old.files) else None
        return type(self._model).load(self._folder, encoder, device=self._device, threads=self._threads)

    def _is_due(self, version: bytes | None) -> bool:
        return version != self._loaded and (version != self._refused or time.monotonic() >= self._retry_at)

    def _reload(self, version: bytes | None) -> None:
        try:
            _try_out(model := self._load_again())
        except FewclipError as error:
            if version != self._refused:
                self._say(f"warning: keeping the earlier bundle: {error}")
            self._refused, self._retry_at = version, time.monotonic() + RELOAD_RETRY
        else:
            self._model, self._loaded, self._refused = model, version, version
            self._say(f"reloaded {self.path}")

    def current(self) -> Model:
        """The last version of the bundle that worked. Ask again for each image; change it only in `edit`."""
        if self._is_due(self._version()):
            with self._swapping:
                if self._is_due(version := self._version()):  # another thread may have come first
                    self._reload(version)
        return self._model

    @contextlib.contextmanager
    def edit(self) -> Iterator[Model]:
        """As `Model.edit`, on the open encoder. `current` gives the change only once it is saved."""
        with turn_to_change(self._folder):
            with self._swapping:
                model = copy.copy(self._model) if self._version() == self._loaded else self._load_again()
            yield model
            with self._swapping:
                model.save(self._folder)
                self._model = model
                self._loaded = self._refused = self._version()

    def info(self) -> dict[str, Any]:
        """What `fewclip info --json` prints."""
        return self.current().describe()
