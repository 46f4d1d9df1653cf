"""Warn of a photo that is taught twice."""

from fewclip.adapters.gaussian_process.bursts import find_copies
from fewclip.base.errors import warn
from fewclip.runtime.classifier.state import State


def warn_of_copies(state: State, first_new: int) -> None:
    """Only of the examples from index `first_new` on."""
    pairs = [(state.examples[i], state.examples[j]) for i, j in find_copies(state.vectors) if j >= first_new]
    repeats = [(a, b) for a, b in pairs if a.label == b.label]
    conflicts = [(a, b) for a, b in pairs if a.label != b.label]
    if repeats:
        a, b = repeats[0]
        more = f", and {len(repeats) - 1} more are duplicates too" * (len(repeats) > 1)
        warn(f"{b.source} is a duplicate of {a.source}{more}; copies teach nothing new, so remove them")
    if conflicts:
        a, b = conflicts[0]
        more = f", as are {len(conflicts) - 1} more" * (len(conflicts) > 1)
        warn(
            f"the same photo is under two labels: {a.source} as {a.label!r} "
            f"and {b.source} as {b.label!r}{more}; remove the wrong one"
        )
