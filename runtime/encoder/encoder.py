"""`Encoder`: images and texts to unit vectors, from a folder that `fewclip export` wrote."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.archive import folder_of
from fewclip.runtime.bundle.manifest import read_manifest
from fewclip.runtime.encoder.image_tower import Reading
from fewclip.runtime.encoder.towers import Towers
from fewclip.runtime.images.image import Images, each_image

PathLike = str | os.PathLike[str]


class Encoder:
    """Threads may share an encoder. Each tower loads when it is first needed.

    `device` is "auto", "cpu", "cuda" or "tensorrt", or "kernels" or "onnxruntime" for the CPU on that engine.
    `threads` defaults to the CPUs that the process may use.
    """

    def __init__(self, path: PathLike, device: str = "auto", threads: int | None = None) -> None:
        folder = folder_of(Path(path))
        #: The graphs and their manifest, for the runtime and the exporter. Their form may change.
        self.towers = Towers(folder, read_manifest(folder), device, threads)
        self._opening = Path(path).absolute(), device, threads

    @classmethod
    def of(cls, towers: Towers, path: Path, device: str, threads: int | None) -> "Encoder":
        """An encoder of towers that have been opened from `path` already."""
        encoder = cls.__new__(cls)
        encoder.towers, encoder._opening = towers, (path.absolute(), device, threads)
        return encoder

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled as its path, and opened again from there."""
        return _reopen, (self.towers.manifest.space, *self._opening)

    def __deepcopy__(self, _: object) -> "Encoder":
        """It never changes, so a copy may share its sessions."""
        return self

    @property
    def dim(self) -> int:
        """The length of a vector."""
        return self.towers.dim

    @property
    def device(self) -> str:
        """Where the towers run, such as "cpu" or "cuda"."""
        return self.towers.device

    @property
    def has_text(self) -> bool:
        """Whether it can encode text, and so learn a class from its name."""
        return self.towers.has_text

    @property
    def has_patches(self) -> bool:
        """Whether an `Inspector` can be made on it."""
        return self.towers.has_patches

    @property
    def depths(self) -> list[int]:
        """Each `depth` that a classifier may ask for; the last is the whole tower."""
        return [] if self.towers.depth is None else [*self.towers.cuts, self.towers.depth]

    def describe(self) -> dict[str, Any]:
        """What `fewclip info --json` prints."""
        keys = ("source", "revision", "space", "precision", "fast", "slim", "dim")
        facts = {key: getattr(self.towers.manifest, key) for key in keys}
        return facts | {"kind": "encoder", "depth": self.towers.depth, "classes": {}}

    def _encode(self, images: Images, width: int, centred: bool) -> Array:
        rows = [np.zeros((0, width), np.float32)]
        for item in self.towers.image.stream(each_image(images), Reading(centred=centred)):
            if isinstance(item, FewclipError):
                raise item
            rows.append(item.vectors[:, :width].copy())
        return np.concatenate(rows)

    def encode_image(self, images: Images) -> Array:
        """(n, d) unit vectors of paths, file contents, PIL images or arrays, as the checkpoint gives them."""
        return self._encode(images, self.dim, centred=True)

    def encode_features(self, images: Images, *, centre_crop: bool = False) -> Array:
        """(n, D) rows as a classifier reads them: the vector, and the middle blocks' pooled features."""
        # Rows of a vector alone are always the checkpoint's, so a classifier can tell how they were read.
        return self._encode(images, self.towers.width, centre_crop or not self.towers.widths)

    def encode_text(self, texts: str | Iterable[str]) -> Array:
        """(n, d) unit vectors. Text past the model's context is cut, as in its reference."""
        many = isinstance(texts, Iterable) and not isinstance(texts, str | bytes)
        queries = [self.towers.text.embed(text) for text in (texts if many else [texts])]  # type: ignore[arg-type]
        return self.towers.text.forward(queries) if queries else np.zeros((0, self.dim), np.float32)


def _reopen(space: str, path: Path, device: str, threads: int | None) -> Encoder:
    encoder = Encoder(path, device, threads)
    if encoder.towers.manifest.space != space:
        raise FewclipError(f"{path} holds another model than the one that was pickled", "load it anew")
    return encoder


def as_encoder(encoder: Encoder | PathLike) -> Encoder:
    """An encoder itself, or the one in a folder."""
    return encoder if isinstance(encoder, Encoder) else Encoder(encoder)
