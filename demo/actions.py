"""What the page's controls do: one function for each `act` that its script can send."""

from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from json import loads
from typing import Any
from urllib.parse import quote

from fewclip.demo import example_set
from fewclip.demo.hearing import listening
from fewclip.demo.page.templates import data_address
from fewclip.demo.work import taking
from fewclip.demo.work.desk import Desk, Note
from fewclip.demo.work.folders import sort_listing
from fewclip.demo.work.inspecting import GOOD, Inspecting
from fewclip.demo.work.photos import Photo, preview, read_photo
from fewclip.demo.work.sorting import Sorting
from fewclip.demo.work.visitor import Visitor
from fewclip.runtime import FewclipError


@dataclass(frozen=True)
class Ask:
    """A request of the page. Indexing gives the details that came with it."""

    visitor: Visitor
    details: dict[str, Any]
    content: bytes  # of the file that came with it

    def __getitem__(self, name: str) -> Any:
        return self.details[name]

    @property
    def desk(self) -> Any:
        """Each act comes only from the page of the kind of desk that has it."""
        return self.visitor.desk(self["mode"])

    @property
    def photo(self) -> Photo:
        """The uploaded one, or one of the example set."""
        if "example" in self.details:
            return read_photo(example_set.shots(self["mode"] == "inspect")[self["example"]][1])
        return Photo(self.content, self["name"][-200:])


def _try(ask: Ask, photo: Photo) -> None:
    """A photo that cannot be read leaves the last one on trial."""
    desk: Sorting | Inspecting = ask.desk
    if isinstance(desk, Sorting) or desk.good_photos:
        desk.trial(photo)
    else:
        preview(photo)
    ask.visitor.photo = photo


def _show_trial(ask: Ask) -> dict[str, str] | None:
    photo = ask.visitor.photo
    return {"picture": data_address(preview(photo)), "name": photo.name} if photo else None


def _sample(ask: Ask) -> dict[str, str]:
    label, path = example_set.sample(ask["number"])
    _try(ask, read_photo(path))
    return {**(_show_trial(ask) or {}), "caption": f"A new photo of {label}"}


def _correct(ask: Ask) -> None:
    desk: Sorting | Inspecting = ask.desk
    if (photo := ask.visitor.photo) is None:
        raise FewclipError("there is no photo to file", "try one first")
    desk.notes.append(Note(desk.teach(photo, ask["key"])))
    if why := desk.why_unmoved(photo, desk.work.label(ask["key"])):
        desk.notes.append(Note(why, "warning"))


def _begin_upload(ask: Ask) -> None:
    ask.desk.left_out = []


def _leave_out(ask: Ask) -> None:
    ask.desk.left_out += ask["files"]


def _plan(ask: Ask, labels: dict[Any, str]) -> list[tuple[Any, str]]:
    """Make the classes of the photos that are about to come, and give each photo its class's key."""
    desk: Desk[Any] = ask.desk
    desk.check_room(len(labels))
    desk.add_classes(list(labels.values()), ask["batch"])
    keys = desk.work.keys
    return [(photo, keys[label]) for photo, label in labels.items()]


def _plan_folder(ask: Ask) -> list[tuple[Any, str]]:
    starts = {name: b64decode(start) for name, start in loads(ask.content).items()}
    with listening([]):  # its warnings name a few of the files left out, and the page names them all
        labels = sort_listing(starts, ask.desk.scratch)
    plan = _plan(ask, labels)
    ask.desk.left_out += [f"{name} is not a photo in a class folder" for name in starts if name not in labels]
    return plan


def _plan_example(ask: Ask) -> list[tuple[Any, str]]:
    inspects, taught = ask["mode"] == "inspect", {example.source for example in ask.desk.model.examples}
    shots = enumerate(example_set.shots(inspects))
    return _plan(
        ask,
        {i: GOOD if inspects else label for i, (label, path) in shots if read_photo(path).name not in taught},
    )


def _download(ask: Ask) -> dict[str, str]:
    desk: Desk[Any] = ask.desk
    path = taking.pack(desk, ask["choice"], ask.visitor.downloads)
    fullest = ask["choice"] == next(iter(taking.choices(desk)))
    desk.report_kept(f"Packed {path.name}", is_home=fullest and not desk.can_save)
    return {"download": f"gradio_api/file={quote(path.as_posix())}"}


def _save(ask: Ask) -> dict[str, str] | None:
    """To the bundle's folder if there is one, and otherwise as the fullest download."""
    if ask.desk.can_save:
        ask.desk.save()
        return None
    return _download(Ask(ask.visitor, ask.details | {"choice": next(iter(taking.choices(ask.desk)))}, b""))


def _keep_both(ask: Ask) -> None:
    ask.desk.catch_up(keep_mine=True)
    ask.desk.save()


def _cancel(ask: Ask) -> None:
    if job := ask.desk.jobs.get("training"):
        job.cancel.set()


#: What an action returns goes back to the script.
ACTIONS: dict[str, Callable[[Ask], object]] = {
    "show": lambda ask: None,
    "undo": lambda ask: ask.desk.undo(),
    "redo": lambda ask: ask.desk.redo(),
    "save": _save,
    "keep_both": _keep_both,
    "load_saved": lambda ask: ask.desk.catch_up(keep_mine=False),
    "download": _download,
    "name_classes": lambda ask: ask.desk.name_classes(ask["text"]),
    "rename": lambda ask: ask.desk.rename(ask["key"], ask["text"]),
    "merge": lambda ask: ask.desk.rename(ask["key"], ask["text"], merge=True),
    "remove_class": lambda ask: ask.desk.remove_class(ask["key"]),
    "move_photo": lambda ask: ask.desk.move_photo(ask["id"], ask["key"]),
    "remove_photo": lambda ask: ask.desk.remove_photo(ask["id"]),
    "begin_upload": _begin_upload,
    "plan_folder": _plan_folder,
    "plan_example": _plan_example,
    "teach": lambda ask: ask.desk.teach(ask.photo, ask["key"], ask["batch"]),
    "heap": lambda ask: ask.desk.add_to_heap(ask.photo, ask["batch"]),
    "leave_out": _leave_out,
    "answer_question": lambda ask: ask.desk.answer_question(ask["id"], ask.details.get("key")),
    "clear_heap": lambda ask: ask.desk.clear_heap(),
    "try": lambda ask: _try(ask, ask.photo),
    "show_trial": _show_trial,
    "sample": _sample,
    "correct": _correct,
    "say_unknown": lambda ask: ask.desk.say_unknown(ask["value"]),
    "use": lambda ask: ask.desk.use(ask["adapter"]),
    "train": lambda ask: ask.desk.train(ask["adapter"]),
    "cancel": _cancel,
    "set_reject": lambda ask: ask.desk.set_reject(ask["value"] / 100),
    "add_region": lambda ask: ask.desk.add_region(ask["box"]),
    "remove_region": lambda ask: ask.desk.remove_region(ask["id"]),
}
