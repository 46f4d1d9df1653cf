"""Run an adapter's training, if it has one."""

from collections.abc import Iterable
from dataclasses import replace

from fewclip.adapters.heads.registry import find_adapter
from fewclip.base.arrays import Array
from fewclip.base.errors import warn
from fewclip.runtime.classifier.fitted import task_of
from fewclip.runtime.classifier.state import State
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.progress import Progress, ticker


def views_wanted(towers: Towers, state: State, labels: Iterable[str] = ()) -> int:
    """The random views of each photo that a training needs. Refuses now what would fail later."""
    adapter = find_adapter(state.settings.adapter)
    if adapter.trainer is None:
        return 0
    options, classes = adapter.options(**state.settings.options), len({*state.labels, *labels})
    return adapter.trainer.plan(options, classes, towers.text)


def trained(towers: Towers, state: State, views: Array | None, progress: Progress | None) -> State:
    """The state with what its adapter learns from the examples and their (n, v, d) `views`."""
    adapter, seed = find_adapter(state.settings.adapter), state.settings.seed
    if (trainer := adapter.trainer) is None or not state.examples:
        return replace(state, learned=None)
    if state.learned is not None and (state.learned.is_current or towers.manifest.slim):
        return state  # nothing has changed since it was trained, or there is no text tower to do it
    if views_wanted(towers, state) and views is None:
        warn(
            f"stored vectors have no pixels to crop or flip, so {trainer.title} trains without views; "
            "fit from photos to use them"
        )
    names, options = [c.names[0] for c in state.classes], adapter.options(**state.settings.options)
    training = trainer.start(task_of(towers, state), towers.text, names, options, seed, views)
    return replace(state, learned=training.run(ticker(progress, f"training {trainer.title}", training.work)))
