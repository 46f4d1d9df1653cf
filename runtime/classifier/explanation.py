"""Why an answer was given, from the same numbers that gave it, and which parts resemble an example."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from fewclip.adapters.gaussian_process.task import spread_sample
from fewclip.adapters.heads.mater import tangent_bases
from fewclip.adapters.sphere import log_map
from fewclip.base.arrays import Array
from fewclip.runtime.answers import Result, Table, share
from fewclip.runtime.bundle.manifest import PatchRules
from fewclip.runtime.classifier.fitted import Fitted
from fewclip.runtime.classifier.prediction import Prediction
from fewclip.runtime.classifier.state import State
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.examples import Example
from fewclip.runtime.images.image import open_image

_NEIGHBOURS, _BEST_EXAMPLES, _MAPPED_EXAMPLES = 6, 3, 600
_SIDE = 224  # more gives a finer map and takes longer, but a thumbnail has no more detail to give


@dataclass(frozen=True)
class Contribution:
    """`names + photos` is the class's logit: their softmax over all classes gives `probability`."""

    label: str
    probability: float
    names: float
    photos: float


@dataclass(frozen=True)
class Neighbour:
    """An example, and its cosine to an image."""

    example: Example
    similarity: float


@dataclass(frozen=True)
class Query:
    """One of DeFo's learned queries."""

    words: tuple[str, ...]  # the nearest word to each of its embeddings
    label: str | None  # the class whose name follows them, if any
    contribution: float  # to the winning class's logit
    best_examples: tuple[Neighbour, ...]


@dataclass(frozen=True)
class Explanation(Result):
    """What made an answer."""

    prediction: Prediction
    adapter: str
    contributions: tuple[Contribution, ...]  # best first
    neighbours: tuple[Neighbour, ...]  # nearest first
    queries: tuple[Query, ...]  # the greatest contribution first; empty but for DeFo
    vector: Array = field(repr=False, compare=False)
    #: (rows, columns) over the image: each part's cosine to the likest part of `nearest`.
    resemblance: Array | None = field(default=None, repr=False, compare=False)
    nearest: Neighbour | None = None  # among the examples of the class that was answered

    def as_text(self) -> list[str | Table]:
        answer = self.prediction
        parts = [
            (c.label, share(c.probability), f"{c.names:+.2f}", f"{c.photos:+.2f}") for c in self.contributions
        ]
        near = [
            (n.example.label, f"{n.similarity:.3f}", n.example.id, n.example.place) for n in self.neighbours
        ]
        queries = [
            (
                f"{q.contribution:+.2f}",
                " ".join(q.words) or "-",
                q.label or "-",
                q.best_examples[0].example.source,
            )
            for q in self.queries
        ]
        return [
            f"{'unknown; nearest is ' * answer.unknown}{answer.label} ({answer.confidence:.1%}), "
            f"novelty {answer.novelty:.2f}, by {self.adapter}",
            Table(
                "What the names and the photos add to each logit",
                ("class", "probability", "names", "photos"),
                parts,
            ),
            Table("Nearest examples", ("class", "similarity", "id", "photo"), near),
            Table("DeFo's queries", ("adds", "nearest words", "class", "best example"), queries),
        ]


@dataclass(frozen=True)
class MapPoint:
    """A vector in two dimensions, on the sphere and after MATeR's map to its modality's tangent space."""

    kind: str  # "example", "text" or "query"
    label: str | None
    before: tuple[float, float]
    after: tuple[float, float]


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
    """For one (d,) or (D,) row. With its `picture`, also where that resembles its class's likest photo."""
    model, prediction = fitted.model.for_rows(row[None]), fitted.predict(row[None])[0]
    parts, vector = model.parts(row[None]), row[: fitted.towers.dim].copy()
    neighbours = _nearest(fitted.state, vector, len(fitted.state.examples))
    nearest = next((near for near in neighbours if near.example.label == prediction.label), None)
    thumbnail = fitted.state.thumbnail(nearest.example.id) if nearest else None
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
        neighbours[:_NEIGHBOURS],
        _queries(fitted, vector, places[prediction.label], factor),
        vector,
        resemblance(fitted.towers, picture, thumbnail) if picture else None,
        nearest,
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


def _patches(towers: Towers, rules: PatchRules, thumbnail: bytes) -> Array:
    """(rows, columns, width) unit vectors, in which each layer counts the same."""
    picture = open_image(thumbnail)
    width, height = (
        rules.multiple * max(1, round(_SIDE * side / max(picture.size) / rules.multiple))
        for side in picture.size
    )
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC))
    layers = np.split(towers.patches.run(pixels[None])[0][0], np.cumsum(rules.widths)[:-1], axis=-1)
    units = [layer / np.linalg.norm(layer, axis=-1, keepdims=True).clip(1e-12) for layer in layers]
    joined: Array = np.concatenate(units, axis=-1) / np.float32(len(units) ** 0.5)
    return joined


def resemblance(towers: Towers, picture: Image.Image, thumbnail: bytes | None) -> Array | None:
    """For each patch of `picture`, its greatest cosine to a patch of the example with this thumbnail.

    None without a thumbnail or a patch graph.
    """
    if thumbnail is None or not towers.has_patches or (rules := towers.manifest.patches) is None:
        return None
    # The photo is shrunk and compressed as the example was, so that sharpness is no difference.
    own, other = (_patches(towers, rules, small) for small in (preprocess.thumbnail(picture), thumbnail))
    best: Array = (own @ other.reshape(-1, other.shape[-1]).T).max(axis=-1)
    return best
