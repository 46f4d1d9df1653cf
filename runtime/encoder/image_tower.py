"""Run the image graph: one image on all cores, or many images on a core each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.base.ordered_map import ordered_map
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.checked_graph import CheckedGraph
from fewclip.runtime.images.image import ImageLike, open_image, source_name
from fewclip.runtime.views.exposure import light_and_sharpness

_LONG_RUN = 16  # images a core, from which a core each gains more than opening another session costs


@dataclass(frozen=True)
class Encoded:
    """One image, as the tower saw it."""

    source: str
    vectors: Array  # (pictures, D): a row of features for the image or each box, and then for its views
    thumbnail: bytes | None = None
    exposure: tuple[float, float] | None = None  # the frame's light and sharpness, with a thumbnail


@dataclass(frozen=True)
class Reading:
    """What to take from each image."""

    crop: preprocess.Crop | None = None
    levels: tuple[float, float] | None = None  # black and white, if the image is deep
    boxes: tuple[preprocess.Crop, ...] = ()  # several regions, in place of the crop
    thumbnail: bool = False
    fixed_views: bool = False
    random_views: int = 0  # they follow the fixed ones
    seed: int = 0

    @property
    def pictures(self) -> int:
        """The rows that each image gives."""
        return (len(self.boxes) or 1) + preprocess.FIXED_VIEWS * self.fixed_views + self.random_views


class ImageTower(CheckedGraph):
    """The whole image tower, or one that is cut short."""

    def run(self, pixels: Array) -> Array:
        """uint8 (n, height, width, 3) to (n, D): the unit vector, and then the pooled groups."""
        names = ("vectors", "pooled") if self.manifest.widths_of(self.name)[1:] else ("vectors",)
        return np.concatenate(self.outputs(names, pixels), axis=1)

    def _read(self, index: int, image: ImageLike, reading: Reading) -> Encoded | FewclipError:
        """An `Encoded` that still holds pixels in place of vectors, or the image's error."""
        rules, crops = self.manifest.image, reading.boxes or (reading.crop,)
        least = preprocess.size_needed(rules, crops) if self.manifest.reduced_decode else None
        try:
            frame = open_image(image, reading.levels, least)
        except FewclipError as error:
            return FewclipError(error.problem, error.remedy)  # anew, as the traceback holds the decoded image
        picture = preprocess.cut(frame, crops[0])
        seeds = ([reading.seed, index, view] for view in range(reading.random_views))
        pictures = chain(
            [picture],
            (preprocess.cut(frame, crop) for crop in crops[1:]),
            preprocess.fixed_views(picture) if reading.fixed_views else (),
            (preprocess.random_view(picture, np.random.default_rng(seed)) for seed in seeds),
        )
        pixels = np.stack([preprocess.to_pixels(each, rules) for each in pictures])
        if not reading.thumbnail:
            return Encoded(source_name(image), pixels)
        return Encoded(source_name(image), pixels, preprocess.thumbnail(picture), light_and_sharpness(frame))

    def _finish(self, batch: list[Encoded | FewclipError]) -> list[Encoded | FewclipError]:
        read = [item.vectors for item in batch if isinstance(item, Encoded)]
        vectors = iter(np.split(self.run(np.concatenate(read)), len(read)) if read else [])
        return [replace(i, vectors=next(vectors)) if isinstance(i, Encoded) else i for i in batch]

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
        elif self.device == "cpu" and len(images) * reading.pictures >= _LONG_RUN * self.threads:
            with self.session.use(long_run=True):
                yield from ordered_map(encode, enumerate(images), self.threads, 2 * self.threads)
        else:
            decoded = ordered_map(read, enumerate(images), self.threads, 2 * self.batch)
            while batch := list(islice(decoded, self.batch)):
                yield from self._finish(batch)
