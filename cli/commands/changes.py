"""The commands that change a bundle without fitting it anew, and that list and restore its versions."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter

from fewclip.cli import options, terminal
from fewclip.cli.options import Bundle, Device, Texts, Threads, option, path_argument

if TYPE_CHECKING:
    from fewclip.runtime import Model

Ids = Annotated[Texts, option("ID", "An example. See `info --examples`.", "--id")]


@contextlib.contextmanager
def _editing(bundle: Path, device: str = "cpu", threads: int | None = None) -> Iterator["Model"]:
    from fewclip.runtime import edit

    with edit(bundle, device=device, threads=threads) as model:
        yield model
    terminal.note_saved(bundle, model)


def add(
    bundle: Bundle,
    paths: options.Paths,
    label: Annotated[Texts, option("NAME", "Their class, which may be new. A labelled set has none.")] = None,
    region: Annotated[Texts, option("NAME", "The region that the label is about.")] = None,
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
    label: Annotated[Texts, option("NAME", "A class, with its examples.")] = None,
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
    to: Annotated[str, option("NAME", "The class to move them to.")],
    examples: Annotated[Texts, Argument(metavar="ID_OR_PATH", help="Ids, or paths that were taught.")] = None,
    ids: Ids = None,
    label: Annotated[Texts, option("NAME", "A whole class, to join with the other.")] = None,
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


def merge(
    bundles: Annotated[list[Path], path_argument("BUNDLE", "Two or more. The first gives the settings.")],
    output: options.Output,
    force: options.Force = False,
) -> None:
    """Join the classes and examples of several bundles. Merging again adds nothing."""
    from fewclip.runtime.tools.fit import merge_bundles

    if len(bundles) < 2:
        raise BadParameter("give two bundles or more")
    model, added = merge_bundles(bundles, output, force)
    terminal.note(f"{added} example{'s' * (added != 1)} new to {bundles[0]}")
    terminal.note_saved(output, model)


def update(
    bundle: Bundle,
    state: Annotated[Path, path_argument("STATE", "A newer bundle, or just its state-*.safetensors file.")],
) -> None:
    """Bring a device's bundle up to a newer one, and keep the changes that it made itself."""
    with _editing(bundle) as model:
        kept = len(model.update(state))
    terminal.note(f"kept {kept} example{'s' * (kept != 1)} that only {bundle} had")


def history(bundle: Bundle, as_json: options.Json = False) -> None:
    """List the versions that a bundle has kept, with their time and what changed. The last is in use."""
    from fewclip import runtime

    versions = runtime.history(bundle)
    if as_json:
        for version in versions:
            terminal.show_json({key: value for key, value in vars(version).items() if key != "state"})
    else:
        rows = ((v.version, v.time or "-", v.examples, "; ".join(v.changes[-5:])) for v in versions)
        terminal.show_table(("version", "time", "examples", "changes"), rows)


def rollback(
    bundle: Bundle,
    version: Annotated[
        str | None, Argument(metavar="[VERSION]", help="From `fewclip history`.  [default: the one before]")
    ] = None,
) -> None:
    """Restore an earlier version. Another rollback undoes that."""
    from fewclip import runtime

    terminal.note_saved(bundle, runtime.rollback(bundle, version))
