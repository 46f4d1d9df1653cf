"""`sort_photos`: copy, link or move a folder's photos into a folder for each class or verdict."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from fewclip.base.errors import Cancelled, FewclipError
from fewclip.runtime.answers import Answer
from fewclip.runtime.bundle.folder_store import writing
from fewclip.runtime.bundle.manifest import MANIFEST
from fewclip.runtime.datasets.file_tree import is_folder
from fewclip.runtime.datasets.folders import find_images, given_path
from fewclip.runtime.encoder.encoder import PathLike
from fewclip.runtime.model import Model
from fewclip.runtime.progress import Progress, ticker
from fewclip.runtime.settings import checked
from fewclip.runtime.tools.shelf import Shelf, complete, folder_names, place

UNKNOWN, UNSURE = "unknown", "unsure"
_WAYS = ("copy", "link", "move")
_Confidence = Annotated[float, Meta(ge=0, le=1), "give a confidence from 0 to 1, such as 0.7"]


@dataclass(frozen=True)
class SortedPhoto:
    """Where `sort_photos` put a photo."""

    path: Path
    to: Path | None  # None if it could not be read
    prediction: Answer | None  # None too if an earlier run had sorted it
    error: FewclipError | None

    def as_json(self) -> dict[str, Any]:
        """A line of `fewclip sort --json`."""
        outcome = {"error": str(self.error)} if self.error else {"to": str(self.to)}
        return {"path": str(self.path), **outcome, **(self.prediction.as_json() if self.prediction else {})}


def sort_photos(
    model: Model,
    folder: PathLike,
    output: PathLike,
    *,
    how: str = "copy",
    unsure: float = 0.7,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> list[SortedPhoto]:
    """Put each photo in `output/<label or verdict>/`, in `unknown/`, or in `unsure/` below that confidence.

    `how` is "copy", "link" or "move". Nothing is overwritten, and a photo that `output` holds already stays
    where it is, so a run that was stopped can be repeated. One that cannot be read is left, with its error.
    """
    try:
        return list(sort_each(model, folder, output, how, unsure, dry_run, progress))
    except Cancelled as error:
        raise Cancelled(error.problem, "run it again to sort the rest") from None


def sort_each(
    model: Model,
    folder: PathLike,
    output: PathLike,
    how: str,
    unsure: float,
    dry_run: bool,
    progress: Progress | None,
) -> Iterator[SortedPhoto]:
    """Lazily: the photos that were sorted before, and then each of the others once it is in place."""
    if how not in _WAYS:
        raise FewclipError(f"how is {how!r}", "choose copy, link or move")
    checked("unsure", unsure, _Confidence)
    root = given_path(output)
    photos = _photos(given_path(folder), root)
    shelf, tick = Shelf(root, photos), ticker(progress, "sorting", len(photos))
    if not dry_run:
        with writing(root):
            shelf.sweep()

    fresh = []
    for photo in photos:
        if (earlier := shelf.holding(photo)) is None:
            fresh.append(photo)
            continue
        if not dry_run:
            with _placing(photo, how):
                complete(photo, earlier, how)
        yield SortedPhoto(photo, earlier, None, None)
        tick(1)

    names = folder_names(model.labels, (UNKNOWN, UNSURE))
    for photo, answer in zip(fresh, model.predict_iter(fresh), strict=True):
        if isinstance(answer, FewclipError):
            yield SortedPhoto(photo, None, None, answer)
        else:
            name = _folder_for(answer, names, unsure)
            with _placing(photo, how):
                # It is there already when unsure/ is sorted again.
                in_place = photo.parent.resolve() == (root / name).resolve()
                target = photo if in_place else shelf.free_name(photo, name)
                if not (dry_run or in_place):
                    place(photo, target, how)
            yield SortedPhoto(photo, target, answer, None)
        tick(1)


def _folder_for(answer: Answer, names: dict[str, str], unsure: float) -> str:
    """`names` has the labels' folders. Any other outcome, such as a verdict, gets its own."""
    keys, outcome = answer.as_json(), answer.outcome
    if keys.get("unknown"):
        return UNKNOWN
    if keys.get("confidence", 1) < unsure:
        return UNSURE
    return names.get(outcome) or folder_names([outcome], (UNKNOWN, UNSURE))[outcome]


def _photos(folder: Path, root: Path) -> list[Path]:
    """Without those in an output folder that lies inside. An empty folder is what a finished move leaves."""
    source, output = folder.resolve(), root.resolve()
    if not folder.exists():
        raise FewclipError(f"{folder} does not exist", "check the path")
    if root.exists() and not is_folder(root):
        raise FewclipError(f"{root} is not a folder", "give another output")
    if (root / MANIFEST).exists() and any(root.glob("model-*")):
        raise FewclipError(f"{root} is a bundle or an encoder", "give another output, such as sorted")
    if source == output:
        raise FewclipError(f"{folder} is the output too", f"give another, such as {folder / 'sorted'}")
    try:
        photos = list(find_images(folder))
    except FewclipError:
        if is_folder(root) and any(root.iterdir()):
            return []
        raise
    inside = source.is_relative_to(output)
    return [photo for photo in photos if inside or not photo.parent.resolve().is_relative_to(output)]


@contextmanager
def _placing(photo: Path, how: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f": {error.filename2 or error.filename}" if error.filename else ""
        raise FewclipError(
            f"cannot {how} {photo} ({error.strerror or error}{where})",
            "check the free space and the permissions, and run it again; no photo was lost",
        ) from error
