"""What the kinds of work have in common: photos, regions, the example and the photo on trial."""

import copy
import time
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

from fewclip.demo import example_set
from fewclip.demo.photos import Kept, Photo, preview
from fewclip.demo.work.actions import Question, action, call
from fewclip.demo.work.document import Document
from fewclip.demo.work.values import Box, Loose, M, Marks, Work, counted, quoted
from fewclip.runtime import Example, FewclipError, Inspector, clean_label

MAX_PHOTOS, MAX_HEAP = 2_000, 500
MAX_KEPT_MB = 2_000  # of one visitor's photos in the temporary folder
_AT_ONCE = 64


class Trial(NamedTuple):
    photo: Photo
    model: object
    answer: Any
    milliseconds: float


class Lesson(NamedTuple):
    """A photo, and what it shows."""

    photo: Kept
    truth: str | Marks


class Desk(Document[M]):
    """One kind of work of one visitor."""

    example_lessons: Callable[[], list[tuple[Photo, Any]]]  # what "Load the example" teaches
    sample: Callable[[int], tuple[Photo, str]]  # an untaught photo of the example, and what it shows
    _trial: Trial | None = None
    _checked: tuple[object, Any] = (None, None)

    def _answer(self, photo: Photo) -> Any:
        return self.model.predict(photo)

    def _twin(self, model: M, added: str) -> Example | None:
        """An earlier example that is the same photo as the one just added."""
        picture = model.thumbnail(added)
        twins = (e for e in model.examples if e.id != added and picture and model.thumbnail(e.id) == picture)
        return next(twins, None)

    def _sees_anew(self, settings: dict[str, Any]) -> bool:
        """Whether these settings change what the model sees of the photos that it has."""
        return False

    def collect_jobs(self) -> None:
        """Take up the result of any job that has ended."""

    def cuts(self) -> list[int]:
        """The depths at which a download may cut the tower, the deepest first."""
        return []

    def accuracy(self, model: M) -> float | None:
        """What a download's row says of it."""
        return None

    def boxed_frames(self) -> list[tuple[Kept, Marks]]:
        """The visitor's own boxes, each on its frame."""
        regions, photo = tuple(self.regions.items()), self.screen.photo
        return [(self.set_aside(photo), regions)] if regions and photo else []

    # The photo on trial

    @property
    def can_answer(self) -> bool:
        return bool(self.model.examples)

    def trial(self, photo: Photo | None = None) -> Trial | None:
        """The answer for this photo, or for the one on trial."""
        photo, last = photo or self.screen.photo, self._trial
        if photo is None or not self.can_answer:
            return None
        if last is None or last.photo is not photo or last.model is not self.model:
            start = time.perf_counter()
            answer, spent = self._answer(photo), 1000 * (time.perf_counter() - start)
            first = last.milliseconds if last and last.photo is photo else spent  # a later one reuses work
            self._trial = Trial(photo, self.model, answer, first)
        return self._trial

    @property
    def photo(self) -> Photo:
        if self.screen.photo is None:
            raise FewclipError("there is no photo on trial", "choose one under Try")
        return self.screen.photo

    @action
    def try_photo(self, photo: Photo) -> None:
        """A photo that cannot be read leaves the last one on trial."""
        if self.trial(photo) is None:
            preview(photo)
        self.screen.photo = photo

    @action
    def show_trial(self) -> Photo | None:
        return self.screen.photo and preview(self.screen.photo)

    @action
    def open_photo(self, id: str) -> Photo | None:
        """Put a taught photo on trial, by its example's id, or one of the heap, by its digest."""
        loose = self.work.heap.get(id)
        self.try_photo((loose.photo if loose else self.lesson(self.work, self.example(id)).photo).read())
        return self.show_trial()

    @action
    def try_sample(self, number: int) -> Photo:
        photo, shows = self.sample(number)
        self.try_photo(photo)
        return Photo(preview(photo), f"A new photo of {shows}")

    @property
    def report(self) -> Any:
        """How the model does on its own examples, each held out."""
        if self._checked[0] is not self.model:
            self._checked = self.model, self.model.evaluate() if self.can_answer else None
        return self._checked[1]

    # Photos

    def check_room(self, photos: int) -> None:
        if len(self.model.examples) + photos > MAX_PHOTOS:
            raise FewclipError(f"the demo takes at most {MAX_PHOTOS:,} photos", "remove some first")

    def set_aside(self, photo: Photo, beside: Sequence[Kept] = ()) -> Kept:
        """A frame that teaches many regions is kept once. `beside` are more files that take room."""
        kept = [*self.work.photos.values(), *(loose.photo for loose in self.work.heap.values()), *beside]
        held = {(one.digest, one.name): one for one in kept}
        if sum(one.size for one in held.values()) + len(photo) > MAX_KEPT_MB * 2**20:
            raise FewclipError(f"the demo holds at most {MAX_KEPT_MB:,} MB of photos", "shrink them first")
        return held.get((photo.digest, photo.name)) or Kept(photo, self.scratch)

    def example(self, id: str) -> Example:
        for example in self.model.examples:
            if example.id == id:
                return example
        raise FewclipError("that photo has been removed already")

    def would_mix(self, name: str) -> bool:
        """Whether a photo of this name would be the visitor's first own one among the example's."""
        sources = [example.source for example in self.model.examples]
        return bool(sources) and all(map(example_set.holds, sources)) and not example_set.holds(name)

    def put_example_away(self, batch: str) -> None:
        boxed = {label for loose in self.work.heap.values() for label, _ in loose.marks or ()}
        with self.changing("Put the example away", batch) as draft:
            draft.model = self._new()
            draft.classes = {k: c for k, c in draft.classes.items() if c in boxed or not example_set.names(c)}
        self.say("The example was put away, so that it does not mix with your photos.")

    def file(self, photo: Photo, label: str, batch: str | None, region: str | None = None) -> str:
        """Add a photo, or move it here if it was taught before. Returns the example's id."""
        self.check_room(1)
        heard, grown = len(self.screen.notes), copy.copy(self.model)
        added = grown.add([photo], label, region=region)[0]
        if (twin := self._twin(grown, added)) is None:
            earlier = {example.id for example in self.before(batch)[-1].model.examples}
            labels = [example.label for example in grown.examples if example.id not in earlier]
            what = f"Added {counted(len(labels), 'photo')} to {quoted(list(dict.fromkeys(labels)))}"
            with self.changing(what, batch) as draft:
                draft.model, draft.photos[added] = grown, self.set_aside(photo)
                if region:
                    draft.boxes[added] = self.regions[region]
            return added
        del self.screen.notes[heard:]  # the runtime's warnings of a copy, which is not kept
        if twin.label == label:
            self.say(f"{photo.name} is under “{label}” already.")
        else:
            with self.changing(f"Moved a photo to “{label}”", batch) as draft:
                draft.photos[twin.id] = self.set_aside(photo)
                self._move(draft, [twin.id], label)
            self.say(f"Moved {photo.name} from “{twin.label}” to “{label}”.")
        return twin.id

    @action
    def confirm(self, id: str, batch: str | None = None) -> None:
        """Check does not doubt a photo that the visitor has judged."""
        what = self.work.what if batch and self.work.batch == batch else "Said that a photo is right"
        with self.changing(what, batch) as draft:
            draft.confirmed |= {id}

    @action
    def teach(self, photo: Photo, key: str, batch: str | None = None) -> None:
        self.file(photo, self.work.label(key), batch)

    @action
    def add_to_heap(self, photo: Photo, batch: str | None = None) -> None:
        if len(self.work.heap) >= MAX_HEAP:
            raise FewclipError(f"the demo takes at most {MAX_HEAP} unlabelled photos", "label these first")
        with self.changing("Added unlabelled photos", batch) as draft:
            draft.heap.setdefault(photo.digest, self._loose(photo))

    def _loose(self, photo: Photo) -> Loose:
        preview(photo, 160)  # raises for a file that is no photo
        return Loose(self.set_aside(photo))

    @action
    def clear_heap(self) -> None:
        with self.changing("Put the unlabelled photos away") as draft:
            draft.heap = {}

    @action
    def move_photo(self, id: str, key: str) -> None:
        if (label := self.work.label(key)) != self.example(id).label:
            with self.changing(f"Moved a photo to “{label}”") as draft:
                self._move(draft, [id], label)
                draft.confirmed |= {id}

    @action
    def remove_photo(self, id: str) -> None:
        with self.changing(f"Removed {self.example(id).source}") as draft:
            draft.model.remove(id)

    def lesson(self, work: Work[M], example: Example) -> Lesson:
        """What would teach this example again."""
        if example.id not in work.photos:
            raise FewclipError(
                f"that needs {example.source} itself, and a bundle holds no whole photos",
                "remove the bundle's photos under Teach, and add them again",
            )
        return Lesson(work.photos[example.id], example.label)

    def large(self, example: Example) -> bytes | None:
        """The best picture that there is of an example."""
        if kept := self.work.photos.get(example.id):
            return preview(kept.read(), crop=self.work.boxes.get(example.id))
        return self.model.thumbnail(example.id)

    def _learn(self, draft: Work[M], stage: str, lessons: Sequence[Lesson]) -> list[str]:
        """With progress, and a few dozen photos in memory at a time. Returns their ids."""
        ids: list[str] = []

        def progress(_: str, done: int, total: int) -> None:
            reached = len(ids) + min(_AT_ONCE, len(lessons) - len(ids)) * done // max(total, 1)
            self.screen.meter(stage, reached, len(lessons))

        for start in range(0, len(lessons), _AT_ONCE):
            photos, truths = zip(*lessons[start : start + _AT_ONCE], strict=True)
            ids += draft.model.add([photo.read() for photo in photos], truths, progress=progress)
        if len(ids) == len(lessons):  # which it is unless two files hold one picture
            draft.photos |= {id: lesson.photo for id, lesson in zip(ids, lessons, strict=True)}
        return ids

    @action
    def load_example(self, replace: bool = False) -> Photo | None:
        """In place of the present work, which the visitor is asked about if it is their own."""
        typed = any(not example_set.names(label) and label != Inspector.GOOD for label in self.work.keys)
        taught = any(not example_set.holds(example.source) for example in self.model.examples)
        if (typed or taught or self.work.heap) and not replace:
            yes, no = call(self.load_example, replace=True), call(self.dismiss)
            text = "The example takes the place of your work. Undo brings that back."
            self.question = Question(text, {"Replace my work": yes, "Keep it": no})
            return None
        with self.changing("Loaded the example") as draft:
            draft.model, draft.classes, draft.heap = self._new(), {}, {}
            lessons = [Lesson(self.set_aside(photo), truth) for photo, truth in self.example_lessons()]
            self._learn(draft, "Learning the example", lessons)
        return self.try_sample(0)

    # Settings and regions

    def configure(self, what: str, batch: str | None = None, **settings: Any) -> None:
        """A setting that changes what the model sees of a photo makes it learn every photo again."""
        with self.changing(what, batch) as draft:
            if self.model.examples and self._sees_anew(settings):
                self._learn_again(draft, settings)
            else:
                draft.model.configure(**settings)

    def _learn_again(self, draft: Work[M], settings: dict[str, Any]) -> None:
        lessons = {example.id: self.lesson(draft, example) for example in draft.model.examples}
        draft.model = self.MODEL(self.encoder, **draft.model.settings | settings)
        ids = self._learn(draft, "Learning the photos again", list(lessons.values()))
        renewed = zip(lessons, ids, strict=False)
        draft.confirmed = frozenset(new for old, new in renewed if old in draft.confirmed)

    @property
    def regions(self) -> dict[str, Box]:
        return dict(self.model.settings["regions"] or {})

    def region(self, number: int) -> str:
        """The page names a region by its place, which outlasts a rename."""
        if not 0 <= number < len(self.regions):
            raise FewclipError("that region has been removed already")
        return list(self.regions)[number]

    @action
    def put_region(self, box: Box, number: int | None = None) -> None:
        """Draw a region or, with its `number`, move one."""
        regions = self.regions
        free = next(name for n in count(1) if (name := f"region {n}") not in regions)
        verb, name = ("Drew", free) if number is None else ("Moved", self.region(number))
        self.configure(f"{verb} “{name}”", regions=regions | {name: box})

    @action
    def rename_region(self, number: int, text: str) -> None:
        regions, old, new = self.regions, self.region(number), clean_label(text)
        if new != old and new in regions:
            raise FewclipError(f"there is a region “{new}” already", "type another name")
        renamed = {new if name == old else name: box for name, box in regions.items()}
        self.configure(f"Renamed “{old}” to “{new}”", regions=renamed)

    @action
    def remove_region(self, number: int) -> None:
        others = {name: box for name, box in self.regions.items() if name != self.region(number)}
        self.configure(f"Removed “{self.region(number)}”", regions=others or None)
