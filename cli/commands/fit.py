"""`fewclip fit`."""

import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter
from typer.core import TyperCommand

from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Force, Texts, Threads, option, path_option, switch

if TYPE_CHECKING:
    from fewclip.runtime import Model

_KIND_FLAGS = {"inspector": "--inspect", "detector": "--detect"}


class FitCommand(TyperCommand):
    """Its help ends with the adapters. They need numpy, so they are read only when it is shown."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from fewclip.adapters.heads.registry import list_adapters

        with formatter.section("Adapters"):
            formatter.write_dl([(name, adapter.about) for name, adapter in list_adapters().items()])


def _kind(source: Path, asked: dict[str, bool]) -> "type[Model]":
    """The one that a flag asks for, or the bundle's own, or the first in the table."""
    from fewclip.runtime.kinds import KINDS, is_bundle, kind_of

    if len(names := [name for name, flag in asked.items() if flag]) > 1:
        raise BadParameter(f"give only one of {' and '.join(_KIND_FLAGS[name] for name in names)}")
    return KINDS[names[0]] if names else kind_of(source) if is_bundle(source) else next(iter(KINDS.values()))


def _keywords(kind: "type[Model]", given: dict[str, tuple[str, Any]]) -> dict[str, Any]:
    """`given` has each flag's keyword of `Model.refit`, and its value or None. A useless flag is refused."""
    from fewclip.runtime.kinds import KINDS

    given = {flag: pair for flag, pair in given.items() if pair[1] is not None}
    for flag, (keyword, _) in given.items():
        if keyword not in kind.keywords():
            takers = [flag for name, flag in _KIND_FLAGS.items() if keyword in KINDS[name].keywords()]
            remedy = f"; it needs {' or '.join(takers)}" * (bool(takers) and kind.KIND not in _KIND_FLAGS)
            raise BadParameter(f"this {kind.KIND} has no use for it{remedy}", param_hint=flag)
    return dict(given.values())


def _number_or_text(text: str) -> object:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text


def _count(text: str) -> object:
    return None if text == "any" else _number_or_text(text)


def _box(text: str) -> list[str]:
    return text.split(",")


def _score(text: str) -> object:
    if isinstance(score := _number_or_text(text), str) and score != "auto":
        raise BadParameter(f"{text!r} is not a score such as 1.5, or auto", param_hint="--threshold")
    return score


def _by_name(texts: Texts, read: Callable[[str], object], form: str) -> dict[str, object] | None:
    """The values of a flag that is repeated, as in its `form`: --expect NAME=N."""
    values: dict[str, object] = {}
    for text in texts or ():
        name, found, value = map(str.strip, text.rpartition("="))
        if not found or name in values:
            raise BadParameter(f"got {text!r}; give each name once, as {form}")
        values[name] = read(value)
    return values or None


def fit(
    source: options.Source,
    output: options.Output,
    photos: options.Photos = None,
    label: options.Label = None,
    labels: options.Labels = None,
    templates: options.Templates = None,
    adapter: Annotated[str | None, option("NAME", "One of those below.  [default: auto]")] = None,
    tuning: Annotated[Texts, option("KEY=VALUE", "An option of the adapter.", "--option")] = None,
    shots: Annotated[int | None, option("K", "Draw at most K photos a class.")] = None,
    seed: Annotated[int | None, option("N", "Seeds --shots and training.  [default: 0]")] = None,
    unlabelled: Annotated[Path | None, path_option("DIR", "Photos without labels.")] = None,
    reject: Annotated[
        float | None, option("RATE", 'The share of true members called "unknown", or of good parts failed.')
    ] = None,
    crop: Annotated[Texts, option("X,Y,W,H", "Read only this region, in fractions of the frame.")] = None,
    levels: Annotated[
        Texts, option("LOW,HIGH", "Black and white in 16-bit images.  [default: auto]", "--range")
    ] = None,
    depth: Annotated[str | None, option("N|auto", "Stop the tower after N blocks.")] = None,
    views: Annotated[bool | None, switch("--views/--no-views", "Also learn mirrors and crops.")] = None,
    inspect: Annotated[bool, switch("--inspect", "Find defects, from photos of good parts.")] = False,
    good: options.Good = None,
    threshold: Annotated[
        str | None, option("SCORE|auto", "With --inspect: fail above this, whatever --reject says.")
    ] = None,
    ignore: Annotated[Texts, option("X,Y,W,H", "With --inspect: pass over this area. Repeatable.")] = None,
    align: Annotated[
        bool | None, switch("--align/--no-align", "With --inspect: find a part that moves.  [default: align]")
    ] = None,
    detect: Annotated[bool, switch("--detect", "Find and count objects, from boxes.")] = False,
    expect: Annotated[Texts, option("NAME=N|any", "With --detect: fail other counts. Repeatable.")] = None,
    region: Annotated[Texts, option("NAME=X,Y,W,H", "Answer for this region. Repeatable.")] = None,
    regions: Annotated[Path | None, path_option("FILE", "Rows of name,x,y,w,h, or a labelled frame.")] = None,
    centre_crop: Annotated[
        bool | None, switch("--centre-crop/--no-centre-crop", "See only the centre, if the checkpoint does.")
    ] = None,
    size: Annotated[int | None, option("PIXELS", "The working size of --inspect or --detect.")] = None,
    slim: Annotated[bool, switch("--slim", "Keep only the tower that runs, and no thumbnails.")] = False,
    encoder: Annotated[
        Path | None, path_option("DIR", "Move a bundle to another export or, with PHOTOS, model.")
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
    given: dict[str, tuple[str, Any]] = {
        "--label": ("labels", label and names),
        "--labels": ("labels", labels and names),
        "--templates": ("templates", templates and read_templates(templates)),
        "--adapter": ("adapter", adapter),
        "--option": ("options", _by_name(tuning, _number_or_text, "--option KEY=VALUE, such as alpha=2")),
        "--shots": ("shots", shots),
        "--seed": ("seed", seed),
        "--unlabelled": ("unlabelled", unlabelled),
        "--reject": ("reject", reject),
        "--crop": ("crop", None if one_crop is None else _box(one_crop)),
        "--range": ("range", span),
        "--depth": ("depth", depth and _number_or_text(depth)),
        "--views": ("views", views),
        "--region": ("regions", _by_name(region, _box, "--region NAME=X,Y,W,H, such as cap=0.25,0,0.5,0.3")),
        "--regions": ("regions", regions and read_regions(regions)),
        "--centre-crop": ("centre_crop", centre_crop),
        "--size": ("size", size),
        "--good": ("good", good),
        "--threshold": ("threshold", threshold and _score(threshold)),
        "--ignore": ("ignore", ignore and list(map(_box, ignore))),
        "--no-align" if align is False else "--align": ("align", align),
        "--expect": ("expect", _by_name(expect, _count, "--expect NAME=N, such as nut=4 or nut=any")),
    }
    kind = _kind(source, {"inspector": inspect, "detector": detect})
    keywords = _keywords(kind, given)
    keywords |= {name: None for name in ("range", "threshold") if keywords.get(name) == "auto"}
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
