"""`fewclip fit`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from fewclip.cli import options, reports, terminal
from fewclip.cli.options import Device, Force, Threads, path_option


class FitCommand(TyperCommand):
    """Its help ends with the adapters. They need numpy, so they are read only when it is shown."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from fewclip.adapters.heads.registry import list_adapters

        with formatter.section("Adapters"):
            formatter.write_dl([(name, adapter.about) for name, adapter in list_adapters().items()])


def fit(
    source: options.Source,
    output: options.Output,
    photos: options.Photos = None,
    label: options.Label = None,
    labels: options.Labels = None,
    templates: options.Templates = None,
    adapter: Annotated[
        str | None, Option(metavar="NAME", help="One of those below.  [default: auto]")
    ] = None,
    option: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="An option of the adapter.")] = None,
    shots: Annotated[int | None, Option(metavar="K", help="Draw at most K photos a class.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Seeds --shots and training.  [default: 0]")] = None,
    unlabelled: Annotated[Path | None, path_option(name="DIR", meaning="Photos without labels.")] = None,
    reject: Annotated[
        float | None,
        Option(
            metavar="RATE", help='The false-reject rate: true members called "unknown", or good parts failed.'
        ),
    ] = None,
    crop: Annotated[
        list[str] | None, Option(metavar="X,Y,W,H", help="Read only this region, in fractions of the frame.")
    ] = None,
    levels: Annotated[
        list[str] | None,
        Option("--range", metavar="LOW,HIGH", help="Black and white in 16-bit images.  [default: auto]"),
    ] = None,
    depth: Annotated[str | None, Option(metavar="N|auto", help="Stop the tower after N blocks.")] = None,
    views: Annotated[
        bool | None, Option("--views/--no-views", help="Also learn each photo mirrored and cropped.")
    ] = None,
    inspect: Annotated[bool, Option("--inspect", help="Find defects, from photos of good parts.")] = False,
    region: Annotated[
        list[str] | None, Option(metavar="NAME=X,Y,W,H", help="With --inspect: look only here. Repeatable.")
    ] = None,
    size: Annotated[int | None, Option(metavar="PIXELS", help="With --inspect: the working size.")] = None,
    slim: Annotated[bool, Option("--slim", help="Keep only the tower that runs, and no thumbnails.")] = False,
    encoder: Annotated[
        Path | None,
        path_option(name="DIR", meaning="Move a bundle to another export or, with PHOTOS, model."),
    ] = None,
    force: Force = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Teach from class names and photos. A bundle keeps its settings and, without PHOTOS, its examples."""
    from fewclip.runtime.datasets.labels import read_templates
    from fewclip.runtime.opening import is_inspector
    from fewclip.runtime.tools.refitting import fit_bundle, turn_to_write

    span, one_crop = options.only(levels, "--range"), options.only(crop, "--crop")
    if inspect or is_inspector(source):
        from fewclip.cli import inspection

        naming = {"--label": label, "--labels": labels, "--templates": templates, "--unlabelled": unlabelled}
        method = {"--adapter": adapter, "--option": option, "--depth": depth, "--views": views}
        options.refuse(
            {**naming, **method, "--shots": shots, "--seed": seed}, "an inspector has no use for it"
        )
        options.refuse({"--crop": crop}, "an inspector takes --region NAME=X,Y,W,H instead")
        inspection.fit(
            source, photos, output, reject=reject, regions=region, size=size, levels=span,
            encoder=encoder, slim=slim, force=force, device=device, threads=threads,
        )  # fmt: skip
        return
    options.refuse({"--region": region, "--size": size}, "it needs --inspect")
    given = {
        "templates": templates and read_templates(templates),
        "adapter": adapter,
        "options": options.adapter_options(option or []),
        "reject": reject,
        "seed": seed,
        "crop": None if one_crop is None else one_crop.split(","),
        "range": span,
        "depth": None if depth is None else options.number_or_text(depth),
        "views": views,
    }
    changes = {key: value for key, value in given.items() if value is not None}
    with turn_to_write(source, output), terminal.progress_bars() as progress:
        classifier = fit_bundle(
            source,
            photos,
            output,
            changes=changes | ({"range": None} if span == "auto" else {}),
            labels=partial(options.class_names, label, labels),
            shots=shots,
            unlabelled=unlabelled,
            encoder=encoder,
            slim=slim,
            force=force,
            device=device,
            threads=threads,
            progress=progress,
        )
    if classifier.settings["depth"] is not None:
        terminal.note(f"the tower stops after block {classifier.depth}")
    if (in_use := classifier.settings["range"]) and photos and span in (None, "auto"):
        terminal.note(f"deep images are read with --range {in_use[0]:g},{in_use[1]:g}")
    reports.note_saved(output, classifier)
