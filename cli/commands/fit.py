"""`fewclip fit`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option
from typer.core import TyperCommand

from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Force, Threads, path_option

if TYPE_CHECKING:
    from fewclip.runtime import Model


class FitCommand(TyperCommand):
    """Its help ends with the adapters. They need numpy, so they are read only when it is shown."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from fewclip.adapters.heads.registry import list_adapters

        with formatter.section("Adapters"):
            formatter.write_dl([(name, adapter.about) for name, adapter in list_adapters().items()])


#: By flag: the keyword of `Model.refit` that it sets, and its value, which is None if it was not given.
_Given = dict[str, tuple[str, Any]]
_KIND_FLAGS = {"inspector": "--inspect", "detector": "--detect"}


def _kind(source: Path, asked: dict[str, bool]) -> "type[Model]":
    """The one that a flag asks for, or the bundle's own, or the first in the table."""
    from fewclip.runtime.kinds import KINDS, is_bundle, kind_of

    if len(names := [name for name, flag in asked.items() if flag]) > 1:
        raise BadParameter(f"give only one of {' and '.join(_KIND_FLAGS[name] for name in names)}")
    return KINDS[names[0]] if names else kind_of(source) if is_bundle(source) else next(iter(KINDS.values()))


def _keywords(kind: "type[Model]", given: _Given) -> dict[str, Any]:
    """Refuses a flag that this kind has no use for."""
    from fewclip.runtime.kinds import KINDS

    given = {flag: pair for flag, pair in given.items() if pair[1] is not None}
    for flag, (keyword, _) in given.items():
        if keyword not in kind.keywords():
            takers = [flag for name, flag in _KIND_FLAGS.items() if keyword in KINDS[name].keywords()]
            remedy = f"; it needs {' or '.join(takers)}" * (bool(takers) and kind.KIND not in _KIND_FLAGS)
            raise BadParameter(f"this {kind.KIND} has no use for it{remedy}", param_hint=flag)
    return dict(given.values())


def _score(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise BadParameter(
            f"{text!r} is not a score such as 1.5, or auto", param_hint="--threshold"
        ) from None


def _expected(texts: list[str]) -> dict[str, object]:
    counts: dict[str, object] = {}
    for name, found, count in (map(str.strip, text.rpartition("=")) for text in texts):
        if not found or name in counts:
            raise BadParameter("give each class once, as in nut=4 or nut=any", param_hint="--expect")
        counts[name] = None if count == "any" else options.number_or_text(count)
    return counts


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
    good: options.Good = None,
    threshold: Annotated[
        str | None,
        Option(metavar="SCORE|auto", help="With --inspect: fail above this, whatever --reject says."),
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="X,Y,W,H", help="With --inspect: pass over this area. Repeatable.")
    ] = None,
    align: Annotated[
        bool | None,
        Option("--align/--no-align", help="With --inspect: find a part that moves.  [default: align]"),
    ] = None,
    detect: Annotated[bool, Option("--detect", help="Find and count objects, from boxes.")] = False,
    expect: Annotated[
        list[str] | None, Option(metavar="NAME=N|any", help="With --detect: fail other counts. Repeatable.")
    ] = None,
    region: Annotated[
        list[str] | None, Option(metavar="NAME=X,Y,W,H", help="Answer for this region. Repeatable.")
    ] = None,
    regions: Annotated[
        Path | None,
        path_option(name="FILE", meaning="Regions: a table of name,x,y,w,h, or a labelled frame."),
    ] = None,
    centre_crop: Annotated[
        bool | None,
        Option(
            "--centre-crop/--no-centre-crop", help="See only the centre, if the checkpoint's own code does."
        ),
    ] = None,
    size: Annotated[
        int | None, Option(metavar="PIXELS", help="The working size of --inspect or --detect.")
    ] = None,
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
    from fewclip.runtime.tools.fit import fit_bundle
    from fewclip.runtime.views.region_file import read_regions

    if region and regions:
        raise BadParameter("give either --region or --regions")
    span, one_crop = options.only(levels, "--range"), options.only(crop, "--crop")
    names = partial(options.class_names, label, labels)
    given: _Given = {
        "--label": ("labels", label and names),
        "--labels": ("labels", labels and names),
        "--templates": ("templates", templates and read_templates(templates)),
        "--adapter": ("adapter", adapter),
        "--option": ("options", option and options.adapter_options(option)),
        "--shots": ("shots", shots),
        "--seed": ("seed", seed),
        "--unlabelled": ("unlabelled", unlabelled),
        "--reject": ("reject", reject),
        "--crop": ("crop", None if one_crop is None else one_crop.split(",")),
        "--range": ("range", span),
        "--depth": ("depth", None if depth is None else options.number_or_text(depth)),
        "--views": ("views", views),
        "--region": ("regions", region and options.named_boxes(region)),
        "--regions": ("regions", regions and read_regions(regions)),
        "--centre-crop": ("centre_crop", centre_crop),
        "--size": ("size", size),
        "--good": ("good", good),
        "--threshold": ("threshold", threshold and _score(threshold)),
        "--ignore": ("ignore", ignore and [box.split(",") for box in ignore]),
        "--no-align" if align is False else "--align": ("align", align),
        "--expect": ("expect", expect and _expected(expect)),
    }
    kind = _kind(source, {"inspector": inspect, "detector": detect})
    keywords = _keywords(kind, given) | ({"range": None} if span == "auto" else {})
    keywords |= {"threshold": None} if threshold == "auto" else {}
    with terminal.progress_bars() as progress:
        model = fit_bundle(
            kind,
            source,
            photos,
            output,
            keywords,
            encoder=encoder,
            slim=slim,
            force=force,
            device=device,
            threads=threads,
            progress=progress,
        )
    if (in_use := model.settings["range"]) and photos and span in (None, "auto"):
        terminal.note(f"deep images are read with --range {in_use[0]:g},{in_use[1]:g}")
    terminal.note_saved(output, model)
