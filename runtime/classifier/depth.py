"""Cut the tower to the task: choose the least depth that will do."""

from fewclip.adapters.estimates import ENOUGH_PHOTOS, Estimate, estimate, first_as_good
from fewclip.adapters.heads.registry import find_adapter
from fewclip.base.errors import warn
from fewclip.runtime.classifier.fitted import Fitted, task_of
from fewclip.runtime.classifier.state import State
from fewclip.runtime.encoder.towers import Towers


def estimates_by_depth(whole: Towers, state: State) -> list[tuple[State, Estimate | None]]:
    """The state at each depth up to its own, shallowest first, with its held-out accuracy."""
    states = [*(state.at_depth(whole, depth) for depth in whole.cut(state.cut).cuts), state]
    return [(each, estimate(Fitted(whole, each).model)) for each in states]


def _why_whole(towers: Towers, state: State) -> str | None:
    if not find_adapter(state.settings.adapter).works_without_text:
        return f"adapter {state.settings.adapter} needs class names, which a cut tower cannot use"
    if not (state.features.all_wide and state.unlabelled.all_wide):
        return "some photos came as vectors alone; give the photos, or encode_features' rows"
    if len(state.classes) < 2:
        return "one class has no accuracy to compare; give a depth as a number"
    distinct = task_of(towers, state).distinct
    if distinct.min() < ENOUGH_PHOTOS:
        fewest = state.labels[int(distinct.argmin())]
        return f"it needs {ENOUGH_PHOTOS} distinct photos of each class, and {fewest!r} has {distinct.min()}"
    return None


def at_chosen_depth(whole: Towers, state: State) -> State:
    """Under depth "auto", at the least depth whose held-out accuracy is as good as any."""
    towers = whole.cut(state.cut)
    if state.settings.depth != "auto" or towers is not whole or not towers.cuts:
        return state
    if reason := _why_whole(towers, state):
        warn(f"depth auto keeps the whole tower: {reason}", setting="depth")
        return state
    options = [(each, figures) for each, figures in estimates_by_depth(whole, state) if figures]
    return options[first_as_good([figures for _, figures in options])][0]
