"""What the shared commands do when the bundle is an inspector."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import BadParameter

from fewclip.base.errors import FewclipError
from fewclip.cli import terminal

if TYPE_CHECKING:
    from fewclip.runtime import Inspection, InspectionReport, Inspector

_COLUMNS = ("path", "verdict", "score", "threshold", "defect", "regions", "boxes", "error")
_SHOWN = 10


def note_saved(path: Path, inspector: "Inspector") -> None:
    """What a bundle holds, now that it has been written."""
    counts = Counter(example.label == inspector.GOOD for example in inspector.examples)
    parts = [f"{counts[True]} good photo{'s' * (counts[True] != 1)}"]
    parts += [f"{counts[False]} of named defects"] * bool(counts[False])
    if inspector.threshold is not None:
        parts.append(f"threshold {inspector.threshold:.2f} for reject {inspector.reject:g}")
    terminal.note(f"saved {path}: an inspector with {', '.join(parts)}")


def _regions(texts: list[str]) -> dict[str, list[str]]:
    regions: dict[str, list[str]] = {}
    for text in texts:
        name, found, box = text.rpartition("=")
        if not found:
            problem = f"{text!r} is not NAME=X,Y,W,H, such as cap=0.25,0,0.5,0.3"
            raise BadParameter(problem, param_hint="--region")
        if name in regions:
            raise BadParameter(f"two regions are named {name!r}", param_hint="--region")
        regions[name] = box.split(",")
    return regions


def fit(
    source: Path,
    photos: Path | None,
    output: Path,
    *,
    reject: float | None,
    regions: list[str] | None,
    size: int | None,
    levels: Any,
    encoder: Path | None,
    slim: bool,
    force: bool,
    device: str,
    threads: int | None,
) -> None:
    from fewclip.runtime.tools.inspector_fitting import fit_inspector
    from fewclip.runtime.tools.refitting import turn_to_write

    given = {
        "reject": reject,
        "regions": _regions(regions) if regions else None,
        "size": size,
        "range": levels,
    }
    changes = {key: value for key, value in given.items() if value is not None}
    with turn_to_write(source, output), terminal.progress_bars() as progress:
        inspector = fit_inspector(
            source,
            photos,
            output,
            changes=changes,
            encoder=encoder,
            slim=slim,
            force=force,
            device=device,
            threads=threads,
            progress=progress,
        )
    note_saved(output, inspector)


def _failed_regions(answer: dict[str, Any]) -> list[str]:
    return [name for name, region in answer["regions"].items() if region["verdict"] == "fail"]


def _csv_row(answer: dict[str, Any]) -> list[object]:
    """The regions that fail, and the boxes, are each joined by semicolons."""
    if "error" not in answer:
        boxes = (" ".join(f"{value:.4f}" for value in box) for box in answer["boxes"])
        answer = answer | {"regions": ";".join(_failed_regions(answer)), "boxes": ";".join(boxes)}
    return ["" if answer.get(key) is None else answer[key] for key in _COLUMNS]


def _line(answer: dict[str, Any]) -> list[str]:
    if "error" in answer:
        return [answer["path"], answer["verdict"], "unreadable"]
    cells = [answer["path"], answer["verdict"], f"{answer['score']:.2f} of {answer['threshold']:.2f}"]
    regions = _failed_regions(answer)
    return cells + [answer["defect"]] * bool(answer["defect"]) + [f"in {', '.join(regions)}"] * bool(regions)


def _answer(path: Path, result: "Inspection | FewclipError") -> dict[str, Any]:
    """A photo that cannot be read fails, so that no script takes it for a pass."""
    from fewclip.runtime.images.image import source_name

    facts = (
        {"verdict": "fail", "error": str(result)} if isinstance(result, FewclipError) else result.as_json()
    )
    return {"path": source_name(path), **facts}


def predict(
    bundle: Path,
    paths: list[Path],
    *,
    as_json: bool,
    as_csv: bool,
    heatmaps: Path | None,
    device: str,
    threads: int | None,
) -> bool:
    """A line for each photo. Returns whether any could not be read."""
    from fewclip.runtime import Inspector
    from fewclip.runtime.datasets.folders import find_images
    from fewclip.runtime.inspector.heatmap_files import HeatmapFolder

    inspector, folder = (
        Inspector.load(bundle, device=device, threads=threads),
        heatmaps and HeatmapFolder(heatmaps),
    )
    files: list[tuple[Path, Path]] = []  # each with the path that it was found under
    empty: dict[Path, FewclipError] = {}
    for given in paths:
        try:
            files += [
                (path, given) for path in find_images(given) if not (folder and folder.drew(path, given))
            ]
        except FewclipError as error:
            files.append((given, given))
            empty[given] = error
    if as_csv:
        terminal.show_csv(_COLUMNS)
    results, unreadable = inspector.predict_iter([path for path, _ in files]), False
    with terminal.progress_bars(terminal.is_redirected()) as progress:
        for done, ((path, given), result) in enumerate(zip(files, results, strict=True), 1):
            answer = _answer(path, empty.get(path, result))
            if folder and not isinstance(result, FewclipError):
                answer["heatmap"] = str(folder.write(result, path, given))
            if as_json:
                terminal.show_json(answer)
            elif as_csv:
                terminal.show_csv(_csv_row(answer))
            else:
                terminal.show(*_line(answer))
            if "error" in answer:
                unreadable = True
                terminal.note(f"error: {answer['error']}")
            progress("inspecting", done, len(files))
    return unreadable


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def _table(title: str, header: tuple[str, ...], rows: list[tuple[object, ...]], most: int | None) -> None:
    if rows:
        terminal.show()
        terminal.show(title + (f" (the first {most} of {len(rows)})" if most and len(rows) > most else ""))
        terminal.show_table(header, rows[:most])


def _show_report(report: "InspectionReport") -> None:
    if report.auroc is not None:
        terminal.show(f"AUROC {report.auroc:.1%}")
    if report.caught is not None:
        terminal.show(f"caught {report.caught:.1%} of {report.defective} defective parts")
    if report.false_rejects is not None:
        how = ", each left out in turn" * report.leave_one_out
        terminal.show(f"false rejects {report.false_rejects:.1%} of {report.good} good parts{how}")
    terminal.show(f"threshold {report.threshold:.2f} for reject {report.reject:g}")
    if report.reason:
        terminal.show(report.reason)
    defects = [
        (n, d.count, _share(d.caught), _share(d.auroc), _share(d.named)) for n, d in report.defects.items()
    ]
    _table("By defect", ("defect", "photos", "caught", "AUROC", "named"), [*defects], None)
    if not report.leave_one_out:
        mistakes = [(m.source, m.label, f"{m.score:.2f}") for m in report.mistakes]
        _table("The worst mistakes", ("photo", "label", "score"), [*mistakes], _SHOWN)
    elif report.suspects:
        suspects = [(m.source, m.id, f"{m.score:.2f}") for m in report.suspects]
        _table("Good photos that look defective", ("photo", "id", "score"), [*suspects], _SHOWN)
    elif report.false_rejects is not None:
        terminal.show("no good photo stands out from the rest")


def evaluate(
    bundle: Path, photos: Path | None, *, as_json: bool, page: Path | None, device: str, threads: int | None
) -> None:
    from fewclip.runtime import Inspector
    from fewclip.runtime.bundle.folder_store import write_file

    inspector = Inspector.load(bundle, device=device, threads=threads)
    with terminal.progress_bars() as progress:
        report = inspector.evaluate(photos, progress=progress)
    if page:  # first, because a reader such as `head` may end the command as it prints
        write_file(page, report.html().encode("utf-8", "backslashreplace"))
        terminal.note(f"saved {page}")
    if as_json:
        terminal.show_json(report.as_json())
    else:
        _show_report(report)
