"""An exported model, opened: its manifest, its files and its two towers."""

import copy
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from safetensors.numpy import load_file

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.engines import sessions
from fewclip.runtime.towers.image_tower import ImageTower
from fewclip.runtime.towers.manifest import BACKGROUND, IMAGE_FILES, IMAGE_GRAPH, Manifest, unreadable, verify
from fewclip.runtime.towers.text_tower import TextTower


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
    """What an `Encoder` is to the rest of fewclip. Threads may share it."""

    def __init__(self, folder: Path, manifest: Manifest, device: str, threads: int | None) -> None:
        self.manifest, self.files = manifest, folder.absolute() / manifest.model
        threads, device = sessions.check_threads(threads), sessions.check_device(device, manifest.precision)
        for name, expected in manifest.files.items():
            verify(self.files / name, expected, size_only=True)
        #: Verifies the named files, and returns their folder.
        self.checked = _checker(self.files, manifest)
        try:
            self.background: Array = load_file(self.checked(*IMAGE_FILES) / BACKGROUND)["vectors"]
        except OSError as error:  # a writer may have just removed it
            raise unreadable(self.files / BACKGROUND, error) from error
        self.image = ImageTower(self.checked, manifest, device, threads)

    def require_text(self) -> None:
        """Raise if there is no text tower."""
        if self.manifest.slim:
            raise FewclipError(
                f"{self.files.parent} is slim and has no text tower, which this needs",
                "use the whole bundle, or give the exported encoder with --encoder (encoder= in Python)",
            )

    @cached_property
    def text(self) -> TextTower:
        """Loaded on first use."""
        self.require_text()
        # A TensorRT engine for each text length would not pay.
        device = "cpu" if self.image.device == "cpu" else "cuda"
        return TextTower(self.checked, self.manifest.text, device, self.image.threads)

    def slimmed(self) -> "Towers":
        """The same image tower, without the text files."""
        slim = copy.copy(self)
        vars(slim).pop("text", None)
        slim.manifest = self.manifest.slimmed(IMAGE_GRAPH)
        return slim
