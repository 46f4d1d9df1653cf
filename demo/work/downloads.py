"""What a visitor can take away: each bundle with its costs, and their boxes as a COCO set."""

import copy
import json
import re
import shutil
import tempfile
import threading
import timeit
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any, NamedTuple

from fewclip.demo.photos import Photo
from fewclip.demo.work.desk import Desk
from fewclip.demo.work.feedback import Job, Meter
from fewclip.runtime import FewclipError, Model, as_coco, open_image

_TIMED_RUNS = 3
_MEASURING, _PACKING = threading.Lock(), threading.Lock()


class Choice(NamedTuple):
    slim: bool
    depth: int | None = None  # the blocks that it keeps, if it cuts the tower


class Cost(NamedTuple):
    size: int
    milliseconds: float
    accuracy: float | None  # on the examples, each held out in turn, if every class could be tested


def choices(desk: Desk[Any]) -> dict[str, Choice]:
    """By name, the fullest first."""
    whole = {} if desk.encoder.describe()["slim"] else {"whole": Choice(slim=False)}
    return whole | {"slim": Choice(True)} | {f"{depth}-block": Choice(True, depth) for depth in desk.cuts()}


def _model_for(model: Model, choice: Choice) -> Model:
    if choice.depth is None:
        return copy.copy(model)
    cut = type(model)(model.encoder, **model.settings | {"depth": choice.depth})  # type: ignore[arg-type]
    cut.merge(model)
    return cut


@contextmanager
def _saved(model: Model, slim: bool, scratch: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=scratch) as temporary:
        model.save(folder := Path(temporary, model.KIND), slim)
        yield folder


def _milliseconds(model: Model, photo: Photo) -> float:
    """The best of a few runs: the first may open a session, and other visitors slow any of them."""
    return 1000 * min(timeit.repeat(lambda: model.predict(photo), number=1, repeat=_TIMED_RUNS))


def measuring(desk: Desk[Any]) -> Job:
    """The job that measures the present work's choices. Its `about` is the model, and the costs so far."""
    if (job := desk.jobs.get("measuring")) and job.about[0] is desk.model and not job.meter.cancelled:
        return job
    if job:
        job.meter.cancelled = True
    model, offered, costs = desk.model, choices(desk), dict[str, Cost]()
    photo = desk.screen.photo or desk.sample(0)[0]

    def run(meter: Meter) -> None:
        by_depth: dict[int | None, tuple[float, float | None]] = {}  # whole and slim run the same model
        for done, (name, choice) in enumerate(offered.items()):
            meter(name, done, len(offered))
            chosen = _model_for(model, choice)
            if choice.depth not in by_depth:
                by_depth[choice.depth] = _milliseconds(chosen, photo), desk.accuracy(chosen)
            with _saved(chosen, choice.slim, desk.scratch) as folder:
                size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            costs[name] = Cost(size, *by_depth[choice.depth])

    desk.jobs["measuring"] = Job((model, costs), run, _MEASURING)
    return desk.jobs["measuring"]


@contextmanager
def _archive(folder: Path, name: str) -> Iterator[zipfile.ZipFile]:
    """A zip in place of whatever `folder` held. It is not deflated, as weights and photos hardly shrink."""
    shutil.rmtree(folder, ignore_errors=True)
    try:
        (place := folder / token_hex(4)).mkdir(parents=True)
        with _PACKING, zipfile.ZipFile(place / f"{name}.zip", "w") as archive:
            yield archive
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise FewclipError(f"cannot pack the download ({error.strerror})", "free some space") from error


def pack_bundle(desk: Desk[Any], name: str, folder: Path) -> Path:
    """One of the `choices`, as a zip in `folder`."""
    if not desk.can_answer:
        raise FewclipError("there is nothing to download yet", "teach it something first")
    if (choice := choices(desk).get(name)) is None:
        raise FewclipError(f"there is no {name} bundle of this work", "choose another under Take away")
    desk.screen.meter("Packing", 0, 1)
    with (
        _archive(folder, desk.kind + f"-{name}" * choice.slim) as archive,
        _saved(_model_for(desk.model, choice), choice.slim, desk.scratch) as bundle,
    ):
        for done, path in enumerate(paths := [bundle, *sorted(bundle.rglob("*"))]):
            desk.screen.meter("Packing", done, len(paths))
            archive.write(path, path.relative_to(bundle.parent))
    return Path(str(archive.filename))


def pack_boxes(desk: Desk[Any], folder: Path) -> Path:
    """The frames that have boxes, and one COCO file, as a zip in `folder`."""
    frames, listed = desk.boxed_frames(), []
    with _archive(folder, "boxes") as archive:
        for number, (kept, marks) in enumerate(frames, 1):
            desk.screen.meter("Packing", number, len(frames))
            name = f"{number:04}-" + re.sub(r"[^\w.-]", "_", kept.name.rpartition("/")[2])[-80:]
            archive.writestr(f"boxes/{name}", photo := kept.read())
            listed.append((name, *open_image(photo).size, marks))
        labels = list(dict.fromkeys(label for _, marks in frames for label, _ in marks))
        archive.writestr("boxes/annotations.json", json.dumps(as_coco(labels, listed), indent=1))
    return Path(str(archive.filename))
