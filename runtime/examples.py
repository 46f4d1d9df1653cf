"""The photos that a model is taught: gathering them with their labels, and finding them again."""

import os
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

from fewclip.base.errors import FewclipError
from fewclip.base.limits import MAX_CLASSES, MAX_EXAMPLES
from fewclip.runtime.datasets.file_tree import has_photo_extension
from fewclip.runtime.datasets.folders import expand_folders, labelled_images
from fewclip.runtime.datasets.labels import clean_label
from fewclip.runtime.images.image import ImageLike, Images, each_image, source_name

Labels = str | Iterable[str]
#: Ids, the paths that were taught, or the folders in which those lay.
ExampleKeys = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class Example:
    """A photo that was taught. `source` is its path as it was given. What is not known is None."""

    id: str
    label: str
    source: str
    time: str | None = field(default=None, compare=False)  # when it was taught: ISO 8601, in UTC
    light: float | None = field(default=None, compare=False)  # of its frame, by `light_and_sharpness`
    sharpness: float | None = field(default=None, compare=False)
    region: str | None = None  # the one that it shows, of the frame at `source`

    @property
    def place(self) -> str:
        """The source, with the region if there is one."""
        return self.source if self.region is None else f"{self.source}#{self.region}"


def now() -> str:
    """The time, as examples and versions keep it."""
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def new_example(
    label: str, source: str, exposure: tuple[float, float] | None = None, region: str | None = None
) -> Example:
    """With a new id and the time. `exposure` is its frame's light and sharpness."""
    light, sharpness = exposure or (None, None)
    return Example(secrets.token_hex(8), label, source, now(), light, sharpness, region)


def check_limits(classes: int, examples: int) -> None:
    """Raise if either count is past its limit."""
    for count, limit, what in ((classes, MAX_CLASSES, "classes"), (examples, MAX_EXAMPLES, "examples")):
        if count > limit:
            raise FewclipError(f"{count:,} {what} are past the limit of {limit:,}", "use fewer")


def labels_for(labels: Labels | None, count: int) -> list[str]:
    """A clean label for each of `count` images."""
    if not count:
        raise FewclipError("no images were given", "give at least one")
    if not isinstance(labels, Iterable):
        raise FewclipError(
            "the label is missing" if labels is None else f"the labels are {labels!r}",
            "give one (--label), a label for each image, or a folder of class folders",
        )
    check_limits(0, count)
    given = [labels] * count if isinstance(labels, str) else list(labels)
    if len(given) != count:
        raise FewclipError(f"{count} images came with {len(given)} labels", "give one label for each image")
    return [clean_label(label) for label in given]


def gather_images(
    images: Images | None, labels: Labels | None, testing: bool = False
) -> tuple[Sequence[ImageLike], list[str]]:
    """Images with a label each, from both lists or from labelled sets. `testing` takes a set's test split."""
    found = [] if images is None else list(each_image(images))
    paths = [image for image in found if isinstance(image, str | os.PathLike)]
    photos = any(has_photo_extension(os.fspath(path)) and Path(path).is_file() for path in paths)
    if labels is None and len(paths) == len(found) and not photos:
        sets = [labelled_images(path, testing=testing) for path in paths]
        found = [image for own, _ in sets for image in own]
        labels = [label for _, own in sets for label in own]
    elif isinstance(labels, str):
        found = list(expand_folders(found))
    return found, labels_for(labels, len(found))


def check_ids(examples: Sequence[Example], ids: str | Iterable[str]) -> set[str]:
    """One id or several, as a set. Raises if one is unknown."""
    wanted = set(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else {ids}
    if missing := wanted - {example.id for example in examples}:
        raise FewclipError(
            f"there is no example with id {min(missing, key=str)!r}",
            "`fewclip info --examples` (`examples` in Python) lists the ids",
        )
    return wanted


def find_examples(examples: Sequence[Example], keys: ExampleKeys) -> set[str]:
    """The ids of the examples that have these ids, were taught from these paths, or lay in these folders."""
    many = isinstance(keys, Iterable) and not isinstance(keys, str)
    by_key: dict[object, list[str]] = {example.id: [example.id] for example in examples}
    wanted = list(keys) if many else [keys]  # type: ignore[arg-type]
    if not all(isinstance(key, str) and key in by_key for key in wanted):
        for example in examples:
            path = Path(os.path.abspath(example.source))  # noqa: PTH100 - the file may have gone
            for place in (path, path.parent, Path(os.path.abspath(example.place))):  # noqa: PTH100
                by_key.setdefault(place, []).append(example.id)
    found: set[str] = set()
    for key in wanted:
        named = isinstance(key, str | os.PathLike) and os.fspath(key) != ""
        ids = named and (by_key.get(key) or by_key.get(Path(os.path.abspath(source_name(key)))))  # noqa: PTH100
        if not ids:
            raise FewclipError(
                f"there is no example with the id or path {str(key)!r}",
                "`fewclip info --examples` (`examples` in Python) lists both",
            )
        found.update(ids)
    return found
