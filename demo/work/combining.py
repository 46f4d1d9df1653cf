"""Carry the changes that one classifier has seen over to another."""

import copy
from collections import defaultdict

from fewclip.runtime import Classifier


def _labels_by_id(classifier: Classifier) -> dict[str, str]:
    return {example.id: example.label for example in classifier.examples}


def _remove_empty(classifier: Classifier, labels: set[str]) -> None:
    for label in labels & set(classifier.labels) - set(_labels_by_id(classifier).values()):
        classifier.remove(label=label)


def bring_changes(target: Classifier, before: Classifier, after: Classifier) -> None:
    """Change `target` as `before` was changed into `after`. If both moved a photo, `target` wins."""
    own, old, new = map(_labels_by_id, (target, before, after))
    added = copy.copy(after)
    added.remove(old.keys() & new.keys())
    _remove_empty(added, set(before.labels) - set(target.labels))
    target.remove((own.keys() & old.keys()) - new.keys())
    target.merge(added)
    moved = defaultdict(list)
    for key in own.keys() & old.keys() & new.keys():
        if own[key] == old[key] != new[key]:
            moved[new[key]].append(key)
    for label, ids in moved.items():
        target.relabel(ids, label)
    _remove_empty(target, set(before.labels) - set(after.labels))
