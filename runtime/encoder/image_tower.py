"""Run the image graph: one image on all cores, or many images on a core each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice

import numpy as np
from PIL import Image

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.base.threads import ordered_map
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.checked_graph import CheckedGraph
from fewclip.runtime.images.image import ImageLike, Region, open_image, source_name
from fewclip.runtime.views.exposure import light_and_sharpness
from fewclip.runtime.views.regions import Box, cut, squashed
from fewclip.runtime.views.sweep import Sweep, region_vectors

_LONG_RUN = 16  # images a core, from which a core each gains more than the idle cores at the end lose


@dataclass(frozen=True)
class Boxed:
    """A frame with boxes of its own, which are read in place of the usual ones."""

    image: ImageLike
    boxes: tuple[Box, ...]


@dataclass(frozen=True)
class Encoded:
    """One image, as the tower saw it."""

    source: str
    boxes: tuple[Box | None, ...]  # where it looked; None is everywhere
    vectors: Array  # (pictures, D): for each box, a row of features and then one for each of its views
    thumbnails: tuple[bytes, ...] = ()  # of each box
    exposure: tuple[float, float] | None = None  # the frame's light and sharpness, with thumbnails


@dataclass(frozen=True)
class Reading:
    """What to take from each image."""

    crop: Box | None = None
    levels: tuple[float, float] | None = None  # black and white, if the image is deep
    boxes: tuple[Box, ...] = ()  # several regions, in place of the crop
    centred: bool = False  # whether to cut out the centre if the checkpoint does, or to squash the whole
    sweep: Sweep | None = None  # for the patch graph, which reads all boxes in one pass
    thumbnail: bool = False
    fixed_views: bool = False
    random_views: int = 0  # they follow the fixed ones
    seed: int = 0

    @property
    def views(self) -> int:
        """The rows that each box gives."""
        return 1 + preprocess.FIXED_VIEWS * self.fixed_views + self.random_views

    def boxes_of(self, image: ImageLike | Boxed) -> tuple[Box | None, ...]:
        """Where to look in an image."""
        return image.boxes if isinstance(image, Boxed) else self.boxes or (self.crop,)

    def by_frame(self, images: Sequence[ImageLike]) -> Sequence[ImageLike | Boxed]:
        """Where there are regions, a frame's labelled boxes are read together, as its regions will be."""
        if not (self.boxes and all(isinstance(image, Region) for image in images)):
            return images
        parts = [image for image in images if isinstance(image, Region)]
        frames = (list(same) for _, same in groupby(parts, lambda part: id(part.image)))
        return [Boxed(same[0].image, tuple(part.box for part in same)) for same in frames]


class ImageTower(CheckedGraph):
    """The whole image tower, one that is cut short or, for a sweep, the patch graph."""

    def run(self, pixels: Array) -> Array:
        """uint8 (n, height, width, 3) to (n, D): the unit vector, and then the pooled groups."""
        names = ("vectors", "pooled") if self.manifest.widths_of(self.name)[1:] else ("vectors",)
        return np.concatenate(self.outputs(names, pixels), axis=1)

    def _crops(self, index: int, frame: Image.Image, box: Box | None, reading: Reading) -> Iterator[Array]:
        """The pixels of a box, and of its views."""
        picture, rules = cut(frame, box), self.manifest.image
        seeds = ([reading.seed, index, view] for view in range(reading.random_views))
        pictures = chain(
            [picture],
            preprocess.fixed_views(picture) if reading.fixed_views else (),
            (preprocess.random_view(picture, np.random.default_rng(seed)) for seed in seeds),
        )
        if preprocess.crops_centre(rules) and not reading.centred:
            return (squashed(each, rules.width, rules.height, rules.interpolation) for each in pictures)
        return (preprocess.to_pixels(each, rules) for each in pictures)

    def _read(self, index: int, given: ImageLike | Boxed, reading: Reading) -> Encoded | FewclipError:
        """An `Encoded` that still holds pixels in place of vectors, or the image's error."""
        image = given.image if isinstance(given, Boxed) else given
        boxes, sweep = reading.boxes_of(given), reading.sweep
        least = preprocess.size_needed(self.manifest.image, (*boxes, *reading.boxes), sweep)
        try:
            frame = open_image(image, reading.levels, least if self.manifest.reduced_decode else None)
        except FewclipError as error:
            return FewclipError(error.problem, error.remedy)  # anew, as the traceback holds the decoded image
        if sweep:
            pixels = sweep.pixels(frame, boxes)
        else:
            pixels = np.stack([each for box in boxes for each in self._crops(index, frame, box, reading)])
        if not reading.thumbnail:
            return Encoded(source_name(image), boxes, pixels)
        thumbnails = tuple(preprocess.thumbnail(cut(frame, box)) for box in boxes)
        return Encoded(source_name(image), boxes, pixels, thumbnails, light_and_sharpness(frame))

    def _swept(self, item: Encoded, sweep: Sweep) -> Array:
        """Of a patch's layers, only the deepest is used: the others change more with the light."""
        assert self.manifest.patches is not None
        width = self.manifest.patches.widths[-1]
        grids = (self.outputs(("patches",), tile[None])[0][0, ..., -width:] for tile in item.vectors)
        return region_vectors(sweep.tiles(item.boxes), grids)

    def _finish(
        self, batch: list[Encoded | FewclipError], sweep: Sweep | None
    ) -> list[Encoded | FewclipError]:
        if not (read := [item for item in batch if isinstance(item, Encoded)]):
            return batch
        if sweep:
            vectors = iter([self._swept(item, sweep) for item in read])
        else:
            rows = self.run(np.concatenate([item.vectors for item in read]))
            vectors = iter(np.split(rows, np.cumsum([len(item.vectors) for item in read])))
        return [replace(i, vectors=next(vectors)) if isinstance(i, Encoded) else i for i in batch]

    def stream(
        self, images: Iterable[ImageLike | Boxed], reading: Reading
    ) -> Iterator[Encoded | FewclipError]:
        """Lazily and in order. A bad image gives its error; a bad device raises.

        Only a sequence is read ahead. An iterator may be a camera that waits for the last answer.
        """

        def read(item: tuple[int, ImageLike | Boxed]) -> Encoded | FewclipError:
            return self._read(*item, reading)

        def encode(item: tuple[int, ImageLike | Boxed]) -> Encoded | FewclipError:
            return self._finish([read(item)], reading.sweep)[0]

        pictures = (len(reading.boxes) or 1) * reading.views
        if not isinstance(images, Sequence | np.ndarray) or len(images) == 1:
            yield from map(encode, enumerate(images))
        elif self.device == "cpu" and len(images) * pictures >= _LONG_RUN * self.threads:
            with self.session.use(long_run=True):
                yield from ordered_map(encode, enumerate(images), self.threads, 2 * self.threads)
        else:
            decoded = ordered_map(read, enumerate(images), self.threads, 2 * self.batch)
            while batch := list(islice(decoded, self.batch)):
                yield from self._finish(batch, reading.sweep)
