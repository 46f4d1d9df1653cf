"""Finding and counting objects: a frame's boxes as they are proposed, changed and taught."""

from collections.abc import Mapping
from secrets import token_hex

from fewclip.demo import example_set
from fewclip.demo.photos import Kept, Photo
from fewclip.demo.work.actions import action
from fewclip.demo.work.desk import Desk, Lesson
from fewclip.demo.work.uploads import laid_out
from fewclip.demo.work.values import Box, Loose, Marks, Work, counted
from fewclip.runtime import Detector, FewclipError, labelled_frames

_UNNAMED = "object"
_LABEL_FILES = (".json", ".xml", ".txt", ".yaml", ".yml", ".names", ".csv")


def _relabelled(marks: Marks | None, old: str, new: str | None) -> Marks | None:
    """Without a `new` label, the old one's boxes go."""
    return marks and tuple((given, box) for label, box in marks if (given := new if label == old else label))


class ObjectDesk(Desk[Detector]):
    MODEL = Detector
    example_lessons = staticmethod(example_set.trays)
    sample = staticmethod(example_set.tray_sample)
    _last_key: str | None = None  # of the class that the next box gets
    _received: Mapping[str, tuple[Kept, ...]] = {}  # the files of a labelled set that is on its way

    def _join(self, draft: Work[Detector], old: str, new: str) -> None:
        if new not in draft.model.labels:
            self._rename(draft, old, new)
        elif old in draft.model.labels:
            draft.model.relabel(label=old, to=new)

    def _settle(self, draft: Work[Detector]) -> None:
        """Boxes that are not taught yet follow their class through a rename or a removal."""
        for old, key in self.work.keys.items() if draft.heap else ():
            if (new := draft.classes.get(key)) != old:
                heap = draft.heap.items()
                draft.heap = {
                    k: loose._replace(marks=_relabelled(loose.marks, old, new)) for k, loose in heap
                }
        super()._settle(draft)

    @property
    def can_answer(self) -> bool:
        return bool(self.model.labels)

    def boxed_frames(self) -> list[tuple[Kept, Marks]]:
        taught = {kept.digest: (kept, tuple(self.model.boxes(id))) for id, kept in self.work.photos.items()}
        changed = {
            key: (one.photo, one.marks) for key, one in self.work.heap.items() if one.marks is not None
        }
        return list((taught | changed).values())

    def marks(self) -> tuple[str, Marks]:
        """The boxes of the frame on trial, and whether they are "changed", "taught" or "proposed"."""
        loose = self.work.heap.get(self.photo.digest)
        if loose and loose.marks is not None:
            return "changed", loose.marks
        if ids := [id for id, kept in self.work.photos.items() if kept.digest == self.photo.digest]:
            return "taught", tuple(self.model.boxes(ids[0]))
        trial = self.trial()
        return "proposed", tuple((one.label, one.box) for one in trial.answer.objects) if trial else ()

    def _mark(self, number: int) -> tuple[str, Box]:
        if not 0 <= number < len(marks := self.marks()[1]):
            raise FewclipError("that box has been removed already")
        return marks[number]

    def _change_mark(self, what: str, number: int | None, mark: tuple[str, Box] | None) -> None:
        """A changed frame waits in the heap until it is taught, so trying another loses nothing."""
        numbered = dict(enumerate(self.marks()[1])) | {number: mark}
        marks = tuple(one for one in numbered.values() if one)
        with self.changing(what) as draft:
            draft.heap[self.photo.digest] = Loose(self.set_aside(self.photo), marks=marks)
            draft.list_classes([label for label, _ in marks])
        if mark:
            self._last_key = self.work.keys[mark[0]]

    @action
    def put_object(self, box: Box, number: int | None = None) -> None:
        """Draw a box, of the class that was used last, or with its `number` move one."""
        if number is not None:
            self._change_mark("Moved a box", number, (self._mark(number)[0], box))
        else:
            own = [
                c for c in self.work.keys if not (example_set.names(c) and self.would_mix(self.photo.name))
            ]
            label = self.work.classes.get(self._last_key or "") or next(iter(own), _UNNAMED)
            self._change_mark(f"Drew a box of “{label}”", None, (label, box))

    @action
    def rename_object(self, number: int, text: str) -> None:
        label = self._clean(text)
        self._change_mark(f"Named a box “{label}”", number, (label, self._mark(number)[1]))

    @action
    def remove_object(self, number: int) -> None:
        self._change_mark(f"Removed a box of “{self._mark(number)[0]}”", number, None)

    def _teach_frames(self, what: str, lessons: list[Lesson]) -> None:
        """A frame that was taught before gets these boxes in place of its old ones."""
        self.check_room(len(lessons))
        batch = token_hex(4)
        if self.would_mix(lessons[0].photo.name):
            self.put_example_away(batch)
        with self.changing(what, batch) as draft:
            self._learn(draft, "Learning the frames", lessons)
            for lesson in lessons:
                draft.heap.pop(lesson.photo.digest, None)

    @action
    def teach_frame(self) -> Photo | None:
        """Teach the frame on trial with the boxes that it shows, and go on to the next one that waits."""
        marks = self.marks()[1]
        what = f"Taught a frame with {counted(len(marks), 'box')}"
        self._teach_frames(what, [Lesson(self.set_aside(self.photo), marks)])
        return self.open_photo(next(iter(self.work.heap))) if self.work.heap else self.show_trial()

    @action
    def receive(self, photo: Photo, upload: str) -> None:
        """One file of a labelled set, which may be its labels."""
        earlier = self._received.get(upload, ())
        self._received = {upload: (*earlier, self.set_aside(photo, beside=earlier))}

    @action
    def teach_set(self, batch: str) -> None:
        """Teach the labelled set whose files have come."""
        files, self._received = {kept.name: kept for kept in self._received.get(batch, ())}, {}
        with laid_out((kept.read() for kept in files.values()), self.scratch) as (folder, names):
            frames = {names[frame.path]: frame for frame in labelled_frames(folder)}
        if not any(frame.boxes for frame in frames.values()):
            raise FewclipError(
                "that folder has no boxes", "choose a COCO, YOLO or VOC set, or press Add frames"
            )
        lessons = [
            Lesson(files[n], tuple((one.label, one.box) for one in f.boxes)) for n, f in frames.items()
        ]
        self._teach_frames(f"Taught {counted(len(lessons), 'frame')}", lessons)
        for name in files:
            is_used = name in frames or name.lower().endswith(_LABEL_FILES)
            self.screen.uploads.account_for(
                name, None if is_used else "not a frame of the set's training part"
            )

    @action
    def expect_counts(self, wanted: bool) -> None:
        """Make the counts of the frame on trial those that every frame must have, or drop that check."""
        labels = [label for label, _ in self.marks()[1]] if wanted else None
        expect = None if labels is None else {label: labels.count(label) for label in self.model.labels}
        self.configure("Set the expected counts" if wanted else "Dropped the expected counts", expect=expect)
