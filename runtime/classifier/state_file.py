"""A classifier's state as a bundle stores it. See docs/format.md."""

from dataclasses import asdict, fields, replace

from fewclip.adapters.heads.registry import find_adapter
from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.bundle import Stored
from fewclip.runtime.classifier.features import Features
from fewclip.runtime.classifier.settings import Settings, check_settings
from fewclip.runtime.classifier.state import Class, State
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.depth import check_levels
from fewclip.runtime.results import Example


def pooled_blocks(towers: Towers) -> list[int]:
    return [group.block for group in towers.manifest.groups]


def with_groups(towers: Towers, state: State, blocks: list[int]) -> State:
    """Features that were pooled at other blocks than these towers' are of no use, but for their vectors."""
    if blocks == pooled_blocks(towers):
        return state
    return replace(state, features=state.features.narrowed(), unlabelled=state.unlabelled.narrowed())


def to_stored(towers: Towers, state: State) -> Stored:
    """Its arrays, and a header of all the rest."""
    learned_header, learned_arrays = state.learned.stored() if state.learned else ({}, {})
    header = {
        "settings": asdict(state.settings),
        "classes": [{"label": c.label, "names": c.names, "declared": c.declared} for c in state.classes],
        "ids": [example.id for example in state.examples],
        "sources": [example.source for example in state.examples],
        "removed": state.removed,
        "groups": pooled_blocks(towers),
        "cut": state.cut,
        "levels": state.levels,
    }
    arrays = {
        "text": state.text_matrix(),
        "targets": state.targets(),
        **state.features.stored("vectors", ""),
        **state.unlabelled.stored("unlabelled", "unlabelled_"),
    }
    graph = towers.cut(state.cut).graph
    return Stored(header | learned_header, arrays | learned_arrays, state.thumbnails, graph=graph)


def from_stored(towers: Towers, stored: Stored) -> State:
    """The reverse of `to_stored`."""
    header, arrays = stored.header, stored.arrays
    if unknown := set(header["settings"]) - {setting.name for setting in fields(Settings)}:
        raise FewclipError(", ".join(sorted(unknown)))
    settings = check_settings(**header["settings"])
    classes = tuple(
        Class(c["label"], tuple(c["names"]), c["declared"], text if text.any() else None)
        for c, text in zip(header["classes"], arrays["text"], strict=True)
    )
    labels, trainer = [classes[t].label for t in arrays["targets"]], find_adapter(settings.adapter).trainer
    state = State(
        settings=settings,
        features=Features.restored(arrays, "vectors", ""),
        unlabelled=Features.restored(arrays, "unlabelled", "unlabelled_"),
        classes=classes,
        examples=tuple(map(Example, header["ids"], labels, header["sources"])),
        learned=trainer.restore(header, arrays) if trainer else None,
        thumbnails=stored.thumbnails,
        cut=header.get("cut"),
        levels=check_levels(header.get("levels")),
        removed=tuple(header.get("removed", ())),
    )
    return with_groups(towers, state, header.get("groups", []))
