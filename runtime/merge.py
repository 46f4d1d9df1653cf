"""Join two states of one kind. Their journals tell which side changed what since they parted."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.bundle.bundle import thumbnails_of
from fewclip.runtime.examples import check_limits
from fewclip.runtime.taught import Edit, Taught

S = TypeVar("S", bound=Taught)


def _removed(state: Taught) -> set[str]:
    return {key for edit in state.journal for key in edit.removed}


def _own_edits(state: Taught, other: Taught) -> list[Edit]:
    """Since the two parted. Strangers have none: one's renames say nothing of the other's classes."""
    shared = {edit.version for edit in other.journal}
    own = [edit for edit in state.journal if edit.version not in shared]
    related = len(own) < len(state.journal) or (state.ids | _removed(state)) & (other.ids | _removed(other))
    return own if related else []


def _renames(edits: Sequence[Edit]) -> dict[str, str]:
    """From each renamed class's first label to its last."""
    labels: dict[str, str] = {}
    for old, new in (edit.renamed for edit in edits if edit.renamed):
        labels = {old: new} | {first: new if last == old else last for first, last in labels.items()}
    return labels


def _renamed(state: S, labels: Mapping[str, str]) -> S:
    """All at once, as two classes may have swapped labels."""
    interim = {old: secrets.token_hex(8) for old in state.labels if labels.get(old, old) != old}
    for old, new in [*interim.items(), *((key, labels[old]) for old, key in interim.items())]:
        state = state.renamed(old, new)
    return state


def _warn_of(found: Iterable[str]) -> None:
    if conflicts := list(found):
        warn("; ".join(conflicts[:5]) + f"; and {len(conflicts) - 5} more" * (len(conflicts) > 5))


def _under_one_naming(ours: S, theirs: S, mine: Sequence[Edit], others: Sequence[Edit]) -> tuple[S, S]:
    """Each with the other's renames. Where both renamed a class, ours holds."""
    here, there = _renames(mine), _renames(others)
    there = {first: last for first, last in there.items() if first in here or first in ours.labels}
    here = {first: last for first, last in here.items() if first in there or first in theirs.labels}
    _warn_of(
        f"{first!r} became {there[first]!r} in the other, but stays {last!r}"
        for first, last in here.items()
        if there.get(first, last) != last
    )
    final = (there | here).items()
    return (
        _renamed(ours, {here.get(first, first): last for first, last in final}),
        _renamed(theirs, {there.get(first, first): last for first, last in final}),
    )


def _with_labels(state: S, other: S, ids: set[str]) -> S:
    """With these examples labelled as the other has them."""
    own = {example.id: example.label for example in state.examples}
    moves: dict[str, set[str]] = {}
    for example in other.examples:
        if example.id in ids and own.get(example.id, example.label) != example.label:
            moves.setdefault(example.label, set()).add(example.id)
    for label, moved in moves.items():
        state = state.relabelled(moved, label)
    return state


def _relabelled(edits: Sequence[Edit]) -> set[str]:
    return {key for edit in edits for key in edit.relabelled}


def _warn_of_disputed(ours: Taught, theirs: Taught, ids: set[str]) -> None:
    labels = {example.id: example.label for example in ours.examples if example.id in ids}
    _warn_of(
        f"{e.source} is {e.label!r} in the other, but keeps its label {labels[e.id]!r}"
        for e in theirs.examples
        if labels.get(e.id, e.label) != e.label
    )


def _news(base: S, other: S) -> S:
    """The other, with only the examples that the base has never had, under this id or another."""
    known, taught = base.ids | _removed(base), set(base.contents())
    pairs = zip(other.examples, other.contents(), strict=True)
    return other.without({e.id for e, content in pairs if e.id in known or content in taught})


def _joined(base: S, news: S) -> S:
    """Examples that were read in different ways cannot be compared."""
    if news.examples and not base.examples:
        base = base.reading_as(news)
    for name, theirs in news.read_with().items() if news.examples else ():
        if (ours := base.read_with()[name]) != theirs:
            raise FewclipError(
                f"their examples were read with different settings ({name} {ours!s:.60} and {theirs!s:.60})",
                f"fit one again from its photos, with the other's --{name}",
            )
    if not news.examples and set(base.labels).issuperset(news.labels):
        return base
    check_limits(len({*base.labels, *news.labels}), len(base.examples) + len(news.examples))
    state = base.joined(news)
    state.warn_of_lookalikes(base.labels)
    return state


def merged(before: S, theirs: S) -> S:
    """See `Model.merge`."""
    if left := len(_removed(before) & theirs.ids - before.ids):
        warn(f"{left} of the other's examples had been removed or replaced here, and stay out")
    mine, others = _own_edits(before, theirs), _own_edits(theirs, before)
    ours, theirs = _under_one_naming(before, theirs, mine, others)
    ours = _with_labels(ours, theirs, _relabelled(others) - _relabelled(mine))
    _warn_of_disputed(ours, theirs, ours.ids)
    if (state := _joined(ours, _news(ours, theirs))) is before:
        return before
    # What was carried over is shared from now on. Their removals and settings are not.
    carried = [replace(edit, removed=()) for edit in others if edit.renamed or edit.relabelled]
    return state.noted(*carried, Edit(f"merge: {len(state.examples) - len(before.examples):,} added"))


def _with_own_settings(newer: S, ours: S, mine: Sequence[Edit], others: Sequence[Edit]) -> S:
    here, there = ({name for edit in edits for name in edit.settings} for edits in (mine, others))
    theirs = vars(newer.settings)
    changes = {
        name: value for name, value in vars(ours.settings).items() if name in here and value != theirs[name]
    }
    _warn_of([f"{n} is {theirs[n]} in the other, but stays {changes[n]}" for n in changes if n in there])
    return newer.configured(changes) if changes else newer


def updated(before: S, newer: S) -> S:
    """See `Model.update`."""
    summary = f"update to {newer.version}"
    if newer.version == before.version or before.journal[-1].summary == summary:
        return before
    if any(edit.version == newer.version for edit in before.journal):
        raise FewclipError(
            f"version {newer.version} is an earlier state of this bundle, and holds nothing newer",
            "to go back to it, use `fewclip rollback`",
        )
    mine, others = _own_edits(before, newer), _own_edits(newer, before)
    ours, state = _under_one_naming(before, newer, mine, others)
    _warn_of_disputed(ours, state, _relabelled(mine) & _relabelled(others))
    # What the newer one has removed too, and has again, came back by a rollback.
    state = state.without(_removed(ours) - _removed(newer) - ours.ids)
    state = _with_own_settings(_with_labels(state, ours, _relabelled(mine)), ours, mine, others)
    news, touched = _news(state, ours), {label for edit in mine for label in edit.labels}
    for label in touched & set(state.labels) - set(ours.labels):
        state = state if state.ids_of(label) else state.without_label(label)
    for label in set(news.labels) - touched - set(state.labels):
        news = news if news.ids_of(label) else news.without_label(label)
    pictures = thumbnails_of(ours.thumbnails, state.ids)
    state = _joined(replace(state, thumbnails={**pictures, **state.thumbnails}), news)
    # A device with nothing of its own takes the very version that it was sent.
    return state.noted(*mine, Edit(summary)) if mine or news.examples else state
