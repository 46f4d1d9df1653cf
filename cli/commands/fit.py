"""`fewclip fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Force, Threads, path_option

if TYPE_CHECKING:
    pass
from fewclip.cli import reports


def fit(
    source: options.Source,
    output: Annotated[Path, path_option("--output", "-o", name="BUNDLE", meaning="The bundle to write.")],
    photos: options.Photos = None,
    label: options.Label = None,
    labels: options.Labels = None,
    templates: options.Templates = None,
    adapter: Annotated[
        str | None, Option(metavar="NAME", help="auto (the default), zero-shot, mater, mater-text or defo.")
    ] = None,
    option: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="An option of the adapter.")] = None,
    shots: Annotated[int | None, Option(metavar="K", help="Draw at most K photos a class.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Seeds --shots and DeFo.  [default: 0]")] = None,
    unlabelled: Annotated[Path | None, path_option(name="DIR", meaning="Photos without labels.")] = None,
    reject: Annotated[
        float | None,
        Option(metavar="RATE", help='Say "unknown", to this share of true members too. 0 is off.'),
    ] = None,
    crop: Annotated[
        str | None, Option(metavar="X,Y,W,H", help="Read only this region, in fractions of the frame.")
    ] = None,
    slim: Annotated[bool, Option("--slim", help="Leave out the text tower and the thumbnails.")] = False,
    encoder: Annotated[
        Path | None, path_option(name="DIR", meaning="Move a bundle to another export of its model.")
    ] = None,
    force: Force = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Teach from class names and photos. A bundle keeps its settings and, without PHOTOS, its examples."""
    from fewclip.runtime.inputs.labels import read_templates
    from fewclip.runtime.jobs.refitting import fit_bundle, turn_to_write

    given = {
        "templates": templates and read_templates(templates),
        "adapter": adapter,
        "options": options.adapter_options(option or []),
        "reject": reject,
        "seed": seed,
        "crop": None if crop is None else crop.split(","),
    }
    with turn_to_write(source, output), terminal.progress_bars() as progress:
        classifier = fit_bundle(
            source,
            photos,
            output,
            changes={key: value for key, value in given.items() if value is not None},
            labels=options.class_names(label, labels),
            shots=shots,
            unlabelled=unlabelled,
            encoder=encoder,
            slim=slim,
            force=force,
            device=device,
            threads=threads,
            progress=progress,
        )
    reports.note_saved(output, classifier)
