"""Turn class names into text vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fewclip.adapters.heads.registry import find_adapter
from fewclip.adapters.sphere import frechet_mean
from fewclip.base.errors import warn
from fewclip.runtime.classifier.state import Class, State
from fewclip.runtime.datasets.labels import parse_labels
from fewclip.runtime.encoder.text_tower import TextTower
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.progress import Progress, ticker

ClassNames = Sequence[str] | Mapping[str, str | Sequence[str]]


def declaring(towers: Towers, state: State, labels: ClassNames | None) -> State:
    """Without a text tower new names are refused, so no text vector is dropped for good."""
    names = parse_labels(labels)
    state = state.declaring(names)
    if any(c.text is None and c.label in names for c in state.classes):
        towers.require_text("a class's name")
    return state


def _warn_of_same_prompts(tower: TextTower, classes: Sequence[Class], fresh: set[str]) -> None:
    seen: dict[tuple[int, ...], str] = {}
    for c in classes:
        for name in c.names:
            other = seen.setdefault(tuple(tower.tokenize(name)), c.label)
            if other != c.label and fresh & {other, c.label}:
                warn(
                    f"the classes {other!r} and {c.label!r} are the same text to this model, "
                    "so only photos can tell them apart; give them names that differ in their words"
                )


def with_text(towers: Towers, state: State, progress: Progress | None) -> State:
    """Give a text vector to each class that lacks one: the Fréchet mean of its names in all templates.

    Without a text tower, such a class lives by its photos alone.
    """
    adapter, taught = find_adapter(state.settings.adapter), {example.label for example in state.examples}
    wanting = [c for c in state.classes if c.text is None]
    if not (towers.knows_names or adapter.works_without_text) or (wanting and adapter.needs_names):
        towers.require_text(f"adapter {state.settings.adapter}")
    if untaught := [c.label for c in wanting if c.label not in taught]:
        towers.require_text(f"{untaught[0]!r}, a class without photos,")
    if not wanting:
        return state
    if not towers.has_text:
        classes = (replace(c, declared=False) if c.text is None else c for c in state.classes)
        return replace(state, classes=tuple(classes))
    tower, templates = towers.text, state.settings.templates
    _warn_of_same_prompts(tower, state.classes, {c.label for c in wanting})
    tick = ticker(progress, "encoding names", len(templates) * sum(len(c.names) for c in wanting))
    vectors = {}
    for c in wanting:
        prompts = [tower.embed(template.replace("{}", name)) for name in c.names for template in templates]
        vectors[c.label] = frechet_mean(tower.forward(prompts, tick))
    return replace(state, classes=tuple(replace(c, text=vectors.get(c.label, c.text)) for c in state.classes))
