"""Why an answer was given, from the same numbers that gave it."""

import numpy as np
from PIL import Image

from fewclip.adapters.gaussian_process.task import spread_sample
from fewclip.adapters.heads.mater import tangent_bases
from fewclip.adapters.sphere import log_map
from fewclip.base.arrays import Array
from fewclip.runtime.classifier.fitted import Fitted
from fewclip.runtime.classifier.resemblance import resemblance
from fewclip.runtime.classifier.state import State
from fewclip.runtime.results import Contribution, Explanation, MapPoint, Neighbour, Query

_NEIGHBOURS, _BEST_EXAMPLES, _MAPPED_EXAMPLES = 6, 3, 600


def _nearest(state: State, vector: Array, count: int) -> tuple[Neighbour, ...]:
    similarities = state.vectors @ vector
    return tuple(
        Neighbour(state.examples[i], float(similarities[i])) for i in np.argsort(-similarities)[:count]
    )


def _queries(fitted: Fitted, vector: Array, winner: int, factor: float) -> tuple[Query, ...]:
    """The head's learned queries, if it has any, with the greatest contribution first."""
    queries = [
        Query(
            words,
            fitted.labels[owner] if owner >= 0 else None,
            factor * share,
            _nearest(fitted.state, direction, _BEST_EXAMPLES),
        )
        for words, owner, share, direction in fitted.model.head.query_shares(vector, winner)
    ]
    return tuple(sorted(queries, key=lambda query: -query.contribution))


def explain(fitted: Fitted, row: Array, picture: Image.Image | None = None) -> Explanation:
    """For one (d,) or (D,) row. With its `picture`, also where that resembles the nearest example."""
    model, prediction = fitted.model.for_rows(row[None]), fitted.predict(row[None])[0]
    parts, vector = model.parts(row[None]), row[: fitted.towers.dim].copy()
    neighbours = _nearest(fitted.state, vector, _NEIGHBOURS)
    nearest = fitted.state.thumbnail(neighbours[0].example.id) if neighbours else None
    factor = float(model.calibration.factors(np.add(*parts, dtype=np.float64))[0, 0])
    # A softmax ignores what all classes share, so each part is shown about its mean.
    names, photos = (factor * (part[0] - part.mean()) for part in parts)
    places = {label: i for i, label in enumerate(fitted.labels)}
    return Explanation(
        prediction,
        fitted.state.settings.adapter,
        tuple(
            Contribution(label, probability, float(names[places[label]]), float(photos[places[label]]))
            for label, probability in prediction.scores.items()
        ),
        neighbours,
        _queries(fitted, vector, places[prediction.label], factor),
        vector,
        resemblance(fitted.towers, picture, nearest) if picture else None,
    )


def _flatten(points: Array) -> list[tuple[float, float]]:
    """The first two principal components."""
    left, sizes, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return [(x, y) for x, y in np.pad(left * sizes, ((0, 0), (0, 1)))[:, :2].tolist()]


def tangent_map(fitted: Fitted, query: Array | None) -> tuple[MapPoint, ...]:
    """The examples, the texts and a (d,) `query`, before and after MATeR's map."""
    task = fitted.model.task
    if not len(task.vectors) + len(task.unlabelled):
        return ()
    shown = spread_sample(np.arange(len(task.vectors)), _MAPPED_EXAMPLES)
    images, text = (
        np.vstack([task.vectors[shown], *([] if query is None else [query])]),
        task.text[task.named],
    )
    kinds: list[tuple[str, str | None]] = [("example", fitted.labels[t]) for t in task.targets[shown]]
    kinds += [("query", None)] * (query is not None)
    kinds += [("text", fitted.labels[c]) for c in np.flatnonzero(task.named)]
    centre, text_centre = tangent_bases(task)
    before = _flatten(np.vstack([images, text]))
    after = _flatten(np.vstack([log_map(centre, images), log_map(text_centre, text)]))
    return tuple(
        MapPoint(kind, label, b, a) for (kind, label), b, a in zip(kinds, before, after, strict=True)
    )
