"""Write a model of any kind as one ONNX file. See docs/freeze.md."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from fewclip.base.errors import FewclipError
from fewclip.base.limits import MAX_PIXELS
from fewclip.export.frozen.classifier_graph import frozen_classifier
from fewclip.export.frozen.detector_graph import frozen_detector
from fewclip.export.frozen.frame_graph import Size
from fewclip.export.frozen.inspector_graph import frozen_inspector
from fewclip.runtime.bundle import folder_store
from fewclip.runtime.model import Model

_PRODUCER = "fewclip freeze"


def _is_frozen(path: Path) -> bool:
    try:
        return bool(onnx.load(path, "protobuf", load_external_data=False).producer_name == _PRODUCER)
    except DecodeError:
        return False


def _check_frame(frame: Sequence[int | str] | None) -> Size | None:
    if frame is None:
        return None
    with suppress(TypeError, ValueError):
        width, height = (int(str(side)) for side in frame)
        if min(width, height) > 0 and width * height <= MAX_PIXELS and not isinstance(frame, str):
            return width, height
    raise FewclipError(
        f"the frame is {frame!r:.80}", "give its width and height in pixels, as in --frame 1280x720"
    )


#: What builds each kind's graph. The runtime cannot name these itself, as it works without onnx.
_GRAPHS: dict[str, Callable[[Any, Size | None], onnx.ModelProto]] = {
    "classifier": frozen_classifier,
    "inspector": frozen_inspector,
    "detector": frozen_detector,
}


def write_frozen(taught: Model, output: Path, force: bool, frame: Sequence[int | str] | None) -> None:
    size = _check_frame(frame)
    with folder_store.writing(output):
        if output.is_file() and not force and not _is_frozen(output):
            raise FewclipError(
                f"{output} exists and is no frozen model", "choose another name, or use --force"
            )
    model = _GRAPHS[taught.KIND](taught.fitted, size)
    model.producer_name = _PRODUCER
    content = model.SerializeToString()
    with folder_store.writing(output):
        output.parent.mkdir(parents=True, exist_ok=True)
    folder_store.write_file(output, content)
