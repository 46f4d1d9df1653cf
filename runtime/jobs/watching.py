"""The loop of `fewclip watch`: classify frames with a bundle that may change, and keep the unknown ones."""

import io
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from PIL import Image

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.classifier import Classifier
from fewclip.runtime.encoder import towers_of
from fewclip.runtime.inputs import video
from fewclip.runtime.inputs.video import Say
from fewclip.runtime.results import Prediction
from fewclip.runtime.storage import folder_store
from fewclip.runtime.towers.manifest import MANIFEST, read_manifest

RELOAD_RETRY = 2.0  # seconds; a copy may bring the manifest long before the files that it names


class FollowedBundle:
    """Answers with the last version of a bundle that worked."""

    def __init__(self, path: Path, device: str, threads: int | None, say: Say) -> None:
        self._path, self._device, self._threads, self._say = path, device, threads, say
        self._loaded = self._refused = self._version()
        self._retry_at = 0.0
        self.classifier = Classifier.load(path, device=device, threads=threads)

    def _version(self) -> bytes | None:
        try:
            return (self._path / MANIFEST).read_bytes()
        except OSError:
            return None

    def predict(self, pixels: Array) -> Prediction:
        version = self._version()
        if version != self._loaded and (version != self._refused or time.monotonic() >= self._retry_at):
            try:
                encoder = self.classifier.encoder
                same = read_manifest(self._path).model == towers_of(encoder).manifest.model
                changed = Classifier.load(
                    self._path, encoder if same else None, device=self._device, threads=self._threads
                )
                prediction = changed.predict(pixels)  # some faults show only at the first answer
            except FewclipError as error:
                if version != self._refused:
                    self._say(f"warning: keeping the earlier bundle: {error}")
                self._refused, self._retry_at = version, time.monotonic() + RELOAD_RETRY
            else:
                self.classifier, self._loaded, self._refused = changed, version, version
                self._say(f"reloaded {self._path}")
                return prediction
        return self.classifier.predict(pixels)


class Smoother:
    """The smoothed answer is the last one that held more than half of the latest `window` frames."""

    def __init__(self, window: int) -> None:
        self._recent: deque[str | None] = deque(maxlen=window)
        self._current: str | None = ""  # no label is empty, and None stands for unknown

    def changes(self, prediction: Prediction) -> bool:
        answer = None if prediction.unknown else prediction.label
        self._recent.append(answer)
        if answer == self._current or 2 * self._recent.count(answer) <= len(self._recent):
            return False
        self._current = answer
        return True


class UnknownFrames:
    """A folder of whole, lossless frames. The cap counts earlier runs' too, so restarts fill no disk."""

    def __init__(self, folder: Path, cap: int, say: Say) -> None:
        self._folder, self._cap, self._say = folder, cap, say
        self._stuck = False
        with folder_store.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()

    def _write(self, pixels: Array, number: int) -> Path:
        with folder_store.writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)  # it may have been moved away, to teach from
            if sum(1 for _ in self._folder.glob("unknown-*.png")) >= self._cap:
                raise FewclipError(f"{self._folder} holds its cap of {self._cap}", "move the frames out")
        content = io.BytesIO()
        Image.fromarray(pixels).save(content, "PNG", compress_level=1)
        path = self._folder / f"unknown-{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%fZ}-{number}.png"
        folder_store.write_file(path, content.getvalue())
        return path

    def keep(self, pixels: Array, number: int) -> Path | None:
        try:
            path = self._write(pixels, number)
        except FewclipError as error:
            if not self._stuck:
                self._say(f"warning: not saving unknown frames: {error}")
            path = None
        self._stuck = path is None
        return path


def watch(
    bundle: Path,
    source: str,
    *,
    stop: threading.Event,
    say: Say,
    window: int | None,
    unknown_folder: Path | None,
    unknown_cap: int,
    device: str,
    threads: int | None,
) -> Iterator[dict[str, Any]]:
    """A record for each frame or, with a `window`, for each frame at which the smoothed answer changes."""
    found = video.find_source(source)
    followed = FollowedBundle(bundle, device, threads, say)
    if unknown_folder and not followed.classifier.reject:
        raise FewclipError(
            f"{bundle} never says unknown, so no frame would be saved",
            "give it a threshold with `fewclip fit BUNDLE -o BUNDLE --reject 0.05`",
        )
    unknown = unknown_folder and UnknownFrames(unknown_folder, unknown_cap, say)
    smoother = Smoother(window) if window else None
    for frame in video.frames(found, stop, say):
        pixels = frame.pixels()
        prediction = followed.predict(pixels)
        if smoother and not smoother.changes(prediction):
            continue
        record = {"frame": frame.number, "time": frame.time}
        record |= {key: getattr(prediction, key) for key in ("label", "confidence", "unknown", "novelty")}
        saved = unknown and prediction.unknown and unknown.keep(pixels, frame.number)
        yield {**record, "saved": str(saved)} if saved else record
