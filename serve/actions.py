"""What each request does with the bundle. These functions block, so they run on a lane's thread."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from starlette.exceptions import HTTPException

from fewclip.runtime import Classifier, DeviceError, FewclipError, FewclipWarning, LiveBundle
from fewclip.serve.uploads import Upload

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


def predict(bundle: LiveBundle, image: Upload, boxes: list[Any] | None) -> tuple[list[Json], float]:
    """The image's answer, or one for each box, and the seconds that the model took."""
    model = bundle.current()
    if not model.labels:
        raise HTTPException(409, "the bundle has been taught nothing; POST photos to /examples first")
    start = time.perf_counter()
    with _callers_fault(400):
        if boxes is None:
            answers = [model.predict(image).as_json()]
        elif isinstance(model, Classifier):
            pairs = zip(boxes, model.predict(image, boxes=boxes), strict=True)
            answers = [{"box": box, **answer.as_json()} for box, answer in pairs]
        else:
            raise FewclipError("an inspector takes no boxes", "give it regions with `fewclip fit --region`")
    return [{"path": image.name, **answer} for answer in answers], time.perf_counter() - start


def teach(bundle: LiveBundle, images: list[Upload], label: str | None) -> Json:
    """All of the images or none. They are on the disk when this returns."""
    with warnings.catch_warnings(record=True) as heard:  # safe, as only one thread ever teaches
        warnings.simplefilter("always", FewclipWarning)
        with bundle.edit() as model, _callers_fault(400):
            if label is not None:
                ids = model.add(images, label)
            elif isinstance(model, Classifier):
                raise FewclipError("the label is missing", "give it as in /examples?label=cat")
            else:
                ids = model.add(images)
    return {"ids": ids, "warnings": [str(w.message) for w in heard if w.category is FewclipWarning]}


def list_examples(bundle: LiveBundle) -> list[Json]:
    """As `fewclip info --examples --json` lists them."""
    return [asdict(example) for example in bundle.current().examples]


def forget(bundle: LiveBundle, ids: list[str], label: str | None) -> Json:
    """Remove examples by id, or a class with its examples."""
    with bundle.edit() as model:
        before = [example.id for example in model.examples]
        with _callers_fault(400 if set(before).issuperset(ids) and label in (None, *model.labels) else 404):
            model.remove(ids or None, label=label)
        kept = {example.id for example in model.examples}
    return {"ids": [key for key in before if key not in kept]}
