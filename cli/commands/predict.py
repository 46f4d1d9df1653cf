"""`fewclip predict` and `sort`: answer about many images, and print the answers or file the photos."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Exit

from fewclip.base.errors import FewclipError
from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Json, Threads, option, path_argument, path_option, switch

if TYPE_CHECKING:
    from fewclip.runtime import Model


def _check_coco(file: Path, model: "Model") -> None:
    """Before the work. A file that is there may hold boxes that somebody has corrected."""
    if "counts" not in model.columns:
        raise BadParameter(f"this {model.KIND} finds no objects", param_hint="--coco")
    if file.exists() or not file.parent.is_dir():
        raise FewclipError(f"{file} exists, or its folder does not", "give a new file in an existing folder")


def _write_coco(file: Path, model: "Model", answers: dict[Path, Any]) -> None:
    """Each frame is named from the file's own folder, where readers look for it."""
    from fewclip.runtime import as_coco, open_image

    frames = []
    for path, answer in answers.items():
        name = Path(os.path.relpath(path, file.parent)).as_posix()
        frames.append((name, *open_image(path, answer.range).size, answer.objects))
    terminal.save_text(file, json.dumps(as_coco(model.labels, frames)))


def predict(
    bundle: Annotated[Path, path_argument("BUNDLE", "A bundle or, with --label, an encoder.")],
    paths: options.Paths,
    as_json: Json = False,
    as_csv: Annotated[bool, switch("--csv", "Print CSV.")] = False,
    draw: Annotated[Path | None, path_option("DIR", "Draw each answer here.", "--draw", "--heatmaps")] = None,
    coco: Annotated[Path | None, path_option("FILE.json", "Also write a detector's boxes as COCO.")] = None,
    label: options.Label = None,
    labels: options.Labels = None,
    templates: options.Templates = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Answer about images, a line each. A bad file is named, and the rest go on."""
    from fewclip.runtime import Classifier, Encoder, load
    from fewclip.runtime.datasets.folders import find_images
    from fewclip.runtime.datasets.labels import read_templates
    from fewclip.runtime.images.image import source_name
    from fewclip.runtime.kinds import is_bundle
    from fewclip.runtime.tools.pictures import PictureFolder

    if as_json and as_csv:
        raise BadParameter("give either --json or --csv")
    if not (label or labels or templates):
        model = load(bundle, device=device, threads=threads)
    elif is_bundle(bundle):
        raise BadParameter(f"{terminal.plain(bundle)} has classes of its own; change them with `fewclip fit`")
    else:
        names, prompts = options.class_names(label, labels), read_templates(templates) if templates else None
        model = Classifier(Encoder(bundle, device, threads), names, templates=prompts)
    if coco:
        _check_coco(coco, model)
    pictures = PictureFolder(draw, model.ANSWER.PICTURE) if draw else None

    files: list[tuple[Path, Path]] = []  # each image, with the path that it was found under
    errors: dict[Path, FewclipError] = {}
    for given in paths:
        try:
            files += [(p, given) for p in find_images(given) if not (pictures and pictures.drew(p, given))]
        except FewclipError as error:  # A folder without images gets a line too.
            files.append((given, given))
            errors[given] = error

    boxed: dict[Path, Any] = {}
    columns = ("path", *model.columns, "error")
    answers = zip(files, model.predict_iter([path for path, _ in files]), strict=True)
    with terminal.progress_bars(beside_results=True) as progress:
        for done, ((path, given), result) in enumerate(answers):
            name, answer = source_name(path), errors.get(path, result)
            if isinstance(answer, FewclipError):
                errors[path] = answer
                keys = row = model.failure(answer)
                cells = [keys["verdict"], "unreadable"] if "verdict" in keys else []
            else:
                keys, row, cells = answer.as_json(), answer.as_row(), answer.as_text()
                keys |= {answer.PICTURE: str(pictures.write(answer, path, given))} if pictures else {}
                boxed |= {path: answer} if coco else {}
            if as_json:
                terminal.show_json({"path": name, **keys})
            elif as_csv:
                if not done:
                    terminal.show_csv(columns)
                terminal.show_csv([name, *map(row.get, columns[1:])])
            elif cells:
                terminal.show(name, *cells)
            if path in errors:
                terminal.note(f"error: {answer}")
            progress("answering", done + 1, len(files))
    if coco:
        _write_coco(coco, model, boxed)
    raise Exit(int(bool(errors)))


def sort(
    bundle: options.Bundle,
    folder: Annotated[Path, path_argument("FOLDER", "Photos, at any depth.")],
    output: Annotated[Path, path_option("DIR", "Where the class folders go.", "--output", "-o")],
    link: Annotated[bool, switch("--link", "Make symbolic links, not copies.")] = False,
    move: Annotated[bool, switch("--move", "Move the photos.")] = False,
    unsure: Annotated[float, option("P", "Put an answer below this confidence in unsure/. 0 is off.")] = 0.7,
    dry_run: Annotated[bool, switch("--dry-run", "Say where each would go, and write nothing.")] = False,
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
    with terminal.progress_bars(beside_results=True) as progress:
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
