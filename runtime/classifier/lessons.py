"""Each way of teaching, as a straight line from one state to the next: gather, encode, name and train."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fewclip.adapters.gaussian_process.bursts import find_copies
from fewclip.adapters.heads.registry import find_adapter
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.classifier.batches import are_centred, encode_images, gather_features, gather_vectors
from fewclip.runtime.classifier.depth import at_chosen_depth
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.classifier.fitted import reading_of, task_of
from fewclip.runtime.classifier.names import ClassNames, declaring, with_text
from fewclip.runtime.classifier.settings import Settings
from fewclip.runtime.classifier.state import Batch, State
from fewclip.runtime.datasets.folders import draw_shots, expand_folders
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.examples import Labels, gather_images
from fewclip.runtime.images.image import ImageLike, Images, Region, each_image, open_image
from fewclip.runtime.images.levels import measure_levels
from fewclip.runtime.progress import Progress, ticker
from fewclip.runtime.views.regions import in_regions
from fewclip.runtime.views.sweep import Sweep, plan_sweep


def _warn_of_copies(state: State, first_new: int) -> None:
    """Only of the examples from index `first_new` on."""
    pairs = [(state.examples[i], state.examples[j]) for i, j in find_copies(state.vectors) if j >= first_new]
    repeats = [(a, b) for a, b in pairs if a.label == b.label]
    conflicts = [(a, b) for a, b in pairs if a.label != b.label]
    if repeats:
        a, b = repeats[0]
        more = f", and {len(repeats) - 1} more are duplicates too" * (len(repeats) > 1)
        warn(f"{b.place} is a duplicate of {a.place}{more}; copies teach nothing new, so remove them")
    if conflicts:
        a, b = conflicts[0]
        more = f", as are {len(conflicts) - 1} more" * (len(conflicts) > 1)
        warn(
            f"the same photo is under two labels: {a.place} as {a.label!r} "
            f"and {b.place} as {b.label!r}{more}; remove the wrong one"
        )


def _views_wanted(towers: Towers, state: State, labels: Iterable[str] = ()) -> int:
    """The random views of each photo that a training needs. Refuses now what would fail later."""
    adapter = find_adapter(state.settings.adapter)
    if adapter.trainer is None:
        return 0
    options, classes = adapter.options(**state.settings.options), len({*state.labels, *labels})
    return adapter.trainer.plan(options, classes, towers.text)


def _trained(towers: Towers, state: State, views: Array | None, progress: Progress | None) -> State:
    """The state with what its adapter learns from the examples and their (n, v, d) `views`."""
    adapter, seed = find_adapter(state.settings.adapter), state.settings.seed
    if (trainer := adapter.trainer) is None or not state.examples:
        return replace(state, learned=None)
    if state.learned is not None and (state.learned.is_current or towers.manifest.slim):
        return state  # nothing has changed since it was trained, or there is no text tower to do it
    if _views_wanted(towers, state) and views is None:
        warn(
            f"stored vectors have no pixels to crop or flip, so {trainer.title} trains without views; "
            "fit from photos to use them"
        )
    names, options = [c.names[0] for c in state.classes], adapter.options(**state.settings.options)
    training = trainer.start(task_of(towers, state), towers.text, names, options, seed, views)
    return replace(state, learned=training.run(ticker(progress, f"training {trainer.title}", training.work)))


def first_state(whole: Towers, settings: Settings, labels: ClassNames | None) -> State:
    """With these classes, and no examples."""
    empty = Features.empty(whole.dim)
    state = State(settings=settings, features=empty, unlabelled=empty, cut=whole.block, levels=settings.range)
    state = state.at_first_depth(whole).centring(whole, settings.centre_crop)
    towers = whole.cut(state.cut)
    return with_text(towers, declaring(towers, state, labels), None)


def _sweep_for(whole: Towers, state: State, first: ImageLike, labels: Collection[str]) -> Sweep | None:
    """One pass gives nothing that compares with a name, and has neither views nor a depth to choose."""
    settings, patches, adapter = state.settings, whole.manifest.patches, find_adapter(state.settings.adapter)
    by_name = not (adapter.works_without_text and set(labels).issuperset(state.labels))
    if by_name or settings.views or isinstance(settings.depth, int) or not (patches and whole.has_patches):
        return None
    if not isinstance(first, Region) or not settings.regions:
        return None
    width, height = open_image(first.image, state.levels).size
    return plan_sweep(list(settings.regions.values()), width / height, whole.manifest.image, patches)


def _settled(whole: Towers, state: State, images: Sequence[ImageLike], labels: Sequence[str]) -> State:
    """The first examples settle how all are read: the scale of deep images, and crops or one pass."""
    if state.examples:
        return state
    state = replace(state, levels=state.settings.range or measure_levels(images))
    if not len(state.unlabelled):
        state = state.centring(whole, state.settings.centre_crop)
    return state.swept(whole, _sweep_for(whole, state, images[0], labels))


def _with_vectors(
    whole: Towers, old: State, start: State, vectors: ArrayLike | None, labels: Labels | None
) -> State:
    """`_with_batch` for a caller's rows. If they are the first examples, photos will be read as they were."""
    batch = gather_vectors(vectors, labels, whole, start)
    if not start.examples:
        start = start.centring(whole, start.settings.centre_crop or are_centred(vectors, whole))
    return _with_batch(old, start, batch)


