"""One of an encoder's image graphs, ready to run, and checked on its device."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.manifest import Manifest
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.engines import passed_checks, sessions
from fewclip.runtime.encoder.engines.shared_session import SharedSession

_WORTH_NOTING = 5_000_000  # bytes. A smaller graph is quick enough to check at every start


class CheckedGraph:
    """The session opens on first use, and has to give the manifest's reference vector.

    `checked` verifies the named files and returns their folder.
    """

    def __init__(
        self, checked: Callable[..., Path], manifest: Manifest, name: str, device: str, threads: int
    ) -> None:
        self._checked, self.manifest, self.name = checked, manifest, name
        self.device, self.threads = device, threads
        self._verified = False
        self.session = SharedSession(self._open, threads)
        if device != "cpu":
            with self.session.use():  # "auto" settles on a device, and a named one that is missing fails now
                pass

    def _open(self, threads: int) -> Any:
        manifest, tensorrt = self.manifest, None
        graph = self._checked(self.name, *manifest.graphs[self.name]) / self.name
        if self.device == "tensorrt":
            size, half = (manifest.image.height, manifest.image.width), manifest.precision == "fp16"
            tensorrt = sessions.tensorrt_options(manifest.model, size, half)
        session, self.device = sessions.open_session(graph, self.device, threads, tensorrt=tensorrt)
        check = (manifest.files[self.name], manifest.model, manifest.reference_of(self.name))
        if not (self._verified or (self.device == "cpu" and passed_checks.has_passed(check))):
            self._check(session)
            if self.device == "cpu" and manifest.size_of(self.name) > _WORTH_NOTING:
                passed_checks.note_pass(check)
        self._verified = True
        return session

    def check(self) -> None:
        """Check it now, even if it has passed before."""
        with self.session.use() as session:
            self._check(session)

    def _check(self, session: Any) -> None:
        pixels = preprocess.reference_pixels(self.manifest.image)[None]
        vector = sessions.run_all(session, ["vectors"], pixels=pixels)[0][0]
        cosine = float(vector @ np.array(self.manifest.reference_of(self.name)))
        # Rounding differs between processors, and under --fast it can tip which tokens merge.
        if not cosine >= (0.97 if self.manifest.fast else 0.99):
            raise sessions.DeviceError(
                f"device {self.device} gets this encoder's reference vector wrong (cosine {cosine:.3f})",
                "use another device or precision, and run `fewclip doctor`",
            )

    @property
    def batch(self) -> int:
        """The images in one pass. A CPU is quickest with one image in its cache."""
        return 1 if self.device == "cpu" else sessions.GPU_BATCH

    def outputs(self, names: Sequence[str], pixels: Array) -> list[Array]:
        """The named outputs for uint8 (n, height, width, 3)."""
        if self.device == "cpu":
            self.session.note_call()
        with self.session.use() as session:
            passes = [
                sessions.run_all(session, list(names), pixels=pixels[start : start + self.batch])
                for start in range(0, len(pixels), self.batch)
            ]
        outputs = passes[0] if len(passes) == 1 else list(map(np.concatenate, zip(*passes, strict=True)))
        if not all(np.isfinite(output).all() for output in outputs):
            raise FewclipError(f"device {self.device} returned NaN", "use another device, or an fp32 encoder")
        return list(outputs)


class PatchTower(CheckedGraph):
    """The graph that gives a feature for each patch of a frame of any size."""

    def run(self, pixels: Array) -> tuple[Array, Array]:
        """uint8 (n, height, width, 3) to (n, rows, columns, width) patches and (n, any) unit vectors."""
        patches, vectors = self.outputs(("patches", "vectors"), pixels)
        return patches, vectors
