"""`fewclip add`, `remove`, `rename` and `relabel`: small changes to a bundle, in place."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from fewclip.cli import options, terminal
from fewclip.cli.options import Bundle, Device, Threads

if TYPE_CHECKING:
    from fewclip.runtime import Model

Ids = Annotated[list[str] | None, Option("--id", metavar="ID", help="An example. See `info --examples`.")]


@contextlib.contextmanager
def _editing(bundle: Path, device: str = "cpu", threads: int | None = None) -> Iterator["Model"]:
    from fewclip.runtime import edit

    with edit(bundle, device=device, threads=threads) as model:
        yield model
    terminal.note_saved(bundle, model)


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
    region: Annotated[
        list[str] | None, Option(metavar="NAME", help="The region that the label is about.")
    ] = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Learn more photos at once, and print their ids. An inspector takes them as good, or as a defect."""
    name = options.only(label, "--label")
    with _editing(bundle, device, threads) as model, terminal.progress_bars() as progress:
        ids = model.add(paths, name, region=options.only(region, "--region"), progress=progress)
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
    with _editing(bundle) as model:
        if ids:
            model.remove(ids)
        for name in label or []:
            model.remove(label=name)


def rename(
    bundle: Bundle, old: Annotated[str, Argument(metavar="OLD")], new: Annotated[str, Argument(metavar="NEW")]
) -> None:
    """Change a class's label. No answer changes."""
    with _editing(bundle) as model:
        model.rename(old, new)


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
    keys = [*(examples or []), *(ids or [])]
    if bool(label) == bool(keys):
        raise BadParameter("give either examples or --label")
    with _editing(bundle) as model:
        if keys:
            model.relabel(keys, to)
        for name in label or []:
            model.relabel(label=name, to=to)
