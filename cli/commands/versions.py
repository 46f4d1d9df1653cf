"""`fewclip merge`, `update`, `history` and `rollback`: move between the versions of a bundle."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter

from fewclip.cli import options, terminal
from fewclip.cli.options import Bundle, Force, path_argument


def merge(
    bundles: Annotated[list[Path], path_argument("BUNDLE", "Two or more. The first gives the settings.")],
    output: options.Output,
    force: Force = False,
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
    from fewclip.runtime import edit

    with edit(bundle, device="cpu") as model:
        kept = len(model.update(state))
    terminal.note(f"kept {kept} example{'s' * (kept != 1)} that only {bundle} had")
    terminal.note_saved(bundle, model)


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
