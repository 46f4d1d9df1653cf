"""A classifier's classes, and the text vectors of their names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fewclip.adapters.sphere import frechet_mean
from fewclip.base.arrays import Array
from fewclip.base.errors import warn
from fewclip.runtime.encoder.text_tower import TextTower
from fewclip.runtime.progress import Progress, ticker

ClassNames = Sequence[str] | Mapping[str, str | Sequence[str]]


@dataclass(frozen=True, eq=False)
class Class:
    """A label, and the names that describe it to the text tower."""

    label: str
    names: tuple[str, ...]
    declared: bool  # otherwise photos created it, and it goes with the last of them
    text: Array | None = None  # None if it arrived in a slim bundle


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


def with_vectors(
    tower: TextTower, classes: Sequence[Class], templates: Sequence[str], progress: Progress | None
) -> tuple[Class, ...]:
    """Each class that lacks a text vector gets the Fréchet mean of its names in all templates."""
    wanting = [c for c in classes if c.text is None]
    _warn_of_same_prompts(tower, classes, {c.label for c in wanting})
    tick = ticker(progress, "encoding names", len(templates) * sum(len(c.names) for c in wanting))

    def with_vector(c: Class) -> Class:
        prompts = [tower.embed(template.replace("{}", name)) for name in c.names for template in templates]
        return replace(c, text=frechet_mean(tower.forward(prompts, tick)))

    return tuple(with_vector(c) if c.text is None else c for c in classes)
