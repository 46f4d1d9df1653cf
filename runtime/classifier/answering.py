"""Ask a fitted state about images."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.classifier.fitted import Fitted
from fewclip.runtime.classifier.gathering import reading_of
from fewclip.runtime.encoder.preprocess import Crop, check_boxes, cut
from fewclip.runtime.images.image import ImageLike, Images, each_image, is_image, open_image
from fewclip.runtime.progress import Progress, ticker
from fewclip.runtime.results import Prediction


def picture_of(fitted: Fitted, image: ImageLike) -> Image.Image:
    """The part of an image that the classifier looks at."""
    return cut(open_image(image, fitted.state.levels), fitted.state.settings.crop)


def rows_of(fitted: Fitted, image: ImageLike, boxes: tuple[Crop, ...] = ()) -> Array:
    """(1, D) features of an image, or (boxes, D) from one decode of it."""
    (item,) = fitted.towers.image.stream([image], reading_of(fitted.state, boxes=boxes))
    if isinstance(item, FewclipError):
        raise item
    return item.vectors


def encode(fitted: Fitted, images: Sequence[ImageLike], progress: Progress | None) -> Array:
    """(n, D) features of all the images, or the first error."""
    tick, rows = (
        ticker(progress, "encoding images", len(images)),
        np.zeros((len(images), fitted.towers.width), "f4"),
    )
    for row, item in zip(rows, fitted.towers.image.stream(images, reading_of(fitted.state)), strict=True):
        if isinstance(item, FewclipError):
            raise item
        row[:] = item.vectors[0]
        tick(1)
    return rows


def predict_boxes(fitted: Fitted, image: Images, boxes: Iterable[Sequence[float]]) -> list[Prediction]:
    """A prediction for each box of one image."""
    fitted.require_classes()
    if not is_image(image):
        raise FewclipError("boxes belong to one image, and a list was given", "call predict for each image")
    crops = check_boxes(boxes)
    return fitted.predict(rows_of(fitted, image, crops)) if crops else []  # type: ignore[arg-type]


def predict_each(current: Callable[[], Fitted], images: Images) -> Iterator[Prediction | FewclipError]:
    """Each answer comes from the `current` model, unless that no longer reads images as they were read."""
    current().require_classes()
    given = each_image(images)
    for run in [given] if isinstance(given, Sequence | np.ndarray) else ([image] for image in given):
        reader = current()
        for item in reader.towers.image.stream(run, reading_of(reader.state)):
            latest = current()
            alike = latest is reader or (
                latest.state.cut == reader.state.cut and reading_of(latest.state) == reading_of(reader.state)
            )
            yield (
                item
                if isinstance(item, FewclipError)
                else (latest if alike else reader).predict(item.vectors)[0]
            )
