"""Each way of teaching, as a straight line from one state to the next: gather, encode, name and train."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fewclip.adapters.estimates import ENOUGH_PHOTOS, Estimate, estimate, first_as_good
from fewclip.adapters.gaussian_process.bursts import find_copies
from fewclip.adapters.heads.registry import find_adapter
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.classifier.names import ClassNames
from fewclip.runtime.classifier.photos import encode_examples, encode_rows
from fewclip.runtime.classifier.rows import are_centred, features_of
from fewclip.runtime.classifier.state import State
from fewclip.runtime.datasets.folders import draw_shots, expand_folders
from fewclip.runtime.encoder.preprocess import FIXED_VIEWS
from fewclip.runtime.examples import Example, Labels, gather_images, labels_for, new_example
from fewclip.runtime.images.image import ImageLike, Images, Region, each_image, open_image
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


def _views_wanted(state: State, labels: Iterable[str] = ()) -> int:
    """The random views of each photo that a training needs. Refuses now what would fail later."""
    adapter = find_adapter(state.settings.adapter)
    if adapter.trainer is None:
        return 0
    options, classes = adapter.options(**state.settings.options), len({*state.labels, *labels})
    return adapter.trainer.plan(options, classes, state.towers.text)


def trained(state: State, views: Array | None, progress: Progress | None) -> State:
    """The state with what its adapter learns from the examples and their (n, v, d) `views`."""
    adapter, towers = find_adapter(state.settings.adapter), state.towers
    if (trainer := adapter.trainer) is None or not state.examples:
        return replace(state, learned=None)
    if state.learned is not None and (state.learned.is_current or towers.manifest.slim):
        return state  # nothing has changed since it was trained, or there is no text tower to do it
    if _views_wanted(state) and views is None:
        warn(
            f"stored vectors have no pixels to crop or flip, so {trainer.title} trains without views; "
            "fit from photos to use them"
        )
    names, options = [c.names[0] for c in state.classes], adapter.options(**state.settings.options)
    training = trainer.start(state.task(), towers.text, names, options, state.settings.seed, views)
    return replace(state, learned=training.run(ticker(progress, f"training {trainer.title}", training.work)))


def estimates_by_depth(state: State) -> list[tuple[State, Estimate | None]]:
    """The state at each depth up to its own, shallowest first, with its held-out accuracy."""
    states = [*map(state.at_depth, state.towers.cuts), state]
    return [(each, estimate(replace(each).model)) for each in states]  # a copy, so that each model is freed


def _why_whole(state: State) -> str | None:
    if not find_adapter(state.settings.adapter).works_without_text:
        return f"adapter {state.settings.adapter} needs class names, which a cut tower cannot use"
    if not (state.features.all_wide and state.unlabelled.all_wide):
        return "some photos came as vectors alone; give the photos, or encode_features' rows"
    if len(state.classes) < 2:
        return "one class has no accuracy to compare; give a depth as a number"
    distinct = state.task().distinct
    if distinct.min() < ENOUGH_PHOTOS:
        fewest = state.labels[int(distinct.argmin())]
        return f"it needs {ENOUGH_PHOTOS} distinct photos of each class, and {fewest!r} has {distinct.min()}"
    return None


def _at_chosen_depth(state: State) -> State:
    """Under depth "auto", at the least depth whose held-out accuracy is as good as any."""
    if state.settings.depth != "auto" or state.towers is not state.encoder.towers or not state.towers.cuts:
        return state
    if reason := _why_whole(state):
        warn(f"depth auto keeps the whole tower: {reason}", setting="depth")
        return state
    options = [(each, figures) for each, figures in estimates_by_depth(state) if figures]
    return options[first_as_good([figures for _, figures in options])][0]


def _sweep_for(state: State, first: ImageLike, labels: Collection[str]) -> Sweep | None:
    """One pass gives nothing that compares with a name, and has neither views nor a depth to choose."""
    settings, manifest, adapter = state.settings, state.towers.manifest, find_adapter(state.settings.adapter)
    by_name = not (adapter.works_without_text and set(labels).issuperset(state.labels))
    if by_name or settings.views or isinstance(settings.depth, int) or not state.towers.has_patches:
        return None
    if not (manifest.patches and settings.regions and isinstance(first, Region)):
        return None
    width, height = open_image(first.image, state.levels).size
    return plan_sweep(list(settings.regions.values()), width / height, manifest.image, manifest.patches)


def _adding(
    old: State, start: State, examples: Sequence[Example], features: Features, thumbnails: dict[str, bytes]
) -> State:
    """`start` is `old`, or what a fit has left of it. A class that comes back keeps its names."""
    state = start.adding(examples, features, thumbnails, old.classes if old.cut == start.cut else ())
    _warn_of_copies(state, len(start.examples))
    state.warn_of_lookalikes(start.labels)
    return state


def _with_photos(
    old: State,
    state: State,
    images: Sequence[ImageLike],
    labels: Sequence[str],
    progress: Progress | None,
    training: bool,
) -> tuple[State, Array | None]:
    """Also their random views. The first examples settle how all are read."""
    if not state.examples:
        state = state.with_levels_of(images)
        state = state if len(state.unlabelled) else state.centring(state.settings.centre_crop)
        state = state.swept(_sweep_for(state, images[0], labels))
    wanted = _views_wanted(state, labels) if training else 0
    state.check_room(labels)
    examples, features, thumbnails, views = encode_examples(state, images, labels, wanted, progress)
    return _adding(old, state, examples, features, thumbnails), views


def _with_rows(old: State, state: State, vectors: ArrayLike | None, labels: Labels | None) -> State:
    """If they are the first examples, photos will be read as they were."""
    features = features_of(state, [] if vectors is None else vectors)
    if state.settings.views and (rows := features.rows()).shape[1] == state.towers.width:
        # They have no pixels to mirror or crop, so each stands in for its own views.
        features = Features.of_rows(rows, state.towers.dim, rows[:, None].repeat(FIXED_VIEWS, axis=1))
    state.check_room(truths := labels_for(labels, len(features)))
    if not state.examples:
        state = state.centring(state.settings.centre_crop or are_centred(vectors, state.encoder.towers))
    examples = [new_example(label, f"<vector {i}>") for i, label in enumerate(truths)]
    return _adding(old, state, examples, features, {})


def _finish_fit(old: State, state: State, views: Array | None, progress: Progress | None) -> State:
    _warn_of_bare_vectors(old, state)
    return trained(_at_chosen_depth(state.with_text(progress)), views, progress)


def fit_images(
    old: State,
    images: Images | None,
    labels: Labels | None,
    unlabelled: Images | None,
    progress: Progress | None,
) -> State:
    """See `Classifier.fit`."""
    loose = None if unlabelled is None else list(expand_folders(each_image(unlabelled)))
    state, views = old if loose is None else old.without_unlabelled(), None
    if images is not None or labels is not None:
        state, (found, truths) = state.emptied().at_first_depth(), gather_images(images, labels)
        found = in_regions(state.settings.regions, found)
        state, views = _with_photos(old, state, found, truths, progress, training=True)
    if loose is not None:
        state = replace(
            state, unlabelled=Features.of_rows(encode_rows(state, loose, progress), state.towers.dim)
        )
    return _finish_fit(old, state, views, progress)


def fit_rows(
    old: State,
    vectors: ArrayLike | None,
    labels: Labels | None,
    unlabelled: ArrayLike | None,
    progress: Progress | None,
) -> State:
    """See `Classifier.fit_embeddings`."""
    state = old if unlabelled is None else old.without_unlabelled()
    if vectors is not None or labels is not None:
        state = state.emptied() if state.sweep else state.emptied().at_first_depth()
        state = _with_rows(old, state, vectors, labels)
    if unlabelled is not None:
        state = replace(state, unlabelled=features_of(state, unlabelled))
    return _finish_fit(old, state, None, progress)


def add_images(
    old: State, images: Images, labels: Labels | None, region: str | None, progress: Progress | None
) -> State:
    """See `Classifier.add`."""
    found, truths = gather_images(images, labels)
    found = in_regions(old.settings.regions, found, region)
    state, _ = _with_photos(old, old, found, truths, progress, training=False)
    _warn_of_bare_vectors(old, state)
    return state.with_text(progress)


def add_rows(old: State, vectors: ArrayLike, labels: Labels) -> State:
    """See `Classifier.add_embeddings`."""
    _warn_of_bare_vectors(old, state := _with_rows(old, old, vectors, labels))
    return state


def refitted(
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
        state = state.declaring(names)
        _warn_of_title(list(names), set(truths))
    if shots is not None:
        drawn = draw_shots(truths, shots, state.settings.seed)
        if images is None:
            state = state.keeping(np.array(drawn, int))
        else:
            images, truths = [images[i] for i in drawn], [truths[i] for i in drawn]
    if not state.classes and not images:
        raise FewclipError("there are no classes", "give a folder of class folders, or names with --label")
    return fit_images(state, images, truths if images else None, unlabelled, progress)
