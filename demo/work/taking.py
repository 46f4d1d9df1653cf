"""The bundles that a visitor can take away: what each costs, and its zip."""

import copy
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

from fewclip.demo.work.desk import Desk
from fewclip.demo.work.jobs import Job
from fewclip.demo.work.photos import Photo
from fewclip.runtime import Classifier, FewclipError, Inspector

_TIMED_RUNS = 3
_MEASURING, _PACKING = threading.Lock(), threading.Lock()


class Choice(NamedTuple):
    slim: bool
    depth: int | None = None  # the blocks that it keeps, if it cuts the tower


class Cost(NamedTuple):
    size: int
    milliseconds: float
    accuracy: float | None  # on the examples, each left out in turn, if every class could be tested


def choices(desk: Desk[Any]) -> dict[str, Choice]:
    """By name. A cut tower reads no names, so it is offered only where every class has photos."""
    model = desk.model
    found = {} if desk.source.slim else {"whole": Choice(slim=False)}
    found["slim"] = Choice(slim=True)
    if isinstance(model, Classifier) and model.adapter == "auto":
        taught = {example.label for example in model.examples} == set(model.labels)
        features = taught and model.vectors.shape[1] > model.encoder.dim
        for depth in reversed(model.encoder.depths[:-1] if features else []):
            if depth < (model.depth or model.encoder.depths[-1]):
                found[f"{depth}-block"] = Choice(True, depth)
    return found


def _model_for(model: Classifier | Inspector, choice: Choice) -> Classifier | Inspector:
    if choice.depth is None or not isinstance(model, Classifier):
        return copy.copy(model)
    settings: dict[str, Any] = {**model.settings, "depth": choice.depth}
    cut = Classifier(model.encoder, **settings)
    cut.merge(model)
    return cut


@contextmanager
def _saved(model: Classifier | Inspector, slim: bool, scratch: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=scratch) as temporary:
        model.save(folder := Path(temporary, type(model).__name__.lower()), slim)
        yield folder


def _milliseconds(model: Classifier | Inspector, photo: Photo) -> float:
    """The best of a few runs: the first may open a session, and other visitors slow any of them."""
    return 1000 * min(timeit.repeat(lambda: model.predict(photo), number=1, repeat=_TIMED_RUNS))


def _size(model: Classifier | Inspector, slim: bool, scratch: Path) -> int:
    with _saved(model, slim, scratch) as folder:
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _accuracy(model: Classifier | Inspector) -> float | None:
    if not isinstance(model, Classifier):
        return None
    report = model.evaluate()
    return report.accuracy if all(figures.count for figures in report.classes.values()) else None


def measuring(desk: Desk[Any], photo: Photo) -> Job:
    """The job that measures the present work's choices. Its `about` is the work, and the costs so far."""
    if (job := desk.jobs.get("measuring")) and job.about[0] is desk.work and not job.cancel.is_set():
        return job
    if job:
        job.cancel.set()
    model, offered, costs = desk.model, choices(desk), dict[str, Cost]()

    def run(job: Job) -> None:
        by_depth: dict[int | None, tuple[float, float | None]] = {}  # whole and slim run the same model
        for done, (name, choice) in enumerate(offered.items()):
            job.progress(name, done, len(offered))
            chosen = _model_for(model, choice)
            if choice.depth not in by_depth:
                by_depth[choice.depth] = _milliseconds(chosen, photo), _accuracy(chosen)
            costs[name] = Cost(_size(chosen, choice.slim, desk.scratch), *by_depth[choice.depth])

    desk.jobs["measuring"] = Job((desk.work, costs), run, _MEASURING)
    return desk.jobs["measuring"]


def pack(desk: Desk[Any], name: str, folder: Path) -> Path:
    """A choice as a zip, in place of whatever `folder` held."""
    if not desk.model.labels:
        raise FewclipError("there is nothing to download yet", "add some photos under Teach")
    if (choice := choices(desk).get(name)) is None:
        raise FewclipError(f"there is no {name} bundle of this work", "choose another under Take away")
    shutil.rmtree(folder, ignore_errors=True)
    try:
        with _PACKING, _saved(_model_for(desk.model, choice), choice.slim, desk.scratch) as bundle:
            target = folder / token_hex(4) / f"{bundle.name}{f'-{name}' * choice.slim}.zip"
            target.parent.mkdir(parents=True)
            with zipfile.ZipFile(target, "w") as archive:  # not deflated: weights hardly shrink
                for path in [bundle, *sorted(bundle.rglob("*"))]:
                    archive.write(path, path.relative_to(bundle.parent))
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise FewclipError(f"cannot pack the bundle ({error.strerror})", "free some space") from error
    return target
