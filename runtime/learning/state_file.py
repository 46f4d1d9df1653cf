"""A classifier's state as a bundle stores it. See docs/format.md."""

from dataclasses import asdict

from fewclip.adapters.heads.registry import find_adapter
from fewclip.runtime.learning.settings import check_settings
from fewclip.runtime.learning.state import Class, State
from fewclip.runtime.results import Example
from fewclip.runtime.storage.bundle import Stored


def to_stored(state: State) -> Stored:
    """Its arrays, and a header of all the rest."""
    learned_header, learned_arrays = state.learned.stored() if state.learned else ({}, {})
    header = {
        "settings": asdict(state.settings),
        "classes": [{"label": c.label, "names": c.names, "declared": c.declared} for c in state.classes],
        "ids": [example.id for example in state.examples],
        "sources": [example.source for example in state.examples],
    }
    arrays = {
        "text": state.text_matrix(),
        "vectors": state.vectors,
        "targets": state.targets(),
        "unlabelled": state.unlabelled,
    }
    return Stored(header | learned_header, arrays | learned_arrays, state.thumbnails)


def from_stored(stored: Stored) -> State:
    """The reverse of `to_stored`."""
    header, arrays = stored.header, stored.arrays
    settings = check_settings(**header["settings"])
    classes = tuple(
        Class(c["label"], tuple(c["names"]), c["declared"], text if text.any() else None)
        for c, text in zip(header["classes"], arrays["text"], strict=True)
    )
    labels, trainer = [classes[t].label for t in arrays["targets"]], find_adapter(settings.adapter).trainer
    return State(
        settings=settings,
        vectors=arrays["vectors"],
        unlabelled=arrays["unlabelled"],
        classes=classes,
        examples=tuple(map(Example, header["ids"], labels, header["sources"])),
        learned=trainer.restore(header, arrays) if trainer else None,
        thumbnails=stored.thumbnails,
    )
