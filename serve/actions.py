"""What each request does with the bundle. These functions block, so they run on a lane's thread."""

import tempfile
import time
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException

from fewclip.runtime import DeviceError, FewclipError, FewclipWarning, LiveBundle, Model
from fewclip.runtime.bundle.folder_store import write_file
from fewclip.runtime.images.image import NamedBytes
from fewclip.serve.uploads import Teaching, parse_objects

Json = dict[str, Any]


@contextmanager
def _callers_fault(status: int) -> Iterator[None]:
    """Any other `FewclipError`, such as a full disk's, is the server's own and becomes 500."""
    try:
        yield
    except DeviceError:
        raise
    except FewclipError as error:
        raise HTTPException(status, str(error)) from None


def predict(bundle: LiveBundle, image: NamedBytes, boxes: list[Any] | None) -> tuple[list[Json], float]:
    """The image's answer, or one for each box, and the seconds that the model took."""
    model = bundle.current()
    if not model.labels:
        raise HTTPException(409, "the bundle has been taught nothing; POST photos to /examples first")
    start = time.perf_counter()
    with _callers_fault(400):
        if boxes is None:
            answers = [model.predict(image).as_json()]
        else:
            pairs = zip(boxes, model.predict(image, boxes=boxes), strict=True)
            answers = [{"box": box, **answer.as_json()} for box, answer in pairs]
    return [{"path": image.name, **answer} for answer in answers], time.perf_counter() - start


@contextmanager
def _changing(bundle: LiveBundle, reply: Json) -> Iterator[Model]:
    """The change is on the disk when this ends, and `reply` has gained the new version and any warnings."""
    with warnings.catch_warnings(record=True) as heard:  # safe, as only one thread ever changes the bundle
        warnings.simplefilter("always", FewclipWarning)
        with bundle.edit() as model, _callers_fault(400):
            yield model
    reply |= {
        "version": model.version,
        "warnings": [str(w.message) for w in heard if w.category is FewclipWarning],
    }


def teach(bundle: LiveBundle, images: list[NamedBytes], asked: Teaching) -> Json:
    """All of the images or none."""
    if asked.boxes is not None and (len(images) > 1 or asked.label is not None):
        raise HTTPException(400, "boxes hold their own labels, and belong to one image; send each alone")
    lesson = (images, asked.label) if asked.boxes is None else (images[0], parse_objects(asked.boxes))
    reply: Json = {}
    with _changing(bundle, reply) as model:
        reply["ids"] = model.add(*lesson, **asked.model_dump(include={"region"}, exclude_none=True))
    return reply


def update(bundle: LiveBundle, state: NamedBytes) -> Json:
    """As `fewclip update` with a state file."""
    reply: Json = {}
    with tempfile.TemporaryDirectory() as folder:
        write_file(path := Path(folder, "state.safetensors"), state)
        if zipfile.is_zipfile(path):
            raise HTTPException(400, f"{state.name} is a zip file; send the state-*.safetensors file in it")
        with _changing(bundle, reply) as model:
            try:
                reply["kept"] = model.update(path)
            except FewclipError as error:
                raise type(error)(str(error).replace(str(path), state.name)) from None
    return reply


def forget(bundle: LiveBundle, ids: list[str], label: str | None = None) -> Json:
    """Remove examples by id, or a class with its examples."""
    with bundle.edit() as model:
        before = [example.id for example in model.examples]
        with _callers_fault(400 if set(before).issuperset(ids) and label in (None, *model.labels) else 404):
            model.remove(ids or None, label=label)
        kept = {example.id for example in model.examples}
    return {"ids": [key for key in before if key not in kept]}
