"""`fewclip evaluate`, `explain` and `suggest`: what the examples and photos say."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewclip.base.errors import FewclipError
from fewclip.cli import options, terminal
from fewclip.cli.options import Bundle, Device, Json, Threads


def evaluate(
    bundle: Bundle,
    photos: options.Photos = None,
    good: options.Good = None,
    as_json: Json = False,
    page: Annotated[
        Path | None, options.path_option("--report", name="FILE.html", meaning="Also write a page.")
    ] = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Measure a bundle on PHOTOS or, without them, on examples that it holds out."""
    from fewclip.runtime import load
    from fewclip.runtime.bundle.folder_store import write_file

    if page and not page.parent.is_dir():  # said now, and not after a long evaluation
        raise FewclipError(f"cannot write {page}, as there is no folder {page.parent}", "make it first")
    model = load(bundle, device=device, threads=threads)
    if good and "good" not in model.keywords():
        raise FewclipError(f"this {model.KIND} has no use for --good", "leave it out")
    with terminal.progress_bars() as progress:
        report = model.evaluate(photos, progress=progress, **{"good": good} if good else {})
    if page:  # first, because a reader such as `head` may end the command as it prints
        write_file(page, report.html().encode("utf-8", "backslashreplace"))
        terminal.note(f"saved {page}")
    terminal.show_result(report, as_json)


def explain(
    bundle: Bundle,
    image: Annotated[Path, options.path_argument("IMAGE", "An image file.")],
    region: Annotated[str | None, Option(metavar="NAME", help="[default: the least sure one]")] = None,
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
    folder: Annotated[Path, options.path_argument("FOLDER", "Photos without labels.")],
    count: Annotated[int, Option("--count", "-n", metavar="N", help="How many to pick.")] = 20,
    as_json: Json = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Print the photos whose labels would teach the most, best first."""
    from fewclip.runtime import Classifier, Encoder
    from fewclip.runtime.datasets.folders import find_images
    from fewclip.runtime.images.image import source_name
    from fewclip.runtime.kinds import is_bundle

    if is_bundle(source):
        classifier = Classifier.load(source, device=device, threads=threads)
    else:
        classifier = Classifier(Encoder(source, device, threads))
    photos = list(find_images(folder))
    with terminal.progress_bars() as progress:
        picks = classifier.suggest(photos, count, progress=progress)
    for pick in picks:
        if as_json:
            terminal.show_json({"path": source_name(photos[pick])})
        else:
            terminal.show(source_name(photos[pick]))
    if len(picks) < count:
        terminal.note(f"only {len(picks)} of the photos are new and distinct")
