"""`fewclip add`, `remove`, `rename` and `relabel`: small changes to a bundle of either kind, in place."""

import contextlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from fewclip.cli import options, reports, terminal
from fewclip.cli.options import Bundle, Device, Threads

if TYPE_CHECKING:
    from fewclip.runtime import Classifier, Inspector

_LISTS = (".csv", ".tsv", ".txt", ".json", ".yaml", ".yml")
Ids = Annotated[list[str] | None, Option("--id", metavar="ID", help="An example. See `info --examples`.")]


@contextlib.contextmanager
def _editing(
    bundle: Path, device: str = "cpu", threads: int | None = None
) -> Iterator["Classifier | Inspector"]:
    from fewclip.cli import inspection
    from fewclip.runtime import Classifier, edit

    with edit(bundle, device=device, threads=threads) as taught:
        yield taught
    if isinstance(taught, Classifier):
        reports.note_saved(bundle, taught)
    else:
        inspection.note_saved(bundle, taught)


def _is_labelled_set(path: Path) -> bool:
    """False for a photo, and for a folder of photos."""
    if path.is_dir():
        return any(entry.is_dir() or entry.suffix.lower() in _LISTS for entry in path.iterdir())
    return path.suffix.lower() in _LISTS


def add(
    bundle: Bundle,
    paths: options.Paths,
    label: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Their class, which may be new. Leave it out for a labelled set, as in `fit`.",
        ),
    ] = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Learn more photos at once, and print their ids. An inspector takes them as good, or as a defect."""
    from fewclip.runtime import Classifier
    from fewclip.runtime.datasets.folders import labelled_images

    name = options.only(label, "--label")
    with _editing(bundle, device, threads) as taught, terminal.progress_bars() as progress:
        if name is not None:
            ids = taught.add(paths, name, progress=progress)
        elif not isinstance(taught, Classifier):
            ids = taught.add(paths, progress=progress)
        else:
            if photos := [path for path in paths if not _is_labelled_set(path)]:
                raise BadParameter(
                    f"it is needed for {terminal.plain(photos[0])}, which has no class folders",
                    param_hint="--label",
                )
            images, labels = zip(*map(labelled_images, paths), strict=True)
            ids = taught.add([*chain(*images)], [*chain(*labels)], progress=progress)
    for key in ids:
        terminal.show(key)


def remove(
    bundle: Bundle,
    label: Annotated[list[str] | None, Option(metavar="NAME", help="A class, with its examples.")] = None,
    ids: Ids = None,
) -> None:
    """Forget a class, or single examples."""
    if bool(label) == bool(ids):
        raise BadParameter("give either --label or --id")
    with _editing(bundle) as taught:
        if ids:
            taught.remove(ids)
        for name in label or []:
            taught.remove(label=name)


def rename(
    bundle: Bundle, old: Annotated[str, Argument(metavar="OLD")], new: Annotated[str, Argument(metavar="NEW")]
) -> None:
    """Change a class's label. No answer changes."""
    with _editing(bundle) as taught:
        taught.rename(old, new)


def relabel(
    bundle: Bundle,
    to: Annotated[str, Option(metavar="NAME", help="The class to move them to.")],
    examples: Annotated[
        list[str] | None,
        Argument(metavar="ID_OR_PATH", help="Ids, or the paths that were taught.", show_default=False),
    ] = None,
    ids: Ids = None,
    label: Annotated[
        list[str] | None, Option(metavar="NAME", help="A whole class, to join with the other.")
    ] = None,
) -> None:
    """Move examples to another class, or join two classes. It needs no photos."""
    from fewclip.runtime import Classifier

    keys = [*(examples or []), *(ids or [])]
    if bool(label) == bool(keys):
        raise BadParameter("give either examples or --label")
    with _editing(bundle) as taught:
        if keys:
            taught.relabel(keys, to)
        for name in label or []:
            if isinstance(taught, Classifier):
                taught.relabel(label=name, to=to)
            else:
                taught.relabel(
                    [example.id for example in taught.examples if example.label == name] or [name], to
                )
