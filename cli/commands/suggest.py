"""`fewclip suggest`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Json, Threads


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
    from fewclip.runtime.opening import is_bundle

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
