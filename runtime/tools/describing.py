"""The facts that `fewclip info` prints."""

from collections import Counter
from typing import Any

from fewclip.runtime.classifier.classifier import Classifier, keeper_of
from fewclip.runtime.encoder.encoder import Encoder, towers_of
from fewclip.runtime.inspector.inspector import Inspector

_OF_THE_MANIFEST = ("source", "revision", "space", "precision", "fast", "slim", "dim")


def describe(what: Encoder | Classifier | Inspector) -> dict[str, Any]:
    """The encoder's facts, a bundle's settings, and in `classes` each label's number of examples.

    `depth` and `range` are those in use, even where they were chosen from the examples.
    """
    manifest = towers_of(what if isinstance(what, Encoder) else what.encoder).manifest
    facts = {key: getattr(manifest, key) for key in _OF_THE_MANIFEST}
    if isinstance(what, Encoder):
        return facts | {"kind": "encoder", "depth": towers_of(what).depth, "classes": {}}
    if isinstance(what, Classifier):
        unlabelled = len(keeper_of(what).fitted.state.unlabelled)
        facts |= {"kind": "classifier", **what.settings, "depth": what.depth, "unlabelled": unlabelled}
    else:
        facts |= {"kind": "inspector", **what.settings, "threshold": what.threshold}
    counts = Counter(example.label for example in what.examples)
    return facts | {"classes": {label: counts[label] for label in what.labels}}
