"""`fewclip evaluate`, `explain`, `suggest` and `compare`: what the examples and photos say."""

import shlex
from pathlib import Path
from typing import Annotated

from fewclip.base.errors import FewclipError
from fewclip.cli import options, terminal
from fewclip.cli.options import Bundle, Device, Json, Threads, option, path_argument, path_option


def evaluate(
    bundle: Bundle,
    photos: options.Photos = None,
    good: options.Good = None,
    as_json: Json = False,
    report: Annotated[Path | None, path_option("FILE.html", "Also write a page.")] = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Measure a bundle on PHOTOS or, without them, on examples that it holds out."""
    from fewclip.runtime import load

    if report and not report.parent.is_dir():  # said now, and not after a long evaluation
        raise FewclipError(f"cannot write {report}, as there is no folder {report.parent}", "make it first")
    model = load(bundle, device=device, threads=threads)
    if good and "good" not in model.keywords():
        raise FewclipError(f"this {model.KIND} has no use for --good", "leave it out")
    with terminal.progress_bars() as progress:
        result = model.evaluate(photos, progress=progress, **{"good": good} if good else {})
    if report:  # first, because a reader such as `head` may end the command as it prints
        terminal.save_text(report, result.html())
    terminal.show_result(result, as_json)


def explain(
    bundle: Bundle,
    image: Annotated[Path, path_argument("IMAGE", "An image file.")],
    region: Annotated[str | None, option("NAME", "[default: the least sure one]")] = None,
    as_json: Json = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Show why an image gets its answer."""
    from fewclip.runtime import Classifier

    explanation = Classifier.load(bundle, device=device, threads=threads).explain(image, region=region)
    terminal.show_result(explanation, as_json)


def suggest(
    source: options.Source,
    folder: Annotated[Path, path_argument("FOLDER", "Photos without labels.")],
    count: Annotated[int, option("N", "How many to pick.", "--count", "-n")] = 20,
    as_json: Json = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Print the photos whose labels would teach the most, best first."""
    from fewclip.runtime import Classifier, Encoder
    from fewclip.runtime.datasets.folders import find_images
    from fewclip.runtime.images.image import source_name
    from fewclip.runtime.kinds import is_bundle

    encoder = Encoder(source, device, threads)
    classifier = Classifier.load(source, encoder) if is_bundle(source) else Classifier(encoder)
    photos = list(find_images(folder))
    with terminal.progress_bars() as progress:
        picks = classifier.suggest(photos, count, progress=progress)
    for name in (source_name(photos[pick]) for pick in picks):
        if as_json:
            terminal.show_json({"path": name})
        else:
            terminal.show(name)
    if len(picks) < count:
        terminal.note(f"only {len(picks)} of the photos are new and distinct")


def compare(
    photos: Annotated[Path, path_argument("PHOTOS", "A folder of class folders, as for `fit`.")],
    encoders: Annotated[list[Path], path_argument("ENCODER", "Folders that `fewclip export` wrote.")],
    as_json: Json = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Find the quickest encoder and depth that is as good as the best on your photos."""
    from fewclip.runtime.tools import compare

    with terminal.progress_bars() as progress:
        choices, pick = compare.compare(photos, encoders, device, threads, progress)
    paths = [f"./{path}" if str(path).startswith("-") else str(path) for path in (pick.encoder, photos)]
    command = shlex.join(["fewclip", "fit", *paths, "-o", "bundle"]) + f" --depth {pick.depth}" * pick.is_cut
    records = [
        {
            "encoder": str(choice.encoder),
            "depth": choice.depth,
            "accuracy": choice.estimate.accuracy,
            "low": choice.estimate.low,
            "high": choice.estimate.high,
            "milliseconds": choice.milliseconds,
            "megabytes": choice.megabytes,
            "picked": choice is pick,
        }
        for choice in choices
    ]
    if as_json:
        terminal.show_json({"choices": records, "command": command})
        return
    figures = ("{accuracy:.1%}", "{low:.0%} to {high:.0%}", "{milliseconds:.1f} ms", "{megabytes:.1f} MB")
    rows = []
    for choice, record in zip(choices, records, strict=True):
        depth = choice.depth if choice.is_cut else "whole"
        rows.append(["*" * (choice is pick), choice.encoder, depth, *(f.format_map(record) for f in figures)])
    terminal.show_table(("", "encoder", "depth", "accuracy", "95% interval", "time", "slim size"), rows)
    terminal.show()
    terminal.show("* is the quickest that is as good as the best. To use it:")
    terminal.show(f"  {command}")
