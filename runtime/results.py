"""What a classifier hands back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError


@dataclass(frozen=True)
class Prediction:
    """The answer for one image."""

    label: str  # the best class, even when `unknown`
    confidence: float
    scores: dict[str, float]  # each label's probability, best first
    unknown: bool
    novelty: float

    def as_json(self) -> dict[str, Any]:
        """The keys of `fewclip predict --json`, but for the path."""
        return {key: getattr(self, key) for key in ("label", "confidence", "unknown", "novelty")}


@dataclass(frozen=True)
class SortedPhoto:
    """Where `sort_photos` put a photo."""

    path: Path
    to: Path | None  # None if it could not be read
    prediction: Prediction | None  # None too if an earlier run had sorted it
    error: FewclipError | None

    def as_json(self) -> dict[str, Any]:
        """A line of `fewclip sort --json`."""
        outcome = {"error": str(self.error)} if self.error else {"to": str(self.to)}
        return {"path": str(self.path), **outcome, **(self.prediction.as_json() if self.prediction else {})}


@dataclass(frozen=True)
class Example:
    """A photo that was taught. `source` is its path as it was given."""

    id: str
    label: str
    source: str


@dataclass(frozen=True)
class ClassFigures:
    """How one class fares in a report."""

    count: int
    recall: float | None  # None where no image has this label
    precision: float | None  # None where no image was given it


@dataclass(frozen=True)
class Mistake:
    """An image whose answer is not its label."""

    source: str
    id: str | None  # an example's, in leave-one-out
    label: str
    predicted: str
    confidence: float
    thumbnail: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Bin:
    """The answers in one tenth of the range of confidence."""

    count: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class Report:
    """How well a classifier does, on test images or by leaving each example out."""

    accuracy: float | None
    reason: str | None  # why there is no accuracy, or what it leaves out
    leave_one_out: bool
    count: int = 0
    classes: dict[str, ClassFigures] = field(default_factory=dict)
    confusions: dict[str, dict[str, int]] = field(default_factory=dict)  # true label, then answer; no zeros
    mistakes: tuple[Mistake, ...] = ()  # the most confident first
    mislabelled: tuple[Mistake, ...] = ()  # the mistakes that look like the label's fault
    needs_photos: tuple[str, ...] = ()
    reliability: tuple[Bin, ...] = ()
    calibration_error: float | None = None
    unknown_rate: float | None = None
    #: In leave-one-out, each class's photos, with a burst of near-duplicates counted as one.
    distinct: dict[str, int] = field(default_factory=dict)

    @property
    def main_confusions(self) -> list[tuple[str, str, int]]:
        """Each (true label, wrong answer, times), the most frequent first."""
        pairs = [(a, b, n) for a, row in self.confusions.items() for b, n in row.items() if a != b]
        return sorted(pairs, key=lambda pair: -pair[2])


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
class Explanation:
    """What made an answer."""

    prediction: Prediction
    adapter: str
    contributions: tuple[Contribution, ...]  # best first
    neighbours: tuple[Neighbour, ...]  # nearest first
    queries: tuple[Query, ...]  # the greatest contribution first; empty but for DeFo
    vector: Array = field(repr=False, compare=False)
    #: (rows, columns) over the image: each part's cosine to the likest part of the nearest example.
    resemblance: Array | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class MapPoint:
    """A vector in two dimensions, on the sphere and after MATeR's map to its modality's tangent space."""

    kind: str  # "example", "text" or "query"
    label: str | None
    before: tuple[float, float]
    after: tuple[float, float]
