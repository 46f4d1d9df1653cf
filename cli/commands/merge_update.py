"""`fewclip merge` and `update`: bring together what several devices have learned."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter

from fewclip.cli import options, reports, terminal
from fewclip.cli.options import Bundle, Force, path_argument


def merge(
    bundles: Annotated[list[Path], path_argument("BUNDLE", "Two or more. The first gives the settings.")],
    output: options.Output,
    force: Force = False,
) -> None:
    """Join the classes and examples of several bundles. Merging again adds nothing."""
    from fewclip.runtime import Classifier
    from fewclip.runtime.tools.refitting import turn_to_write

    if len(bundles) < 2:
        raise BadParameter("give two bundles or more")
    # An output that is one of them loses nothing, and is locked from the first read to the save.
    merged_in = output.resolve() in {bundle.resolve() for bundle in bundles}
    with turn_to_write(output if merged_in else bundles[0], output):
        classifier = Classifier.load(bundles[0], device="cpu")
        added = sum(len(classifier.merge(other)) for other in bundles[1:])
        classifier.save(output, force=force or merged_in)
    terminal.note(f"{added} example{'s' * (added != 1)} new to {bundles[0]}")
    reports.note_saved(output, classifier)


def update(
    bundle: Bundle,
    state: Annotated[Path, path_argument("STATE", "A newer bundle, or just its state-*.safetensors file.")],
) -> None:
    """Bring a device's bundle up to a newer one, and keep the examples that it learned itself."""
    from fewclip.runtime import Classifier

    with Classifier.edit(bundle, device="cpu") as classifier:
        kept = len(classifier.update(state))
    terminal.note(f"kept {kept} example{'s' * (kept != 1)} that only {bundle} had")
    reports.note_saved(bundle, classifier)
