"""One of an encoder's image graphs, ready to run, and checked on its device."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.manifest import Manifest
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.encoder.engines.kernel_session import KernelSession
from fewclip.runtime.encoder.engines.library import Unsupported, best_library, require
from fewclip.runtime.encoder.engines.shared_session import SharedSession

_PACKERS = 4  # threads. Each holds a matrix, and more would only wait for memory


class CheckedGraph:
    """The session opens on first use, and has to give the manifest's reference vector.

    `checked` verifies the named files and returns their folder.
    """

    def __init__(
        self, checked: Callable[..., Path], manifest: Manifest, name: str, device: str, threads: int
    ) -> None:
        self._checked, self.manifest, self.name = checked, manifest, name
        self.device, self.threads = device, threads
        #: What runs it, and why, once the session is open.
        self.engine = "onnxruntime"
        self._verified = False
        self.session = SharedSession(self._open, threads)
        if device != "cpu":
            with self.session.use():  # "auto" settles on a device, and a named one that is missing fails now
                pass

    def _open(self, threads: int) -> Any:
        graph = self._checked(self.name, *self.manifest.graphs[self.name]) / self.name
        session = self._open_kernels(graph) or self._open_onnxruntime(graph, threads)
        if not self._verified:
            self._check(session)
        self._verified = True
        return session

    def _open_kernels(self, graph: Path) -> KernelSession | None:
        if self.device not in ("cpu", "kernels"):
            return None
        try:
            require(self.manifest.precision == "int8", "an int8 encoder")
            size = self.manifest.image.height, self.manifest.image.width
            session = KernelSession(graph, best_library(), size, min(self.threads, _PACKERS))
        except Unsupported as error:
            if self.device == "kernels":
                raise FewclipError(f"the kernels cannot run {graph}: {error}", "use device cpu") from error
            self.engine = f"onnxruntime (not the kernels: {error})"
            return None
        self.device, self.engine = "cpu", f"the {session.library.name} kernels"
        return session

    def _open_onnxruntime(self, graph: Path, threads: int) -> Any:
        manifest, tensorrt = self.manifest, None
        if self.device == "onnxruntime":
            return sessions.open_session(graph, "cpu", threads)[0]
        if self.device == "tensorrt":
            size, half = (manifest.image.height, manifest.image.width), manifest.precision == "fp16"
            tensorrt = sessions.tensorrt_options(manifest.model, size, half)
        session, self.device = sessions.open_session(graph, self.device, threads, tensorrt=tensorrt)
        return session

    def _pass(self, session: Any, names: Sequence[str], pixels: Array) -> list[Array]:
        if not isinstance(session, KernelSession):
            return list(sessions.run_all(session, list(names), pixels=pixels))
        try:
            with self.session.threads_for_call() as threads:
                return session.run(names, pixels, threads)
        except Unsupported as error:
            problem = f"{self.name} cannot take {pixels.shape[2]} x {pixels.shape[1]} pixels ({error})"
            raise sessions.DeviceError(problem, "run `fewclip doctor`") from error

    def _check(self, session: Any) -> None:
        pixels = preprocess.reference_pixels(self.manifest.image)[None]
        vector = self._pass(session, ["vectors"], pixels)[0][0]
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
        return sessions.GPU_BATCH if self.device in ("cuda", "tensorrt") else 1

    def outputs(self, names: Sequence[str], pixels: Array) -> list[Array]:
        """The named outputs for uint8 (n, height, width, 3)."""
        with self.session.use() as session:
            passes = [
                self._pass(session, names, pixels[start : start + self.batch])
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
