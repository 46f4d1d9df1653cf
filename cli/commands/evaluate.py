"""`fewclip evaluate`."""

from pathlib import Path
from typing import Annotated

from fewclip.base.errors import FewclipError
from fewclip.cli import options, reports, terminal
from fewclip.cli.options import Bundle, Device, Json, Threads


def evaluate(
    bundle: Bundle,
    photos: options.Photos = None,
    as_json: Json = False,
    page: Annotated[
        Path | None, options.path_option("--report", name="FILE.html", meaning="Also write a page.")
    ] = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Measure accuracy on PHOTOS or, without them, by leaving each example out."""
    from fewclip.runtime import Classifier
    from fewclip.runtime.opening import is_inspector

    if page and not page.parent.is_dir():  # said now, and not after a long evaluation
        raise FewclipError(f"cannot write {page}, as there is no folder {page.parent}", "make it first")
    if is_inspector(bundle):
        from fewclip.cli import inspection

        inspection.evaluate(bundle, photos, as_json=as_json, page=page, device=device, threads=threads)
        return
    classifier = Classifier.load(bundle, device=device, threads=threads)
    with terminal.progress_bars() as progress:
        report = classifier.evaluate(photos, progress=progress)
    if page:  # first, because a reader such as `head` may end the command as it prints
        from fewclip.runtime.classifier.report_page import write_report

        write_report(report, page)
        terminal.note(f"saved {page}")
    if as_json:
        terminal.show_json(reports.as_data(report))
    else:
        reports.show_report(report)
