"""`fewclip sort`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Exit, Option

from fewclip.cli import options, terminal
from fewclip.cli.options import Bundle, Device, Json, Threads


def sort(
    bundle: Bundle,
    folder: Annotated[Path, options.path_argument("FOLDER", "Photos, at any depth.")],
    output: Annotated[
        Path, options.path_option("--output", "-o", name="DIR", meaning="Where the class folders go.")
    ],
    link: Annotated[bool, Option("--link", help="Make symbolic links, not copies.")] = False,
    move: Annotated[bool, Option("--move", help="Move the photos.")] = False,
    unsure: Annotated[
        float, Option(metavar="P", help="Put an answer below this confidence in unsure/. 0 is off.")
    ] = 0.7,
    dry_run: Annotated[bool, Option("--dry-run", help="Say where each would go, and write nothing.")] = False,
    as_json: Json = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Copy photos into a folder for each class or verdict. It overwrites nothing, and can be run again."""
    from fewclip.runtime import load
    from fewclip.runtime.images.image import source_name
    from fewclip.runtime.tools.sort import sort_each

    if link and move:
        raise BadParameter("give either --link or --move")
    how = "link" if link else "move" if move else "copy"
    model = load(bundle, device=device, threads=threads)
    counts: Counter[str] = Counter()
    earlier = failed = 0
    with terminal.progress_bars(terminal.is_redirected()) as progress:
        for photo in sort_each(model, folder, output, how, unsure, dry_run, progress):
            if as_json:
                terminal.show_json(photo.as_json())
            elif photo.to:
                terminal.show(source_name(photo.path), source_name(photo.to))
            if photo.to is None:
                failed += 1
                terminal.note(f"error: {photo.error}")
            elif photo.prediction is None:
                earlier += 1
            else:
                counts[photo.to.parent.name] += 1
    done = f"would {how}" if dry_run else {"copy": "copied", "link": "linked", "move": "moved"}[how]
    each = [f"{name} {count:,}" for name, count in counts.most_common(12)] + ["..."] * (len(counts) > 12)
    summary = f"{done} {counts.total():,} to {output}" + f" ({', '.join(each)})" * bool(each)
    summary += f"; {earlier:,} already there" * bool(earlier) + f"; {failed:,} unreadable" * bool(failed)
    terminal.note(summary)
    raise Exit(int(bool(failed)))
