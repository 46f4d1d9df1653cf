"""An exported model, opened: its manifest, its files and its towers."""

import copy
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.manifest import (
    BACKGROUND,
    IMAGE_GRAPH,
    PATCH_GRAPH,
    Manifest,
    cut_graph,
    unreadable,
    verify,
)
from fewclip.runtime.encoder.checked_graph import PatchTower
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.encoder.image_tower import ImageTower
from fewclip.runtime.encoder.text_tower import TextTower

#: In place of a depth: the patch graph stands in for the image tower, and reads many regions in one pass.
SWEPT = 0
_USE_WHOLE = "use the whole bundle, or give the exported encoder with --encoder (encoder= in Python)"
_EXPORT_AGAIN = "export the model again with `fewclip export`"


def _checker(folder: Path, manifest: Manifest) -> Callable[..., Path]:
    """Sessions open long after the folder does. A file is read again only if it has been touched since."""
    stamps: dict[str, tuple[int, ...]] = {}

    def checked(*names: str) -> Path:
        for name in names:
            try:
                status = (folder / name).stat()
            except OSError as error:
                raise FewclipError(
                    f"{folder / name} has gone since it was loaded ({error.strerror})",
                    "load the folder again",
                ) from error
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if stamps.get(name) != stamp:
                verify(folder / name, manifest.files.get(name))
                stamps[name] = stamp
        return folder

    return checked


