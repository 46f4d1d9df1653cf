"""Pick the photos to label next."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta

from fewclip.adapters.gaussian_process.task import spread_sample
from fewclip.adapters.trust.suggestions import MOST_COMPARED, suggest
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.base.limits import MAX_SUGGESTIONS
from fewclip.runtime.classifier.state import State
from fewclip.runtime.images.image import ImageLike
from fewclip.runtime.progress import Progress, ticker
from fewclip.runtime.settings import checked

_Count = Annotated[int, Meta(ge=1, le=MAX_SUGGESTIONS), f"ask for 1 to {MAX_SUGGESTIONS:,} photos"]


def _compared(size: int, count: int) -> list[int]:
    """The indices of a pool that are looked at, if `count` can be asked for."""
    checked("n", count, _Count)
    return list(map(int, spread_sample(np.arange(size), MOST_COMPARED)))


def suggest_rows(state: State, rows: Array, count: int) -> list[int]:
    """See `Classifier.suggest_embeddings`."""
    places, towers, examples = _compared(len(rows), count), state.towers, state.features
    wide = rows.shape[1] == towers.width and examples.all_wide
    widths = [towers.dim, *(towers.widths if wide else ())]
    pool = rows[places, : sum(widths)]
    return [places[pick] for pick in suggest(pool, examples.rows()[:, : sum(widths)], widths, count)]


def suggest_images(
    state: State, images: Sequence[ImageLike], count: int, progress: Progress | None
) -> list[int]:
    """See `Classifier.suggest`. An image that cannot be read is passed over, with a warning."""
    places, read = _compared(len(images), count), {}
    tick = ticker(progress, "encoding images", len(places))
    items = state.towers.image.stream([images[place] for place in places], state.reading)
    for place, item in zip(places, items, strict=True):
        if isinstance(item, FewclipError):
            warn(f"passed over: {item}")
        else:
            read[place] = item.vectors
        tick(1)
    rows = np.concatenate([np.zeros((0, state.towers.width), np.float32), *read.values()])
    each = len(state.settings.regions) or 1  # a frame takes the place of its most telling region
    picks = suggest_rows(state, rows, min(count * each, MAX_SUGGESTIONS))
    return [*dict.fromkeys(list(read)[pick // each] for pick in picks)][:count]
