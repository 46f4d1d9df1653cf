"""`fewclip add`, `remove` and `rename`: small changes to a bundle, in place."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from fewclip.cli import options, terminal
from fewclip.cli.options import Bundle, Device, Threads

if TYPE_CHECKING:
    pass
from fewclip.cli import reports


def add(
    bundle: Bundle,
    paths: options.Paths,
    label: Annotated[str, Option(metavar="NAME", help="Their class, which may be new.")],
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Learn more photos at once, and print their ids."""
    from fewclip.runtime import Classifier

    with (
        Classifier.edit(bundle, device=device, threads=threads) as classifier,
        terminal.progress_bars() as progress,
    ):
        ids = classifier.add(paths, label, progress=progress)
    for key in ids:
        terminal.show(key)
    reports.note_saved(bundle, classifier)


def remove(
    bundle: Bundle,
    label: Annotated[list[str] | None, Option(metavar="NAME", help="A class, with its examples.")] = None,
    ids: Annotated[
        list[str] | None, Option("--id", metavar="ID", help="An example. See `info --examples`.")
    ] = None,
) -> None:
    """Forget a class, or single examples."""
    from fewclip.runtime import Classifier

    if bool(label) == bool(ids):
        raise BadParameter("give either --label or --id")
    with Classifier.edit(bundle, device="cpu") as classifier:
        if ids:
            classifier.remove(ids)
        for name in label or []:
            classifier.remove(label=name)
    reports.note_saved(bundle, classifier)


def rename(
    bundle: Bundle, old: Annotated[str, Argument(metavar="OLD")], new: Annotated[str, Argument(metavar="NEW")]
) -> None:
    """Change a class's label. No answer changes."""
    from fewclip.runtime import Classifier

    with Classifier.edit(bundle, device="cpu") as classifier:
        classifier.rename(old, new)
    reports.note_saved(bundle, classifier)
