"""The arguments that several commands share, and their parsing."""

import contextlib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option


def path(text: str) -> Path:
    if not text:  # an unset shell variable must not select the current folder
        raise BadParameter("it is empty; give a path")
    return Path(text)


def path_argument(name: str, meaning: str) -> Any:
    return Argument(metavar=name, help=meaning, parser=path, show_default=False)


def path_option(*flags: str, name: str, meaning: str) -> Any:
    return Option(*flags, metavar=name, help=meaning, parser=path, show_default=False)


Bundle = Annotated[Path, path_argument("BUNDLE", "A folder that `fewclip fit` wrote.")]
Source = Annotated[Path, path_argument("ENCODER_OR_BUNDLE", "A folder that `fewclip export` or `fit` wrote.")]
Photos = Annotated[
    Path | None,
    path_argument("PHOTOS", "A folder of class folders, a table, or a labelling tool's export."),
]
Paths = Annotated[list[Path], path_argument("PATH", "Image files, or folders of them.")]
Output = Annotated[Path, path_option("--output", "-o", name="BUNDLE", meaning="The bundle to write.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, tensorrt, kernels or onnxruntime.")]
Threads = Annotated[int | None, Option(metavar="N", help="CPU threads.  [default: all that are allowed]")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Force = Annotated[bool, Option("--force", help="Replace a bundle even if it holds examples.")]
Good = Annotated[
    list[str] | None, Option(metavar="NAME", help="For an inspector: a folder of good parts. Repeatable.")
]
Label = Annotated[list[str] | None, Option("--label", metavar="NAME", help="A class. Repeat it for each.")]
Labels = Annotated[
    Path | None, path_option(name="FILE", meaning="A class a line: label, or label<TAB>name<TAB>name.")
]
Templates = Annotated[Path | None, path_option(name="FILE", meaning="A prompt a line, with {} for the name.")]


def class_names(
    label: list[str] | None, file: Path | None, known: Collection[str] = ()
) -> dict[str, tuple[str, ...]]:
    """The classes of --labels and of each --label. `known` labels settle what a line like `0 cat` means."""
    from fewclip.runtime.datasets.labels import parse_labels, read_labels

    listed = read_labels(file, known) if file else {}
    return listed | {key: names for key, names in parse_labels(label).items() if key not in listed}


def number_or_text(text: str) -> object:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text


def adapter_options(pairs: list[str]) -> dict[str, object]:
    """Each --option KEY=VALUE, with numbers as numbers."""
    for pair in pairs:
        if "=" not in pair:
            raise BadParameter(f"{pair!r} is not KEY=VALUE, such as alpha=2", param_hint="--option")
    return {
        key.strip(): number_or_text(value.strip())
        for key, _, value in (pair.partition("=") for pair in pairs)
    }


def only(values: list[str] | None, flag: str) -> str | None:
    """The value of an option that would otherwise keep its last value in silence."""
    if values and len(set(values)) > 1:
        raise BadParameter(f"it is given {len(values)} times, and takes one value", param_hint=flag)
    return values[0] if values else None


def named_boxes(texts: list[str]) -> dict[str, list[str]]:
    """Each --region NAME=X,Y,W,H."""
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
