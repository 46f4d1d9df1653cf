"""Move examples: between classes, and from one classifier's state into another's."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.classifier.depth import at_depth
from fewclip.runtime.classifier.fitted import Fitted
from fewclip.runtime.classifier.naming import warn_of_lookalikes
from fewclip.runtime.classifier.state import Batch, State, check_limits
from fewclip.runtime.classifier.state_file import pooled_blocks, with_groups
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.encoder.preprocess import FIXED_VIEWS
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.image import source_name

ExampleKeys = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def _find_examples(state: State, keys: ExampleKeys) -> list[str]:
    """The ids of the examples that have these ids, were taught from these paths, or lay in these folders."""
    many = isinstance(keys, Iterable) and not isinstance(keys, str)
    by_key: dict[object, list[str]] = {example.id: [example.id] for example in state.examples}
    wanted = list(keys) if many else [keys]  # type: ignore[arg-type]
    if not all(isinstance(key, str) and key in by_key for key in wanted):
        for example in state.examples:
            path = Path(os.path.abspath(example.source))  # noqa: PTH100 - the file may have gone
            for place in (path, path.parent):
                by_key.setdefault(place, []).append(example.id)
    found = []
    for key in wanted:
        named = isinstance(key, str | os.PathLike) and os.fspath(key) != ""
        ids = named and (by_key.get(key) or by_key.get(Path(os.path.abspath(source_name(key)))))  # noqa: PTH100
        if not ids:
            raise FewclipError(
                f"there is no example with the id or path {str(key)!r}",
                "`fewclip info --examples` (`examples` in Python) lists both",
            )
        found += ids
    return list(dict.fromkeys(found))


def relabelled(old: State, keys: ExampleKeys | None, label: str | None, to: str) -> State:
    """With the examples that `keys` name, or the whole class `label`, in the class `to`."""
    if keys is not None:
        state = old.relabelling(set(_find_examples(old, keys)), to)
    else:
        old.index(label := clean_label(label))
        if label == to:
            return old
        if to not in old.labels:
            raise FewclipError(
                f"there is no class {to!r} to join {label!r} with", "check its spelling, or use `rename`"
            )
        state = old.relabelling({example.id for example in old.examples if example.label == label}, to)
        state = state.without_label(label) if label in state.labels else state
    warn_of_lookalikes(state, old.labels)
    return state


def moved_to(whole: Towers, fitted: Fitted) -> State:
    """Another classifier's state, as these towers would load it."""
    if fitted.whole.manifest.space != whole.manifest.space:
        raise FewclipError(
            f"the other classifier's vectors come from another model, {fitted.whole.manifest.source}",
            "fit one again from its photos, with the other's encoder",
        )
    return with_groups(whole, fitted.state, pooled_blocks(fitted.whole))


def _check_alike(base: State, other: State) -> None:
    """Examples that were read in different ways cannot be compared."""
    both = bool(base.examples and other.examples)
    for name, ours, theirs in (
        ("crop", base.settings.crop, other.settings.crop),
        ("range", base.levels, other.levels if both else base.levels),
    ):
        if other.examples and ours != theirs:
            raise FewclipError(
                f"their examples were read with different settings ({name} {ours} and {theirs})",
                f"fit one again from its photos, with the other's --{name}",
            )


def _news(base: State, other: State) -> list[int]:
    """The indices of the other's examples that the base has never had, under this id or another."""
    known = {*(example.id for example in base.examples), *base.removed}
    taught = {(e.label, vector.tobytes()) for e, vector in zip(base.examples, base.vectors, strict=True)}
    return [
        place
        for place, (e, vector) in enumerate(zip(other.examples, other.vectors, strict=True))
        if e.id not in known and (e.label, vector.tobytes()) not in taught
    ]


def _joined(whole: Towers, base: State, other: State, named_classes: bool) -> State:
    """The base, with the other's new examples and, if asked, the classes that it declared. Settings stay."""
    _check_alike(base, other)
    if not (news := _news(base, other)) and not named_classes:
        return base
    if not base.examples and other.examples:
        base = replace(base, levels=other.levels)
    other = at_depth(whole, other.keeping(np.array(news, int)), base.cut)
    declared = [c for c in other.classes if named_classes and c.declared and c.label not in base.labels]
    if not news and not declared:
        return base
    check_limits(len({*base.labels, *other.labels}), len(base.examples) + len(news))
    if other.settings.templates != base.settings.templates and whole.cut(base.cut).has_text:
        other = replace(other, classes=tuple(replace(c, text=None) for c in other.classes))
    known = {c.label: c for c in other.classes}
    batch = Batch(
        [example.label for example in other.examples],
        other.features.with_views(FIXED_VIEWS * base.settings.views),
        [example.source for example in other.examples],
        [other.thumbnail(example.id) for example in other.examples],
        ids=[example.id for example in other.examples],
    )
    state = base.with_classes([*base.classes, *(known[c.label] for c in declared)]).adding(
        batch, other.classes
    )
    warn_of_lookalikes(state, base.labels)
    return state


def merged(whole: Towers, ours: State, theirs: State) -> State:
    """See `Classifier.merge`."""
    if left := len(set(ours.removed) & {example.id for example in theirs.examples}):
        warn(f"{left} of the other's examples had been removed or replaced here, and stay out")
    labels = {example.id: example.label for example in ours.examples}
    if disputed := [e for e in theirs.examples if labels.get(e.id, e.label) != e.label]:
        first, more = disputed[0], f", and so do {len(disputed) - 1} more" * (len(disputed) > 1)
        warn(
            f"{first.source} is {first.label!r} in the other, but keeps its label {labels[first.id]!r}{more}"
        )
    return _joined(whole, ours, theirs, named_classes=True)


def updated(whole: Towers, ours: State, newer: State) -> State:
    """See `Classifier.update`."""
    pictures = {e.id: ours.thumbnails[e.id] for e in newer.examples if e.id in ours.thumbnails}
    return _joined(
        whole, replace(newer, thumbnails={**pictures, **newer.thumbnails}), ours, named_classes=False
    )
