"""`Inspector`: good parts in; a verdict and a heat map out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fewclip.base.errors import FewclipError
from fewclip.runtime.answers import counted
from fewclip.runtime.encoder.encoder import Encoder, PathLike
from fewclip.runtime.encoder.patch_grid import each_frame
from fewclip.runtime.examples import Labels
from fewclip.runtime.images.image import Images, each_image
from fewclip.runtime.inspector import lessons, report, sets
from fewclip.runtime.inspector.inspection import FAIL, Inspection
from fewclip.runtime.inspector.report import InspectionReport
from fewclip.runtime.inspector.settings import DEFAULT_REJECT, GOOD
from fewclip.runtime.inspector.state import State
from fewclip.runtime.model import Model
from fewclip.runtime.progress import Progress
from fewclip.runtime.views.regions import Regions, region_named


class Inspector(Model[State, Inspection]):
    """Passes or fails a part, from photos of good ones. See docs/inspection.md."""

    KIND, STATE, ANSWER = State.KIND, State, Inspection
    REFIT_KEYWORDS = ("good",)
    #: The label of a good photo. Any other names a defect.
    GOOD = GOOD

    def __init__(
        self,
        encoder: Encoder | PathLike,
        reject: float = DEFAULT_REJECT,
        regions: Regions | None = None,
        *,
        size: int | None = None,
        range: Sequence[float] | None = None,
        threshold: float | None = None,
        ignore: Iterable[Sequence[float]] = (),
        align: bool = True,
    ) -> None:
        super().__init__(encoder, locals())

    @property
    def size(self) -> int:
        """The working size: a frame, or a region, is scaled to about size x size pixels in its own shape."""
        return self._state.settings.size

    @property
    def threshold(self) -> float | None:
        """The score past which a part fails. None without a good photo. Set None to follow `reject`."""
        state = self._state
        return state.threshold if state.memory else None

    @threshold.setter
    def threshold(self, score: float | None) -> None:
        self.configure(threshold=score)

    @property
    def set_aside(self) -> list[str]:
        """The photos that the last fit left out, as odd or blank. `add` teaches an odd one on purpose."""
        return list(self._state.set_aside)

    @property
    def reject(self) -> float:
        """The share of good parts that may fail. It can be set, and needs no refit."""
        return self._state.settings.reject

    @reject.setter
    def reject(self, rate: float) -> None:
        self.configure(reject=rate)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"threshold": self.threshold, "moves": bool(self._state.framing.template)}

    def summary(self) -> str:
        good, threshold = len(self._state.good), self.threshold
        parts = [counted(good, "good photo")]
        parts += [f"{len(self.examples) - good} of named defects"] * (good < len(self.examples))
        parts += [f"{len(self.set_aside)} set aside"] * bool(self.set_aside)
        parts += ["aligning the part"] * bool(self._state.framing.template)
        why = "as set" if self._state.settings.threshold else f"for reject {self.reject:g}"
        parts += [] if threshold is None else [f"threshold {threshold:.2f} {why}"]
        return f"an inspector with {', '.join(parts)}"

    def _refitted(self, state: State, images: Images | None, progress: Progress | None, **more: Any) -> State:
        if images is not None:
            empty = replace(state.emptied(), set_aside=())
            return lessons.taught(empty, *sets.gather_for_fit(images, **more), progress, fitting=True)
        if not state.memory:
            raise FewclipError("there are no good photos", "give a folder of them")
        return state

    def fit(
        self, images: Images, *, good: sets.GoodNames = None, progress: Progress | None = None
    ) -> "Inspector":
        """Replace the examples with good photos. Folders beside the `good` one hold named defects."""
        return self.refit(images, good=good, progress=progress)

    def add(
        self,
        images: Images,
        label: Labels | None = None,
        *,
        region: str | None = None,
        progress: Progress | None = None,
    ) -> list[str]:
        """Learn more good photos or, under another label, a defect, which then fails. Returns their ids.

        `region` is where the defect lies; without it, the region that scores worst.
        """
        found, labels = sets.gather_for_fit(images) if label is None else sets.gather(images, label)
        place = None if region is None else list(self.regions).index(region_named(self.regions, region))
        return self._change("add", lambda old: lessons.taught(old, found, labels, progress, region=place))

    def failure(self, error: FewclipError) -> dict[str, Any]:
        """A photo that cannot be read fails, so that no script takes it for a pass."""
        return {"verdict": FAIL, **super().failure(error)}

    def predict_iter(self, images: Images) -> Iterator[Inspection | FewclipError]:
        """Each photo meets the inspector as it is by then."""
        _ = self._state.scorer  # raises now if there is no good photo
        yield from each_frame(
            self.encoder.towers, lambda image: self._state.inspect(image), each_image(images)
        )

    def evaluate(
        self,
        images: Images | None = None,
        labels: Labels | None = None,
        *,
        good: sets.GoodNames = None,
        progress: Progress | None = None,
    ) -> InspectionReport:
        """Score a folder (`good/`, and a folder for each defect), or photos and their labels.

        With neither, leave each good photo out, and name those that look defective.
        """
        if images is None and labels is None:
            return report.leave_one_out(self._state)
        return report.on_test_set(self._state, *sets.gather(images, labels, good), progress)
