"""An encoder's manifest: what the graphs beside it compute, and their checksums. See docs/format.md."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import xxhash

from fewclip.base.errors import FewclipError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
IMAGE_GRAPH, IMAGE_WEIGHTS = "image.onnx", "image.weights"
TEXT_GRAPH, GRADIENT_GRAPH, TEXT_WEIGHTS = "text.onnx", "text-gradient.onnx", "text.weights"
TOKEN_TABLE, TOKENIZER = "tokens.safetensors", "tokenizer.json"
BACKGROUND = "background.safetensors"

IMAGE_FILES = (IMAGE_GRAPH, IMAGE_WEIGHTS, BACKGROUND)
TEXT_FILES = (TEXT_GRAPH, GRADIENT_GRAPH, TEXT_WEIGHTS, TOKEN_TABLE, TOKENIZER)
MODEL_NAME = re.compile(r"model-[0-9a-f]{12}")
STATE_NAME = re.compile(r"state-[0-9a-f]{12}\.safetensors")


@dataclass(frozen=True)
class ImageRules:
    """How an image becomes the tower's pixels."""

    height: int
    width: int
    shortest_edge: int | None  # resize to this and cut out the centre; None squashes
    centre_rounding: str  # of an odd margin: "down" in Transformers, "even" in torchvision
    interpolation: str
    mean: list[float]  # the graph applies mean and std itself
    std: list[float]


@dataclass(frozen=True)
class TextRules:
    """How a text becomes the tower's tokens."""

    context: int
    cleaning: list[str]
    start_ids: list[int]
    end_id: int
    pad_id: int
    causal: bool  # pooled at the end token; otherwise padded to `context` and pooled at the last position


@dataclass(frozen=True)
class Manifest:
    """The keys of manifest.json. docs/format.md describes each."""

    source: str
    revision: str | None
    space: str
    precision: str
    fast: bool
    dim: int
    logit_scale: float
    logit_bias: float  # for the record: a softmax over the classes ignores it
    image: ImageRules
    text: TextRules
    reference: list[float]
    model: str  # the subfolder that holds `files`
    files: dict[str, str]
    state: str | None = None  # a bundle's state file
    state_fingerprint: str | None = None

    @property
    def slim(self) -> bool:
        """Whether the text files were left out."""
        return TEXT_GRAPH not in self.files

    def to_bytes(self) -> bytes:
        body = {"format": "fewclip", "version": FORMAT_VERSION, **asdict(self)}
        return json.dumps({**body, "checksum": _body_checksum(body)}, indent=1).encode()


def _body_checksum(body: dict[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(body, sort_keys=True).encode())


def damaged(path: Path, cause: str) -> FewclipError:
    """The error for a file that is not as it was written."""
    return FewclipError(f"{path} is damaged ({cause})", "copy the folder again, or make it anew")


def unreadable(path: Path, error: OSError) -> FewclipError:
    """The error for a file that cannot be opened."""
    return FewclipError(f"cannot read {path} ({error.strerror})", "check the path and its permissions")


def _check_names(path: Path, body: dict[str, Any]) -> None:
    """A manifest names only files that fewclip writes, so it cannot point outside its folder."""
    foreign = [name for name in body["files"] if name not in (*IMAGE_FILES, *TEXT_FILES)]
    foreign += [body["model"]] * (not MODEL_NAME.fullmatch(body["model"]))
    foreign += [body["state"]] * (body["state"] is not None and not STATE_NAME.fullmatch(body["state"]))
    if foreign:
        raise damaged(path, f"it lists {foreign[0]!r}, which is no part of an encoder or bundle")
    if set(body["files"]) not in ({*IMAGE_FILES}, {*IMAGE_FILES, *TEXT_FILES}):
        raise damaged(path, "it does not list every file")


def read_manifest(folder: Path) -> Manifest:
    """Raises unless the folder holds a sound manifest of a version that this release reads."""
    path, remedy = folder / MANIFEST, "give a folder that `fewclip export` or `fewclip fit` wrote"
    try:
        if not path.is_file():
            cause = f"has no {MANIFEST}" if folder.is_dir() else "is not a folder"
            raise FewclipError(f"{folder} {cause if folder.exists() else 'does not exist'}", f"{remedy}")
        body = json.loads(path.read_bytes())
        if not isinstance(body, dict) or body.get("format") != "fewclip":
            raise FewclipError(f"{path} is not a fewclip manifest", f"{remedy}")
        if body["version"] > FORMAT_VERSION:
            raise FewclipError(
                f"{folder} has format version {body['version']}, newer than the {FORMAT_VERSION} that this "
                "fewclip reads",
                "upgrade fewclip",
            )
        _check_names(path, body)
        if body.pop("checksum") != _body_checksum(body):
            raise damaged(path, "its checksum does not match")
        del body["format"], body["version"]
        return Manifest(**{**body, "image": ImageRules(**body["image"]), "text": TextRules(**body["text"])})
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from error


def fingerprint(path: Path) -> str:
    """A file's `size:checksum`. It detects accidents, not forgery, and is quick enough for every start."""
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
        return f"{file.tell()}:{digest.hexdigest()}"


def verify(path: Path, expected: str | None, *, size_only: bool = False) -> None:
    """Raise if the file is missing, cut or altered."""
    try:
        if not str(expected).startswith(f"{path.stat().st_size}:"):
            raise damaged(path, "its size has changed")
        if not size_only and fingerprint(path) != expected:
            raise damaged(path, "its checksum does not match")
    except FileNotFoundError as error:
        raise FewclipError(
            f"{path} is missing",
            "if its folder has been moved, replaced or made slim, load it again, "
            "and otherwise copy the folder again",
        ) from error
    except OSError as error:
        raise unreadable(path, error) from error