class Towers:
    """What an `Encoder` is to the rest of fewclip. Threads may share it.

    Its image tower is the deepest one in the folder. `cut` gives a view with a shallower one.
    """

    def __init__(self, folder: Path, manifest: Manifest, device: str, threads: int | None) -> None:
        self.manifest, self.files = manifest, folder.absolute() / manifest.model
        self.threads = sessions.check_threads(threads)
        self.device = sessions.check_device(device, manifest.precision)
        for name, expected in manifest.files.items():
            verify(self.files / name, expected, size_only=True)
        #: Verifies the named files, and returns their folder.
        self.checked = _checker(self.files, manifest)
        cuts = [group.block for group in manifest.groups if cut_graph(group.block) in manifest.graphs]
        #: The block after which the image tower stops. None is the whole tower.
        self.block = None if IMAGE_GRAPH in manifest.graphs else max(cuts, default=None)
        self._opened: dict[str, ImageTower | PatchTower] = {}  # shared with the views
        first = self.graph if self.graph in manifest.graphs else PATCH_GRAPH
        self.checked(first, *manifest.graphs.get(first, ()))
        self._background = self._read_background() if BACKGROUND in manifest.files else None
        self.device = (self.image if first == self.graph else self.patches).device  # "auto" has settled

    def _read_background(self) -> Array:
        try:
            background: Array = load_file(self.checked(BACKGROUND) / BACKGROUND)["vectors"]
        except OSError as error:  # a writer may have just removed it
            raise unreadable(self.files / BACKGROUND, error) from error
        return background

    @property
    def graph(self) -> str:
        """The file of the image tower."""
        if self.block == SWEPT:
            return PATCH_GRAPH
        return IMAGE_GRAPH if self.block is None else cut_graph(self.block)

    @property
    def _widths(self) -> list[int]:
        if self.block == SWEPT and self.manifest.patches:
            return self.manifest.patches.widths[-1:]
        return self.manifest.widths_of(self.graph)

    @property
    def dim(self) -> int:
        """d, the width of a vector."""
        return self._widths[0]

    @property
    def widths(self) -> list[int]:
        """The widths of the groups of pooled features that follow the vector."""
        return self._widths[1:]

    @property
    def width(self) -> int:
        """D, the width of a vector and its groups side by side."""
        return self.dim + sum(self.widths)

    @property
    def background(self) -> Array:
        """(b, d): prompts for "something else". There are none where vectors are not comparable with text."""
        if self._background is None or self.block is not None:
            return np.zeros((0, self.dim), np.float32)
        return self._background

    @property
    def cuts(self) -> list[int]:
        """The blocks, short of this tower's last, after which it can be cut."""
        blocks = [group.block for group in self.manifest.groups[: len(self.widths)]]
        return [block for block in blocks if cut_graph(block) in self.manifest.graphs]

    @property
    def depth(self) -> int | None:
        """The number of blocks that run, if the manifest says."""
        return self.block or self.manifest.blocks

    def cut(self, depth: int | None) -> "Towers":
        """The same towers, with the image tower stopping after this block. None changes nothing."""
        if depth is None or depth == self.depth:
            return self
        if depth not in (*self.cuts, SWEPT):
            if self.depth is None:
                raise FewclipError(f"{self.files.parent} holds no tower that is cut short", _EXPORT_AGAIN)
            choices = ", ".join(map(str, [*self.cuts, self.depth]))
            raise FewclipError(
                f"{self.files.parent} cannot stop after block {depth}",
                f"choose depth {choices} or auto" + f", or {_USE_WHOLE}" * self.manifest.slim,
            )
        view = self._view()
        view.block = depth
        return view

    def _view(self) -> "Towers":
        view = copy.copy(self)
        vars(view).pop("text", None)
        return view

    @property
    def image(self) -> ImageTower:
        """Its session opens on first use."""
        if self.graph not in self.manifest.graphs:
            raise FewclipError(f"{self.files.parent} is slim, and holds no image tower", _USE_WHOLE)
        key, device = ("swept", self._any_size_device) if self.block == SWEPT else (self.graph, self.device)
        if not isinstance(tower := self._opened.get(key), ImageTower):
            tower = ImageTower(self.checked, self.manifest, self.graph, device, self.threads)
            self._opened[key] = tower
        return tower

    @property
    def has_patches(self) -> bool:
        return PATCH_GRAPH in self.manifest.graphs

    @property
    def patches(self) -> PatchTower:
        """Its session opens on first use."""
        if self.manifest.patches is None:
            raise FewclipError(
                f"{self.files.parent} gives no patch features, which this needs", _EXPORT_AGAIN
            )
        if not self.has_patches:
            raise FewclipError(f"{self.files.parent} is slim and gives no patch features", _USE_WHOLE)
        if not isinstance(tower := self._opened.get(PATCH_GRAPH), PatchTower):
            tower = PatchTower(self.checked, self.manifest, PATCH_GRAPH, self._any_size_device, self.threads)
            self._opened[PATCH_GRAPH] = tower
        return tower

    @property
    def _any_size_device(self) -> str:
        """A TensorRT engine for each length of text, or size of frame, would not pay."""
        return "cuda" if self.device == "tensorrt" else self.device

    @property
    def knows_names(self) -> bool:
        """Whether the image vectors can be compared with text vectors, stored or new."""
        return self.manifest.text is not None and self.block is None

    @property
    def has_text(self) -> bool:
        """Whether new names can be encoded."""
        return self.knows_names and not self.manifest.slim

    def require_text(self, needer: str = "this") -> None:
        """Raise if there is no text tower."""
        if self.manifest.text is None:
            raise FewclipError(
                f"{self.manifest.source} has no text tower, which {needer} needs",
                "teach each class by photos alone, or export a model with text, such as the default",
            )
        if self.block == SWEPT:
            raise FewclipError(
                f"regions that are read in one pass cannot use class names, which {needer} needs",
                "teach each class by photos, or give the names and the photos together to `fit`",
            )
        if self.block is not None:
            raise FewclipError(
                f"a tower cut after block {self.block} cannot use class names, which {needer} needs",
                f"teach each class by photos alone, or fit from the photos at depth {self.manifest.blocks}",
            )
        if self.manifest.slim:
            raise FewclipError(
                f"{self.files.parent} is slim and has no text tower, which {needer} needs", _USE_WHOLE
            )

    @cached_property
    def text(self) -> TextTower:
        """Loaded on first use."""
        self.require_text()
        assert self.manifest.text is not None
        device = self._any_size_device if self.device in ("cuda", "tensorrt") else "cpu"
        return TextTower(self.checked, self.manifest.text, device, self.threads)

    def slimmed(self, graph: str) -> "Towers":
        """With only this graph's files. It shares the sessions."""
        slim = self._view()
        slim.manifest = self.manifest.slimmed(graph)
        slim.block = next((g.block for g in self.manifest.groups if cut_graph(g.block) == graph), None)
        return slim
