"""Each way of teaching, as a straight line from one state to the next: gather, encode, name and train."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from fewclip.base.errors import warn
from fewclip.runtime.classifier.copies import warn_of_copies
from fewclip.runtime.classifier.depth import at_chosen_depth, at_first_depth
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.classifier.gathering import (
    Labels,
    encode_images,
    gather_features,
    gather_images,
    gather_vectors,
    reading_of,
)
from fewclip.runtime.classifier.naming import ClassNames, declaring, warn_of_lookalikes, with_text
from fewclip.runtime.classifier.settings import Settings
from fewclip.runtime.classifier.state import Batch, State
from fewclip.runtime.classifier.training import trained, views_wanted
from fewclip.runtime.datasets.folders import expand_folders
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.image import ImageLike, Images, each_image
from fewclip.runtime.images.levels import measure_levels
from fewclip.runtime.progress import Progress


def first_state(whole: Towers, settings: Settings, labels: ClassNames | None) -> State:
    """With these classes, and no examples."""
    empty = Features.empty(whole.dim)
    state = at_first_depth(whole, State(settings, empty, empty, cut=whole.block, levels=settings.range))
    towers = whole.cut(state.cut)
    return with_text(towers, declaring(towers, state, labels), None)


def _with_levels(state: State, images: Sequence[ImageLike]) -> State:
    """The first examples set the scale of deep images, unless the settings do."""
    if state.examples:
        return state
    return replace(state, levels=state.settings.range or measure_levels(images))


def _encode_examples(
    towers: Towers,
    state: State,
    images: Sequence[ImageLike],
    labels: Sequence[str],
    progress: Progress | None,
    random_views: int = 0,
) -> Batch:
    reading = reading_of(state, thumbnail=True, fixed_views=state.settings.views, random_views=random_views)
    return encode_images(towers, images, labels, reading, progress)


def _warn_of_bare_vectors(old: State, new: State) -> None:
    """Once, when a state first mixes the two widths."""

    def is_mixed(state: State) -> bool:
        wide = len(state.features.pooled) + len(state.unlabelled.pooled)
        return 0 < wide < len(state.features) + len(state.unlabelled) and state.features.pooled.shape[1] > 0

    if is_mixed(new) and not is_mixed(old):
        warn(
            "some photos are known by their vectors alone, so the middle features of the others go unused; "
            "for the best accuracy, fit again from all the photos, or from encode_features' rows"
        )


def _with_batch(old: State, start: State, batch: Batch) -> State:
    """`start` is `old`, or what a fit has left of it."""
    state = start.adding(batch, old.classes if old.cut == start.cut else ())
    warn_of_copies(state, len(start.examples))
    warn_of_lookalikes(state, start.labels)
    return state


def _finish_fit(
    whole: Towers, old: State, state: State, batch: Batch | None, progress: Progress | None
) -> State:
    _warn_of_bare_vectors(old, state)
    state = at_chosen_depth(whole, with_text(whole.cut(state.cut), state, progress))
    # A new object even if nothing has changed, so that the model is fitted now.
    return replace(trained(whole.cut(state.cut), state, batch.random_views if batch else None, progress))


def with_adapter(
    whole: Towers, old: State, adapter: str, options: dict[str, Any], progress: Progress | None
) -> State:
    """The same examples, trained for another adapter."""
    state = replace(old, settings=replace(old.settings, adapter=adapter, options=options), learned=None)
    return trained(whole.cut(state.cut), with_text(whole.cut(state.cut), state, progress), None, progress)


def fit_images(
    whole: Towers,
    old: State,
    images: Images | None,
    labels: Labels | None,
    unlabelled: Images | None,
    progress: Progress | None,
) -> State:
    """See `Classifier.fit`."""
    state, batch = old, None
    loose = None if unlabelled is None else list(expand_folders(each_image(unlabelled)))
    if loose is not None:
        state = replace(state, unlabelled=Features.empty(state.vectors.shape[1]))
    if images is not None or labels is not None:
        state = at_first_depth(whole, state.emptied())
        found, truths = gather_images(images, labels, state)
        state, towers = _with_levels(state, found), whole.cut(state.cut)
        batch = _encode_examples(towers, state, found, truths, progress, views_wanted(towers, state, truths))
        state = _with_batch(old, state, batch)
    if loose is not None:
        encoded = encode_images(whole.cut(state.cut), loose, [], reading_of(state), progress)
        state = replace(state, unlabelled=encoded.features)
    return _finish_fit(whole, old, state, batch, progress)


def fit_vectors(
    whole: Towers,
    old: State,
    vectors: ArrayLike | None,
    labels: Labels | None,
    unlabelled: ArrayLike | None,
    progress: Progress | None,
) -> State:
    """See `Classifier.fit_embeddings`."""
    state = old if unlabelled is None else replace(old, unlabelled=Features.empty(old.vectors.shape[1]))
    if vectors is not None or labels is not None:
        state = at_first_depth(whole, state.emptied())
        state = _with_batch(old, state, gather_vectors(vectors, labels, whole, state))
    if unlabelled is not None:
        state = replace(state, unlabelled=gather_features(unlabelled, whole, state))
    return _finish_fit(whole, old, state, None, progress)


def add_batch(old: State, batch: Batch) -> State:
    """More examples, and no training."""
    state = _with_batch(old, old, batch)
    _warn_of_bare_vectors(old, state)
    return state


def add_images(
    whole: Towers, old: State, images: Images, labels: Labels | None, progress: Progress | None
) -> State:
    """See `Classifier.add`."""
    found, truths = gather_images(images, labels, old)
    state = _with_levels(old, found)
    return add_batch(state, _encode_examples(whole.cut(old.cut), state, found, truths, progress))
