"""The arguments that several commands share, and the means to declare the others."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option


def _path(text: str) -> Path:
    if not text:  # an unset shell variable must not select the current folder
        raise BadParameter("it is empty; give a path")
    return Path(text)


def option(name: str, meaning: str, *flags: str) -> Any:
    """`name` stands for its value in the help. Without `flags`, it is called as its parameter is."""
    return Option(*flags, metavar=name, help=meaning)


def switch(flag: str, meaning: str) -> Any:
    return Option(flag, help=meaning)


def path_option(name: str, meaning: str, *flags: str) -> Any:
    return Option(*flags, metavar=name, help=meaning, parser=_path, show_default=False)


def path_argument(name: str, meaning: str) -> Any:
    return Argument(metavar=name, help=meaning, parser=_path, show_default=False)


Texts = list[str] | None  # of an option that may be repeated
Bundle = Annotated[Path, path_argument("BUNDLE", "A folder that `fewclip fit` wrote.")]
Source = Annotated[Path, path_argument("ENCODER_OR_BUNDLE", "A folder that `fewclip export` or `fit` wrote.")]
Photos = Annotated[Path | None, path_argument("PHOTOS", "Class folders, a table, or a tool's export.")]
Paths = Annotated[list[Path], path_argument("PATH", "Image files, or folders of them.")]
Output = Annotated[Path, path_option("BUNDLE", "The bundle to write.", "--output", "-o")]
Device = Annotated[str, option("NAME", "auto, cpu, cuda, tensorrt, kernels or onnxruntime.")]
Threads = Annotated[int | None, option("N", "CPU threads.  [default: all that are allowed]")]
Json = Annotated[bool, switch("--json", "Print JSON.")]
Force = Annotated[bool, switch("--force", "Replace a bundle even if it holds examples.")]
Good = Annotated[Texts, option("NAME", "For an inspector: a folder of good parts. Repeatable.")]
Label = Annotated[Texts, option("NAME", "A class. Repeat it for each.")]
Labels = Annotated[Path | None, path_option("FILE", "A class a line: label, or label<TAB>name<TAB>name.")]
Templates = Annotated[Path | None, path_option("FILE", "A prompt a line, with {} for the name.")]


def class_names(label: Texts, file: Path | None, known: Collection[str] = ()) -> dict[str, tuple[str, ...]]:
    """The classes of --labels and of each --label. `known` labels settle what a line like `0 cat` means."""
    from fewclip.runtime.datasets.labels import parse_labels, read_labels

    listed = read_labels(file, known) if file else {}
    return listed | {key: names for key, names in parse_labels(label).items() if key not in listed}


def only(values: Texts, flag: str) -> str | None:
    """The value of an option that would otherwise keep its last value in silence."""
    if values and len(set(values)) > 1:
        raise BadParameter(f"it is given {len(values)} times, and takes one value", param_hint=flag)
    return values[0] if values else None
