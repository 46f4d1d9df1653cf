"""The adapters by name, and their options."""

from collections.abc import Mapping
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, NamedTuple

from fewclip.adapters.heads import (
    auto,
    clip_adapter,
    coop,
    defo,
    linear_probe,
    mater,
    target_optimization,
    tip_adapter,
    tip_x,
    zero_shot,
)
from fewclip.adapters.heads.adapter import Adapter
from fewclip.base.errors import FewclipError

ADAPTERS = {
    "auto": auto.AUTO,
    "zero-shot": zero_shot.ZERO_SHOT,
    "mater": mater.MATER,
    "mater-text": mater.MATER_TEXT,
    "defo": defo.DEFO,
    "linear-probe": linear_probe.LINEAR_PROBE,
    "tip-adapter": tip_adapter.TIP_ADAPTER,
    "tip-x": tip_x.TIP_X,
    "clip-adapter": clip_adapter.CLIP_ADAPTER,
    "coop": coop.COOP,
    "target-optimization": target_optimization.TARGET_OPTIMIZATION,
}


class AdapterInfo(NamedTuple):
    """What a page or a command says of an adapter."""

    title: str
    about: str
    trains: bool  # through the text tower, which takes about a minute
    uses_labels: bool  # whether the class that a photo is filed under counts
    needs_text: bool  # whether it is refused on a tower that cannot read class names


def list_adapters() -> dict[str, AdapterInfo]:
    """Every adapter, by the name that `adapter=` takes. The default is first."""
    return {
        name: AdapterInfo(a.title, a.about, a.trainer is not None, a.uses_labels, not a.works_without_text)
        for name, a in ADAPTERS.items()
    }


def find_adapter(name: str) -> Adapter:
    """Raises for a name that is not listed."""
    if not isinstance(name, str) or name not in ADAPTERS:
        raise FewclipError(f"unknown adapter {name!r}", f"choose {', '.join(ADAPTERS)}")
    return ADAPTERS[name]


def _check_value(key: str, value: object, rule: Mapping[str, Any]) -> str | int | float:
    choices = rule.get("choices", ())
    if isinstance(value, str) and value in choices:
        return value
    if "range" not in rule:
        raise FewclipError(f"option {key} is {value!r}", f"choose {', '.join(choices)}")
    low, high = rule["range"]
    whole = isinstance(low, int)
    if (
        isinstance(value, Integral if whole else Real)
        and not isinstance(value, bool)
        and low <= value <= high
    ):
        return int(value) if whole else float(value)  # type: ignore[call-overload]
    number = f"a {'whole ' * whole}number from {low:g} to {high:g}"
    raise FewclipError(f"option {key} is {value!r}", f"give {', or '.join([number, *choices])}")


def check_options(adapter: str, options: Mapping[str, object] | None) -> dict[str, Any]:
    """The given options as plain values, fit for the adapter's `options` and for JSON."""
    rules = {option.name: option.metadata for option in fields(find_adapter(adapter).options)}
    if not isinstance(options, Mapping | None):
        raise FewclipError(f"options is {options!r}", "give a mapping such as {'alpha': 2}")
    for key in options or {}:
        if key not in rules:
            remedy = f"choose {', '.join(rules)}" if rules else "it has none, so leave it out"
            raise FewclipError(f"unknown option {key!r} for adapter {adapter}", f"{remedy}")
    return {key: _check_value(key, value, rules[key]) for key, value in (options or {}).items()}
