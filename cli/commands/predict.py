"""`fewclip predict`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Exit, Option

from fewclip.base.errors import FewclipError
from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Json, Threads

if TYPE_CHECKING:
    from fewclip.runtime import Model
    from fewclip.runtime.tools.pictures import PictureFolder


def _files(
    paths: list[Path], pictures: "PictureFolder | None"
) -> tuple[list[tuple[Path, Path]], dict[Path, FewclipError]]:
    """Every image, with the path that it was found under. A folder without any stands in, with its error."""
    from fewclip.runtime.datasets.folders import find_images

    files: list[tuple[Path, Path]] = []
    empty: dict[Path, FewclipError] = {}
    for given in paths:
        try:
            files += [
                (path, given) for path in find_images(given) if not (pictures and pictures.drew(path, given))
            ]
        except FewclipError as error:
            files.append((given, given))
            empty[given] = error
    return files, empty


def _check_coco(file: Path, model: "Model") -> None:
    """Before the work. A file that is there may hold boxes that somebody has corrected."""
    if "counts" not in model.columns:
        raise BadParameter(f"this {model.KIND} finds no objects", param_hint="--coco")
    if file.exists() or not file.parent.is_dir():
        raise FewclipError(
            f"{file} exists, or its folder does not", "give a new file in a folder that exists"
        )


def _write_coco(file: Path, model: "Model", answers: dict[Path, Any]) -> None:
    """Each frame is named from the file's own folder, where readers look for it."""
    from fewclip.runtime import as_coco, open_image
    from fewclip.runtime.bundle.folder_store import write_file

    frames = [
        (
            Path(os.path.relpath(path, file.parent)).as_posix(),
            *open_image(path, answer.range).size,
            answer.objects,
        )
        for path, answer in answers.items()
    ]
    write_file(file, json.dumps(as_coco(model.labels, frames)).encode())
    terminal.note(f"saved {file}")


def predict(
    bundle: Annotated[Path, options.path_argument("BUNDLE", "A bundle or, with --label, an encoder.")],
    paths: options.Paths,
    as_json: Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    draw: Annotated[
        Path | None,
        options.path_option(
            "--draw", "--heatmaps", name="DIR", meaning="Draw each answer on its photo here."
        ),
    ] = None,
    coco: Annotated[
        Path | None, options.path_option(name="FILE.json", meaning="Also write a detector's boxes as COCO.")
    ] = None,
    label: options.Label = None,
    labels: options.Labels = None,
    templates: options.Templates = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Answer about images, a line each. A bad file is named, and the rest go on."""
    from fewclip.runtime import Classifier, Encoder, load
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
    boxed: dict[Path, Any] = {}
    pictures = PictureFolder(draw, model.ANSWER.PICTURE) if draw else None
    columns = ("path", *model.columns, "error")
    (files, empty), failed = _files(paths, pictures), False
    answers = zip(files, model.predict_iter([path for path, _ in files]), strict=True)
    with terminal.progress_bars(terminal.is_redirected()) as progress:
        for done, ((path, given), result) in enumerate(answers):
            name, answer = source_name(path), empty.get(path, result)
            if unreadable := isinstance(answer, FewclipError):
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
            if unreadable:
                failed = True
                terminal.note(f"error: {answer}")
            progress("answering", done + 1, len(files))
    if coco:
        _write_coco(coco, model, boxed)
    raise Exit(int(failed))
