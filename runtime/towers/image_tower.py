"""Run the image graph: one image on all cores, or many images on a core each."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.engines import sessions
from fewclip.runtime.engines.shared_session import SharedSession
from fewclip.runtime.inputs.images import ImageLike, open_image, source_name
from fewclip.runtime.towers import preprocess
from fewclip.runtime.towers.manifest import IMAGE_GRAPH, IMAGE_WEIGHTS, Manifest

T = TypeVar("T")
R = TypeVar("R")
_LONG_RUN = 16  # images a core, from which a core each gains more than opening another session costs


@dataclass(frozen=True)
class Encoded:
    """One image, as the tower saw it."""

    source: str
    vectors: Array  # (1 + views, d): the image, then its random views
    thumbnail: bytes | None


@dataclass(frozen=True)
class Reading:
    """What to take from each image."""

    crop: preprocess.Crop | None = None
    thumbnail: bool = False
    views: int = 0
    seed: int = 0


def _ordered_map(work: Callable[[T], R], items: Iterable[T], workers: int, ahead: int) -> Iterator[R]:
    """`Executor.map` drains its input at once; this keeps only `ahead` items in memory."""
    pool = ThreadPoolExecutor(workers, "fewclip")
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class ImageTower:
    """The session opens on first use, and is checked against the manifest's reference vector.

    `checked` verifies the named files and returns their folder.
    """

    def __init__(self, checked: Callable[..., Path], manifest: Manifest, device: str, threads: int) -> None:
        self._checked, self._manifest = checked, manifest
        self.device, self.threads = device, threads
        self._verified = False
        self.session = SharedSession(self._open, threads)
        if device != "cpu":
            with self.session.use():  # "auto" settles on a device, and a named one that is missing fails now
                pass

    def _open(self, threads: int) -> Any:
        graph, tensorrt = self._checked(IMAGE_GRAPH, IMAGE_WEIGHTS) / IMAGE_GRAPH, None
        if self.device == "tensorrt":
            manifest, rules = self._manifest, self._manifest.image
            half = manifest.precision == "fp16"
            tensorrt = sessions.tensorrt_options(manifest.model, (rules.height, rules.width), half)
        session, self.device = sessions.open_session(graph, self.device, threads, tensorrt=tensorrt)
        if not self._verified:
            self._check(session)
            self._verified = True
        return session

    def _check(self, session: Any) -> None:
        vector = sessions.run(session, pixels=preprocess.reference_pixels(self._manifest.image)[None])[0]
        cosine = float(vector @ np.array(self._manifest.reference))
        # Rounding differs between processors, and under --fast it can tip which tokens merge.
        if not cosine >= (0.97 if self._manifest.fast else 0.99):
            raise sessions.DeviceError(
                f"device {self.device} gets this encoder's reference vector wrong (cosine {cosine:.3f})",
                "use another device or precision, and run `fewclip doctor`",
            )

    @property
    def _batch(self) -> int:
        # A CPU is quickest with one image in its cache.
        return 1 if self.device == "cpu" else sessions.GPU_BATCH

    def run(self, pixels: Array) -> Array:
        """uint8 (n, height, width, 3) to (n, d)."""
        with self.session.use() as session:
            batches = np.split(pixels, range(self._batch, len(pixels), self._batch))
            vectors = np.concatenate([sessions.run(session, pixels=batch) for batch in batches])
        if not np.isfinite(vectors).all():
            raise FewclipError(f"device {self.device} returned NaN", "use another device, or an fp32 encoder")
        return vectors

    def _read(self, index: int, image: ImageLike, reading: Reading) -> Encoded | FewclipError:
        """An `Encoded` that still holds pixels in place of vectors, or the image's error."""
        try:
            picture = preprocess.cut(open_image(image), reading.crop)
        except FewclipError as error:
            return FewclipError(error.problem, error.remedy)  # anew, as the traceback holds the decoded image
        views = [
            preprocess.random_view(picture, np.random.default_rng([reading.seed, index, view]))
            for view in range(reading.views)
        ]
        pixels = np.stack([preprocess.to_pixels(view, self._manifest.image) for view in (picture, *views)])
        return Encoded(
            source_name(image), pixels, preprocess.thumbnail(picture) if reading.thumbnail else None
        )

    def _finish(self, batch: list[Encoded | FewclipError]) -> list[Encoded | FewclipError]:
        read = [item.vectors for item in batch if isinstance(item, Encoded)]
        vectors = iter(np.split(self.run(np.concatenate(read)), len(read)) if read else [])
        return [Encoded(i.source, next(vectors), i.thumbnail) if isinstance(i, Encoded) else i for i in batch]

    def stream(self, images: Iterable[ImageLike], reading: Reading) -> Iterator[Encoded | FewclipError]:
        """Lazily and in order. A bad image gives its error; a bad device raises.

        Only a sequence is read ahead. An iterator may be a camera that waits for the last answer.
        """

        def read(item: tuple[int, ImageLike]) -> Encoded | FewclipError:
            return self._read(*item, reading)

        def encode(item: tuple[int, ImageLike]) -> Encoded | FewclipError:
            return self._finish([read(item)])[0]

        if not isinstance(images, Sequence | np.ndarray) or len(images) == 1:
            yield from map(encode, enumerate(images))
        elif self.device == "cpu" and len(images) * (1 + reading.views) >= _LONG_RUN * self.threads:
            with self.session.use(long_run=True):
                yield from _ordered_map(encode, enumerate(images), self.threads, 2 * self.threads)
        else:
            decoded = _ordered_map(read, enumerate(images), self.threads, 2 * self._batch)
            while batch := list(islice(decoded, self._batch)):
                yield from self._finish(batch)
