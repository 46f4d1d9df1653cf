"""`Detector`: a few frames with boxes in; each object's box and class, and their counts, out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fewclip.base.errors import FewclipError
from fewclip.runtime.answers import counted
from fewclip.runtime.detector import lessons, report
from fewclip.runtime.detector.detection import Detection
from fewclip.runtime.detector.report import DetectionReport
from fewclip.runtime.detector.state import State
from fewclip.runtime.encoder.encoder import Encoder, PathLike
from fewclip.runtime.encoder.patch_grid import each_frame
from fewclip.runtime.images.image import Images, each_image
from fewclip.runtime.model import Model
from fewclip.runtime.progress import Progress
from fewclip.runtime.views.regions import Box, Regions


class Detector(Model[State, Detection]):
    """Finds, names and counts objects. An example is a frame with its boxes. See docs/detection.md."""

    KIND, STATE, ANSWER = State.KIND, State, Detection
    REFIT_KEYWORDS = ("boxes",)

    def __init__(
        self,
        encoder: Encoder | PathLike,
        expect: Mapping[str, int | None] | None = None,
        regions: Regions | None = None,
        *,
        size: int | None = None,
        range: Sequence[float] | None = None,
    ) -> None:
        super().__init__(encoder, locals())

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"size": self.size}

    @property
    def size(self) -> int | None:
        """The working size: a frame is scaled to about size x size pixels. The first boxes choose it."""
        return self._state.size

    @property
    def unboxed(self) -> dict[str, int]:
        """The ids of the frames in which objects seem to have been left without a box, and how many."""
        return dict(self._state.unboxed)

    def boxes(self, example_id: str) -> list[tuple[str, Box]]:
        """A taught frame's labels and boxes."""
        return list(self._state.pair(example_id)[1].boxes)

    def describe(self) -> dict[str, Any]:
        """`classes` has each label's number of boxes."""
        return super().describe() | {"classes": dict(self._state.counts), "frames": len(self.examples)}

    def summary(self) -> str:
        boxes, frames = counted(self._state.counts.total(), "box"), counted(len(self.examples), "frame")
        at_size = f", at size {self.size}" if self.size else ""
        return f"a detector of {counted(len(self.labels), 'class')}, from {boxes} in {frames}{at_size}"

    def _refitted(self, state: State, images: Images | None, progress: Progress | None, **more: Any) -> State:
        if images is not None:
            state = lessons.taught(state.emptied(), lessons.gather(images, more.get("boxes")), progress)
        if not state.labels:
            raise FewclipError("there are no boxes", "give frames labelled as COCO, YOLO or Pascal VOC")
        for label in state.settings.expect:
            state.index(label)
        return state

    def fit(self, images: Images, boxes: Any = None, *, progress: Progress | None = None) -> "Detector":
        """Replace the examples with a labelled set's frames, or with frames and a list of boxes for each."""
        return self.refit(images, boxes=boxes, progress=progress)

    def add(
        self,
        images: Images,
        boxes: Any = None,
        *,
        region: str | None = None,
        progress: Progress | None = None,
    ) -> list[str]:
        """Learn a frame and its (label, box) pairs, or several as `fit` does. Returns their ids.

        A frame that was taught before is replaced, which corrects it.
        """
        if region is not None:
            raise FewclipError("a detector is taught whole frames", "leave the region out")
        given = lessons.gather(images, boxes)
        return self._change("add", lambda old: lessons.taught(old, given, progress))

    def correct(self, example_id: str, boxes: Iterable[Any]) -> str:
        """Give a taught frame other boxes, without its photo. Returns the frame's new id."""
        checked = lessons.check_pairs(boxes)
        return self._change("correct", lambda old: old.corrected(example_id, checked))[0]

    def failure(self, error: FewclipError) -> dict[str, Any]:
        return ({"verdict": "fail"} if self._state.settings.expect else {}) | super().failure(error)

    def predict_iter(self, images: Images) -> Iterator[Detection | FewclipError]:
        """Each frame meets the detector as it is by then."""
        self._state.require_finder()
        yield from each_frame(
            self.encoder.towers, lambda image: self._state.detect(image), each_image(images)
        )

    def evaluate(
        self, images: Images | None = None, boxes: Any = None, *, progress: Progress | None = None
    ) -> DetectionReport:
        """Score frames, given as to `fit`. Without any, hold out the taught frames in turn."""
        if images is None:
            return report.held_out(self._state, progress)
        return report.on_test_set(self._state, lessons.gather(images, boxes, testing=True), progress)