def _encode_examples(
    towers: Towers,
    state: State,
    images: Sequence[ImageLike],
    labels: Sequence[str],
    progress: Progress | None,
    random_views: int = 0,
) -> Batch:
    state.check_room(labels)
    reading = reading_of(state, thumbnail=True, fixed_views=state.settings.views, random_views=random_views)
    return encode_images(towers, images, labels, reading, progress, state.settings.regions)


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
    _warn_of_copies(state, len(start.examples))
    state.warn_of_lookalikes(start.labels)
    return state


def _finish_fit(
    whole: Towers, old: State, state: State, batch: Batch | None, progress: Progress | None
) -> State:
    _warn_of_bare_vectors(old, state)
    state = at_chosen_depth(whole, with_text(whole.cut(state.cut), state, progress))
    # A new object even if nothing has changed, so that the model is fitted now.
    return replace(_trained(whole.cut(state.cut), state, batch.random_views if batch else None, progress))


def with_adapter(
    whole: Towers, old: State, adapter: str, options: dict[str, Any], progress: Progress | None
) -> State:
    """The same examples, trained for another adapter."""
    state = replace(old, settings=replace(old.settings, adapter=adapter, options=options), learned=None)
    return _trained(whole.cut(state.cut), with_text(whole.cut(state.cut), state, progress), None, progress)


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
        state = state.emptied().at_first_depth(whole)
        found, truths = gather_images(images, labels)
        found = in_regions(state.settings.regions, found)
        state = _settled(whole, state, found, truths)
        towers = whole.cut(state.cut)
        batch = _encode_examples(towers, state, found, truths, progress, _views_wanted(towers, state, truths))
        state = _with_batch(old, state, batch)
    if loose is not None:
        encoded = encode_images(whole.cut(state.cut), loose, [], reading_of(state), progress, {})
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
        state = state.emptied() if state.sweep else state.emptied().at_first_depth(whole)
        state = _with_vectors(whole, old, state, vectors, labels)
    if unlabelled is not None:
        state = replace(state, unlabelled=gather_features(unlabelled, whole, state))
    return _finish_fit(whole, old, state, None, progress)


def add_vectors(whole: Towers, old: State, vectors: ArrayLike, labels: Labels) -> State:
    """See `Classifier.add_embeddings`."""
    state = _with_vectors(whole, old, old, vectors, labels)
    _warn_of_bare_vectors(old, state)
    return state


def add_images(
    whole: Towers,
    old: State,
    images: Images,
    labels: Labels | None,
    region: str | None,
    progress: Progress | None,
) -> State:
    """See `Classifier.add`."""
    found, truths = gather_images(images, labels)
    found = in_regions(old.settings.regions, found, region)
    state = _settled(whole, old, found, truths)
    towers = whole.cut(state.cut)
    state = _with_batch(state, state, _encode_examples(towers, state, found, truths, progress))
    _warn_of_bare_vectors(old, state)
    return with_text(towers, state, progress)


def _warn_of_title(declared: list[str], taught: set[str]) -> None:
    """Where only the first of several names has no photos, it is most likely a file's heading."""
    if len(declared) > 2 and declared[0] not in taught and taught.issuperset(declared[1:]):
        warn(
            f"{declared[0]!r} is the only class without photos; "
            "if it is a title line, delete it from the labels"
        )
    elif len(declared) == len(taught) > 1 and taught.isdisjoint(declared):
        warn(
            f"no label is a class of the photos, so there are {2 * len(taught)} classes; "
            f"if they are the same ones, write each as in {min(taught)}<TAB>its name"
        )


def refitted(
    whole: Towers,
    state: State,
    photos: Images | None,
    progress: Progress | None,
    labels: ClassNames | Callable[[Collection[str]], ClassNames] = (),
    shots: int | None = None,
    unlabelled: Images | None = None,
) -> State:
    """`fit_images` with classes to declare, which may depend on the known ones, and a draw of `shots`."""
    images, truths = (
        (None, [e.label for e in state.examples]) if photos is None else gather_images(photos, None)
    )
    if names := labels({*truths, *state.labels}) if callable(labels) else labels:
        state = declaring(whole.cut(state.cut), state, names)
        _warn_of_title(list(names), set(truths))
    if shots is not None:
        drawn = draw_shots(truths, shots, state.settings.seed)
        if images is None:
            state = state.keeping(np.array(drawn, int))
        else:
            images, truths = [images[i] for i in drawn], [truths[i] for i in drawn]
    if not state.classes and not images:
        raise FewclipError("there are no classes", "give a folder of class folders, or names with --label")
    return fit_images(whole, state, images, truths if images else None, unlabelled, progress)
