"""Why an answer was given, from the same numbers that gave it, and which parts resemble an example."""

from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from fewclip.adapters.gaussian_process.task import spread_sample
from fewclip.adapters.heads.mater import tangent_bases
from fewclip.adapters.sphere import log_map
from fewclip.base.arrays import Array
from fewclip.runtime.answers import Result, Table, share
from fewclip.runtime.bundle.manifest import PatchRules
from fewclip.runtime.classifier.photos import picture_of, rows_of
from fewclip.runtime.classifier.prediction import Prediction, answer_for, predictions_of
from fewclip.runtime.classifier.state import State
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.examples import Example
from fewclip.runtime.images.image import ImageLike, open_image
from fewclip.runtime.views.regions import region_named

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


def _queries(state: State, vector: Array, winner: int, factor: float) -> tuple[Query, ...]:
    """The head's learned queries, if it has any, with the greatest contribution first."""
    queries, labels = [], state.labels
    for words, owner, added, direction in state.model.head.query_shares(vector, winner):
        best = _nearest(state, direction, _BEST_EXAMPLES)
        queries.append(Query(words, labels[owner] if owner >= 0 else None, factor * added, best))
    return tuple(sorted(queries, key=lambda query: -query.contribution))


def explain(state: State, image: ImageLike, region: str | None, mapped: bool) -> Explanation:
    """See `Classifier.explain`. `mapped` adds where the image resembles its class's likest photo."""
    state.require_classes()
    regions, rows = state.settings.regions, rows_of(state, image)
    box = answer_for(state, rows).box if region is None else regions[region_named(regions, region)]
    row = rows[list(regions.values()).index(box) if regions and box else 0]
    model, prediction = state.model.for_rows(row[None]), replace(predictions_of(state, row[None])[0], box=box)
    parts, vector = model.parts(row[None]), row[: state.towers.dim].copy()
    neighbours = _nearest(state, vector, len(state.examples))
    nearest = next((near for near in neighbours if near.example.label == prediction.label), None)
    thumbnail = state.thumbnail(nearest.example.id) if nearest else None
    factor = float(model.calibration.factors(np.add(*parts, dtype=np.float64))[0, 0])
    # A softmax ignores what all classes share, so each part is shown about its mean.
    names, photos = (
        dict(zip(state.labels, (factor * (p[0] - p.mean())).tolist(), strict=True)) for p in parts
    )
    return Explanation(
        prediction,
        state.settings.adapter,
        tuple(Contribution(label, p, names[label], photos[label]) for label, p in prediction.scores.items()),
        neighbours[:_NEIGHBOURS],
        _queries(state, vector, state.index(prediction.label), factor),
        vector,
        resemblance(state.towers, picture_of(state, image, box), thumbnail) if mapped else None,
        nearest,
    )


def _flatten(points: Array) -> list[tuple[float, float]]:
    """The first two principal components."""
    left, sizes, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return [(x, y) for x, y in np.pad(left * sizes, ((0, 0), (0, 1)))[:, :2].tolist()]


def tangent_map(state: State, query: Array | None) -> tuple[MapPoint, ...]:
    """The examples, the texts and a (d,) `query`, before and after MATeR's map."""
    task = state.model.task
    if not len(task.vectors) + len(task.unlabelled):
        return ()
    shown = spread_sample(np.arange(len(task.vectors)), _MAPPED_EXAMPLES)
    images = np.vstack([task.vectors[shown], *([] if query is None else [query])])
    text, labels = task.text[task.named], state.labels
    kinds: list[tuple[str, str | None]] = [("example", labels[t]) for t in task.targets[shown]]
    kinds += [("query", None)] * (query is not None)
    kinds += [("text", labels[c]) for c in np.flatnonzero(task.named)]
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
