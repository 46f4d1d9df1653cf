"""`fewclip predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Exit, Option

from fewclip.base.errors import FewclipError
from fewclip.cli import options, terminal
from fewclip.cli.options import Device, Json, Threads

if TYPE_CHECKING:
    from fewclip.runtime import Prediction


_COLUMNS = ("path", "label", "confidence", "unknown", "novelty", "error")


def _files(paths: list[Path]) -> tuple[list[Path], dict[Path, FewclipError]]:
    """Every image, and in its place each folder that has none, with that folder's error."""
    from fewclip.runtime.datasets.folders import find_images

    files: list[Path] = []
    empty: dict[Path, FewclipError] = {}
    for path in paths:
        try:
            files += find_images(path)
        except FewclipError as error:
            files.append(path)
            empty[path] = error
    return files, empty


def _answer(path: Path, result: "Prediction | FewclipError") -> dict[str, Any]:
    from fewclip.runtime.images.image import source_name

    if isinstance(result, FewclipError):
        return {"path": source_name(path), "error": str(result)}
    return {"path": source_name(path), **result.as_json()}


def predict(
    bundle: Annotated[Path, options.path_argument("BUNDLE", "A bundle or, with --label, an encoder.")],
    paths: options.Paths,
    as_json: Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    heatmaps: Annotated[
        Path | None,
        options.path_option(name="DIR", meaning="For an inspector: draw each photo's heat map here."),
    ] = None,
    label: options.Label = None,
    labels: options.Labels = None,
    templates: options.Templates = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Classify or inspect images, a line each. A bad file is named, and the rest go on."""
    from fewclip.runtime import Classifier, Encoder
    from fewclip.runtime.datasets.labels import read_templates
    from fewclip.runtime.opening import is_bundle, is_inspector

    if as_json and as_csv:
        raise BadParameter("give either --json or --csv")
    if is_inspector(bundle):
        from fewclip.cli import inspection

        options.refuse(
            {"--label": label, "--labels": labels, "--templates": templates}, "an inspector has no classes"
        )
        how = {"as_json": as_json, "as_csv": as_csv}
        raise Exit(
            int(inspection.predict(bundle, paths, **how, heatmaps=heatmaps, device=device, threads=threads))
        )
    options.refuse({"--heatmaps": heatmaps}, "it needs an inspector, which `fewclip fit --inspect` makes")
    if not (label or labels or templates):
        classifier = Classifier.load(bundle, device=device, threads=threads)
    elif is_bundle(bundle):
        raise BadParameter(f"{terminal.plain(bundle)} has classes of its own; change them with `fewclip fit`")
    else:
        names, prompts = options.class_names(label, labels), read_templates(templates) if templates else None
        classifier = Classifier(Encoder(bundle, device, threads), names, templates=prompts)

    (files, empty), failed = _files(paths), False
    with terminal.progress_bars(terminal.is_redirected()) as progress:
        for done, (path, result) in enumerate(zip(files, classifier.predict_iter(files), strict=True)):
            answer = _answer(path, empty.get(path, result))
            if as_json:
                terminal.show_json(answer)
            elif as_csv:
                if not done:
                    terminal.show_csv(_COLUMNS)
                terminal.show_csv(answer.get(key, "") for key in _COLUMNS)
            elif "label" in answer:
                marks = ["unknown"] * answer["unknown"]
                terminal.show(answer["path"], answer["label"], f"{answer['confidence']:.1%}", *marks)
            if "error" in answer:
                failed = True
                terminal.note(f"error: {answer['error']}")
            progress("classifying", done + 1, len(files))
    raise Exit(int(failed))
