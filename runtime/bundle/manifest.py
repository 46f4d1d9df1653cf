"""An encoder's manifest: what the graphs beside it compute, and their checksums. See docs/format.md."""

import json
import re
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.migrations import FORMAT_VERSION, current_manifest

MANIFEST = "manifest.json"
IMAGE_GRAPH, IMAGE_WEIGHTS = "image.onnx", "image.weights"
TEXT_GRAPH, GRADIENT_GRAPH, TEXT_WEIGHTS = "text.onnx", "text-gradient.onnx", "text.weights"
TOKEN_TABLE, TOKENIZER = "tokens.safetensors", "tokenizer.json"
BACKGROUND, PATCH_GRAPH = "background.safetensors", "patches.onnx"

TEXT_FILES = (TEXT_GRAPH, GRADIENT_GRAPH, TEXT_WEIGHTS, TOKEN_TABLE, TOKENIZER)
#: The names that this release gives to a model's files. A later one may list other plain names.
MODEL_FILE = re.compile(
    "|".join([r"(image|patches)(-\d+)?\.(onnx|weights)", *map(re.escape, (BACKGROUND, *TEXT_FILES))])
)
_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_-]*(\.[a-z0-9]+)+")
MODEL_NAME = re.compile(r"model-[0-9a-f]{12}")
STATE_NAME = re.compile(r"state-[0-9a-f]{12}\.safetensors")


def cut_graph(block: int) -> str:
    """The file of the image tower that stops after this block."""
    return f"image-{block}.onnx"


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
    squashed_to: list[int] | None = None  # a larger width and height to squash to, and cut the centre from


@dataclass(frozen=True)
class TextRules:
    """How a text becomes the tower's tokens."""

    context: int
    cleaning: list[str]
    start_ids: list[int]
    end_id: int
    pad_id: int
    causal: bool  # pooled at the end token; otherwise padded to `context` and pooled at the last position
    pooled_at_end: bool = False  # padded to `context`, and yet pooled at the end token, as in MobileCLIP


@dataclass(frozen=True)
class Group:
    """Middle features: the mean, and then the standard deviation, of the tokens after one block or stage."""

    block: int
    width: int  # of both together
    reference: list[float]  # the vector that the tower cut here gives for the reference image


@dataclass(frozen=True)
class PatchRules:
    """What the patch graph takes and gives."""

    stride: int  # pixels from one patch to the next
    multiple: int  # the height and the width are multiples of this
    side: int  # the default working size
    widths: list[int]  # of the layers that lie side by side in a patch
    reference: list[float]  # its vector for the reference image, at the image tower's own size
    #: This share of a frame's mean feature is taken from each patch. More forgives light and finish, and
    #: magnifies the noise of a plain surface.
    centring: float = 0.5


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
    text: TextRules | None  # None for a tower that learns from photos alone
    reference: list[float]
    model: str  # the subfolder that holds `files`
    files: dict[str, str]
    state: str | None = None  # a bundle's state file
    state_fingerprint: str | None = None
    kind: str | None = None  # a bundle's, as the table of kinds names it
    slim: bool = False  # whether it holds only the files that its bundle runs, and no thumbnails
    blocks: int | None = None  # in the whole image tower
    groups: list[Group] = field(default_factory=list)  # shallowest first
    patches: PatchRules | None = None
    #: Each image graph that is here, with the weight files that it reads.
    graphs: dict[str, list[str]] = field(default_factory=lambda: {IMAGE_GRAPH: [IMAGE_WEIGHTS]})
    reduced_decode: bool = True  # whether a large JPEG may be decoded smaller, which moves a vector a little
    later: dict[str, Any] = field(default_factory=dict)  # keys of a later release, which are passed on

    def widths_of(self, graph: str) -> list[int]:
        """The width of a whole or cut tower's vector, and then of each group that it pools."""
        widths = [group.width for group in self.groups]
        cuts = [cut_graph(group.block) for group in self.groups]
        if graph in cuts:
            return [widths[cuts.index(graph)], *widths[: cuts.index(graph)]]
        return [self.dim, *widths]

    def size_of(self, graph: str) -> int:
        """The bytes of an image graph and its weights."""
        return sum(int(self.files[name].partition(":")[0]) for name in (graph, *self.graphs[graph]))

    def reference_of(self, graph: str) -> list[float]:
        """The vector that this graph has to give for the reference image."""
        others = {cut_graph(group.block): group.reference for group in self.groups}
        others |= {PATCH_GRAPH: self.patches.reference} if self.patches else {}
        return others.get(graph, self.reference)

    def slimmed(self, graph: str) -> "Manifest":
        """With only one image graph, its weights and, for the whole tower, the background."""
        kept = {graph, *self.graphs[graph], *[BACKGROUND] * (graph == IMAGE_GRAPH)}
        files = {name: expected for name, expected in self.files.items() if name in kept}
        return replace(self, slim=True, files=files, graphs={graph: self.graphs[graph]})

    def to_bytes(self) -> bytes:
        """The content of manifest.json."""
        known = asdict(self)
        body = {"format": "fewclip", "version": FORMAT_VERSION, **known.pop("later"), **known}
        return json.dumps({**body, "checksum": _body_checksum(body)}, indent=1).encode()


def _from_body(body: dict[str, Any]) -> Manifest:
    known = {"format", "version", *(f.name for f in fields(Manifest))}
    later = {key: value for key, value in body.items() if key not in known}
    return msgspec.convert(current_manifest(body) | {"later": later}, Manifest)


def _body_checksum(body: dict[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(body, sort_keys=True).encode())


def damaged(path: Path, cause: str) -> FewclipError:
    """The error for a file that is not as it was written."""
    return FewclipError(f"{path} is damaged ({cause})", "copy the folder again, or make it anew")


def unreadable(path: Path, error: OSError) -> FewclipError:
    """The error for a file that cannot be opened."""
    return FewclipError(f"cannot read {path} ({error.strerror})", "check the path and its permissions")


def _check_names(path: Path, manifest: Manifest) -> None:
    """A manifest holds only plain names, so it cannot point outside its folder."""
    foreign = [name for name in manifest.files if not _PLAIN_NAME.fullmatch(name)]
    foreign += [manifest.model] * (not MODEL_NAME.fullmatch(manifest.model))
    foreign += [str(manifest.state)] * (
        manifest.state is not None and not STATE_NAME.fullmatch(manifest.state)
    )
    if foreign:
        raise damaged(path, f"it lists {foreign[0]!r}, which is no part of an encoder or bundle")
    needed = {name for graph, weights in manifest.graphs.items() for name in (graph, *weights)}
    if manifest.text:
        needed |= {*[BACKGROUND] * (IMAGE_GRAPH in needed), *(() if manifest.slim else TEXT_FILES)}
    if not needed or needed - set(manifest.files):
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
        if body.pop("checksum") != _body_checksum(body):
            raise damaged(path, "its checksum does not match")
        manifest = _from_body(body)
        _check_names(path, manifest)
        return manifest
    except OSError as error:
        raise unreadable(path, error) from error
    except (msgspec.MsgspecError, ValueError, KeyError, TypeError, RecursionError) as error:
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
