"""What every kind of model hands back: an answer about one frame, and a report on many."""

from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from PIL import Image

from fewclip.runtime.images.depth import Levels
from fewclip.runtime.images.image import ImageLike

_NOT_FOR_JSON = ("thumbnail", "picture", "vector", "resemblance")


@dataclass(frozen=True, kw_only=True)
class Answer(ABC):
    """The answer about one frame, as a JSON line, a CSV row, a line of text and a picture."""

    #: The keys of `as_row`, in the order of the CSV's columns.
    COLUMNS: ClassVar[tuple[str, ...]]
    #: What `draw` gives. It ends the names of the files, and is their key in the JSON.
    PICTURE: ClassVar[str] = "picture"

    version: str = field(default="", compare=False)  # of the model that answered
    range: Levels | None = field(default=None, repr=False)  # at which a deep image was read, and is drawn

    @property
    @abstractmethod
    def outcome(self) -> str:
        """In a word or two: the label, "unknown" or the verdict."""

    @property
    @abstractmethod
    def needs_attention(self) -> bool:
        """Whether it is unknown or has failed, so that the frame is worth keeping."""

    @abstractmethod
    def as_json(self) -> dict[str, Any]:
        """The keys of `fewclip predict --json`, but for the path."""

    def as_row(self) -> dict[str, object]:
        """A cell for each of `COLUMNS`."""
        keys = self.as_json()
        return {column: keys.get(column) for column in self.COLUMNS}

    @abstractmethod
    def as_text(self) -> list[str]:
        """The cells of a line for people."""

    @abstractmethod
    def draw(self, image: ImageLike, longest: int = 1024) -> Image.Image:
        """The image that was asked about, with the answer on it, at most `longest` pixels long."""


class Table(NamedTuple):
    """Part of a result as text. One without rows is not shown."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    most: int | None = 10  # rows that are shown


@dataclass(frozen=True)
class Result(ABC):
    """A longer result, for programs and for people."""

    def as_json(self) -> dict[str, Any]:
        """Plain values, without pictures and vectors."""
        return asdict(self, dict_factory=lambda items: {k: v for k, v in items if k not in _NOT_FOR_JSON})

    @abstractmethod
    def as_text(self) -> list[str | Table]:
        """Lines and tables."""


@dataclass(frozen=True)
class Evaluation(Result):
    """How well a model does."""

    @abstractmethod
    def html(self) -> str:
        """One page that needs no other file, no script and no network."""


def share(value: float | None) -> str:
    """As a percentage, or a dash."""
    return "-" if value is None else f"{value:.1%}"


def counted(count: int, thing: str) -> str:
    """Such as "1 class" and "2 classes"."""
    return f"{count:,} {thing}" + ("" if count == 1 else "es" if thing.endswith(("s", "x")) else "s")


def jpeg(picture: Image.Image, quality: int = 85, **options: Any) -> bytes:
    picture.save(content := BytesIO(), "JPEG", quality=quality, **options)
    return content.getvalue()


def render_page(template: Path, **values: object) -> str:
    """Fill a template that extends page.html. Every value is escaped, and a missing one is an error."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = Environment(
        loader=FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["share"] = lambda value: share(value).replace("-", "–")
    templates.filters["base64"] = lambda content: b64encode(content).decode()
    return templates.get_template(template.name).render(**values)
