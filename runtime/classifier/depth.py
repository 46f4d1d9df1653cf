"""Cut the tower to the task: move a state to another depth, and choose the least that will do."""

from dataclasses import replace

from fewclip.adapters.heads.registry import find_adapter
from fewclip.adapters.trust.estimates import ENOUGH_PHOTOS, Estimate, estimate, first_as_good
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.classifier.fitted import Fitted, task_of
from fewclip.runtime.classifier.state import State
from fewclip.runtime.encoder.towers import Towers


def at_depth(whole: Towers, state: State, depth: int | None) -> State:
    """The state for a tower that stops after this block. Only new photos can take it deeper."""
    old, new = whole.cut(state.cut), whole.cut(depth)
    if new.block == old.block:
        return state
    shallower = len(new.widths) < len(old.widths)
    if state.examples and not (shallower and state.features.all_wide):
        raise FewclipError(
            f"the stored examples lack the features of depth {new.depth}", "give the photos again"
        )

    def moved(features: Features) -> Features:
        possible = shallower and features.all_wide
        return features.cut(old.widths, len(new.widths)) if possible else Features.empty(new.dim)

    if len(unlabelled := moved(state.unlabelled)) < len(state.unlabelled):
        warn(
            f"the unlabelled photos lack the features of depth {new.depth}, and are dropped; give them again"
        )
    classes = tuple(replace(c, text=None) for c in state.classes)
    features = moved(state.features)
    return replace(
        state, features=features, unlabelled=unlabelled, classes=classes, learned=None, cut=new.block
    )


def at_first_depth(whole: Towers, state: State) -> State:
    """At the depth that the settings give. "auto" has to see the whole tower before it can choose."""
    depth = state.settings.depth
    if depth == "auto" and whole.depth is None:
        whole.cut(1)  # raises, with the remedy
    return at_depth(whole, state, depth if isinstance(depth, int) else None)


def estimates_by_depth(whole: Towers, state: State) -> list[tuple[State, Estimate | None]]:
    """The state at each depth up to its own, shallowest first, with its held-out accuracy."""
    states = [*(at_depth(whole, state, depth) for depth in whole.cut(state.cut).cuts), state]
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
