"""All that an inspector has been told, how it judges a part by that, and how a bundle stores it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from fewclip.adapters.inspection.calibration import Calibration, hold_out, photos_needed
from fewclip.adapters.inspection.memory import Memory
from fewclip.adapters.inspection.scales import View, unit
from fewclip.adapters.inspection.scorer import Defect, Finding, Scorer
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.examples import Example
from fewclip.runtime.images.image import ImageLike
from fewclip.runtime.inspector import heatmaps
from fewclip.runtime.inspector.inspection import FAIL, PASS, Inspection, RegionResult
from fewclip.runtime.inspector.reader import Frame, Framing, Reader
from fewclip.runtime.inspector.settings import GOOD, Settings, inspection_label
from fewclip.runtime.taught import Taught
from fewclip.runtime.views.pose import Template, corners_of

#: The least cosine of a defect's look with a taught kind's, below which it is of a new kind.
#: Patches that are not centred have more in common, and need the second.
_LEAST_LIKENESS = 0.6, 0.68


def frame_key(example_id: str) -> str:
    """Among the thumbnails, of the whole frame that is kept while there are only a few examples."""
    return f"{example_id}ff"


def _arrays(prefix: str, value: Any) -> dict[str, Array]:
    return {f"{prefix}.{f.name}": np.ascontiguousarray(getattr(value, f.name)) for f in fields(value)}


def _from_arrays(kind: Any, prefix: str, arrays: Mapping[str, Array]) -> Any:
    values = ((f, arrays[f"{prefix}.{f.name}"]) for f in fields(kind))
    return kind(*(value.item() if f.type in (int, float) else value for f, value in values))


@dataclass(frozen=True, eq=False, kw_only=True)
class State(Taught):
    """Named defects touch only `defects`, so the threshold rests on the good photos alone."""

    KIND, SETTINGS = "inspector", Settings

    settings: Settings
    memory: Memory | None = None  # of the good examples, in their order
    held_out: Array | None = None  # the memory's distances from itself, once they have been measured
    defects: dict[str, Defect] = field(default_factory=dict)  # by id
    framing: Framing = field(default_factory=Framing)
    set_aside: tuple[str, ...] = ()  # the sources of the photos that the last fit left out

    clean_label = staticmethod(inspection_label)

    @property
    def good(self) -> list[Example]:
        return [example for example in self.examples if example.label == GOOD]

    @property
    def labels(self) -> list[str]:
        """`good`, and then the named defects."""
        return sorted(super().labels, key=lambda label: label != GOOD)

    def keeping(self, kept: Array) -> "State":
        ids = (state := super().keeping(kept)).ids
        state = replace(state, defects={key: defect for key, defect in self.defects.items() if key in ids})
        good = np.array([example.id in ids for example in self.good], bool)
        if self.memory is None or good.all():
            return state
        return replace(state, memory=self.memory.keeping(good) if good.any() else None, held_out=None)

    def relabelled(self, ids: Collection[str], label: str) -> "State":
        """Only defects change names: too little is kept of a photo to move it to or from the good ones."""
        if any((example.label == GOOD) != (label == GOOD) for example in self.examples if example.id in ids):
            raise FewclipError(
                f"a photo cannot be moved between {GOOD!r} and a defect",
                "remove it, and add it again under the other label",
            )
        return super().relabelled(ids, label)

    def read_with(self) -> dict[str, object]:
        own = {"region": self.settings.boxes, "size": self.settings.size, "ignore": self.settings.ignore}
        return {**own, "align": self.settings.align, **super().read_with()}

    def contents(self) -> Iterator[tuple[str, bytes]]:
        signatures = iter(self.memory.signatures if self.memory else ())
        for example in self.examples:
            row = next(signatures) if example.label == GOOD else self.defects[example.id].look
            yield example.label, row.tobytes()

    def joined(self, other: "State") -> "State":
        mine, theirs = (s.framing.template and s.framing.template.picture.tobytes() for s in (self, other))
        if self.memory and other.examples and (mine, self.framing.shared) != (theirs, other.framing.shared):
            raise FewclipError(
                "each inspector has learned its own way to frame the part",
                "add the other's photos to this one, or start both from copies of one bundle",
            )
        memory = self.memory or other.memory
        if self.memory and other.memory:
            memory = self.memory.joined(other.memory)
        return self.with_examples(
            other.examples,
            other.thumbnails,
            memory=memory,
            held_out=self.held_out if memory is self.memory else None,
            defects=self.defects | other.defects,
            framing=self.framing if self.memory else other.framing,
        )

    def own_parts(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = self.memory.arrays() if self.memory else {}
        if self.held_out is not None:
            arrays["held_out"] = self.held_out
        for key, defect in self.defects.items():
            arrays |= _arrays(f"defect.{key}", defect)
        arrays |= _arrays("template", self.framing.template) if self.framing.template else {}
        return {
            "shared": self.framing.shared,
            "shapes": self.framing.shapes,
            "set_aside": self.set_aside,
        }, arrays

    def with_own_parts(self, header: dict[str, Any], arrays: dict[str, Array]) -> "State":
        defects = [example.id for example in self.examples if example.label != GOOD]
        template = _from_arrays(Template, "template", arrays) if "template.picture" in arrays else None
        return replace(
            self,
            memory=Memory.from_arrays(arrays) if self.good else None,
            held_out=arrays.get("held_out"),
            defects={key: _from_arrays(Defect, f"defect.{key}", arrays) for key in defects},
            framing=Framing(header["shared"], tuple(map(tuple, header["shapes"])), template),
            set_aside=tuple(header["set_aside"]),
        )

    # Answering

    def fitted(self, earlier: "State | None" = None) -> "State":
        """The good photos are held out now. The indexes wait for their first use."""
        if self.memory is None:
            return self
        state = self
        if self.held_out is None:
            state = replace(self, held_out=hold_out(self.memory, self.reader.side))
        is_new = earlier and (self.memory is not earlier.memory or self.settings != earlier.settings)
        if is_new and state.weakness:
            warn(state.weakness, setting="reject")
        return state

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.towers, self.settings, self.levels, self.framing)

    @cached_property
    def calibration(self) -> Calibration:
        """Raises if there is no good photo."""
        if self.memory is None or self.held_out is None:
            raise FewclipError("the inspector has no good photos", "fit it on some, or add one as 'good'")
        return Calibration(self.memory, self.held_out)

    @cached_property
    def untaught(self) -> Scorer:
        """It knows the good photos alone."""
        return Scorer(self.calibration, self.reader.side, self.towers.threads)

    @cached_property
    def scorer(self) -> Scorer:
        return self.untaught.knowing(self.defects.values())

    @cached_property
    def threshold(self) -> float:
        return self.settings.threshold or self.calibration.threshold(self.settings.reject)

    @property
    def weakness(self) -> str | None:
        """Why the threshold may not hold the rate, if there are too few photos for it."""
        reject, count = self.settings.reject, len(self.calibration.counted)
        if count >= photos_needed(reject) or self.settings.threshold:
            return None
        given = f"{count} among its {len(self.good)}" if count < len(self.good) else count
        worth = "an estimate" if count > 1 else "a rough guess"
        return (
            f"too few good photos for reject={reject:g}: it needs {photos_needed(reject)} distinct ones "
            f"and has {given}, so the threshold is {worth}; add photos"
        )

    @cached_property
    def named(self) -> tuple[list[str], Array]:
        """The name of each kind of defect that was taught, and its look."""
        looks: dict[str, list[Array]] = {}
        for example in self.examples:
            if defect := self.defects.get(example.id):
                looks.setdefault(example.label, []).append(defect.look)
        return list(looks), unit(np.array([np.sum(own, axis=0) for own in looks.values()]))

    @property
    def least_likeness(self) -> float:
        return _LEAST_LIKENESS[not self.reader.rules.centring]

    def _name(self, region: int, finding: Finding) -> str | None:
        if finding.score <= self.threshold or not self.defects:
            return None
        likeness = self.named[1] @ self.scorer.look(region, finding)
        return self.named[0][int(likeness.argmax())] if likeness.max() >= self.least_likeness else None

    def judge(self, frame: Frame, views: Sequence[View]) -> Inspection:
        """A frame that holds no whole part scores at least twice the threshold."""
        settings, threshold, canvas = self.settings, self.threshold, frame.canvas
        findings = list(map(self.scorer.find, range(len(views)), views))
        least = 2.0 * threshold * bool(frame.reason)
        results, spots = [], []
        for region, box in enumerate(settings.boxes):
            score = findings[region].score if findings else least
            name = None if frame.reason else self._name(region, findings[region])
            corners = canvas.corners(box) if canvas else corners_of(box)
            results.append(RegionResult(FAIL if score > threshold else PASS, score, name, corners))
            if findings and score > threshold:
                spots += heatmaps.boxes_of(findings[region].heat, box, threshold)
        boxes = [box for _, box in sorted(spots, reverse=True)[: heatmaps.MAX_BOXES]]
        heats = [finding.heat for finding in findings]
        heat = heatmaps.joined(heats, settings.boxes) if heats else np.zeros((1, 1), np.float32)
        worst = max(results, key=lambda result: result.score)
        return Inspection(
            verdict=FAIL if frame.reason else worst.verdict,
            score=max(worst.score, least),
            threshold=threshold,
            heatmap=heatmaps.in_frame(heat, canvas) if canvas else heat,
            boxes=tuple(heatmaps.around(canvas.corners(box)) if canvas else box for box in boxes),
            defect=worst.defect,
            regions=dict(zip(settings.regions, results, strict=False)),
            pose=canvas.pose if canvas else None,
            reason=frame.reason,
            version=self.version,
            range=self.levels,
        )

    def inspect(self, image: ImageLike) -> Inspection | FewclipError:
        """A bad image gives its error; a bad device raises."""
        try:
            frame = self.reader.open(image)
        except FewclipError as error:
            return FewclipError(error.problem, error.remedy)  # anew, as the traceback holds the decoded image
        return self.judge(frame, self.reader.views(frame))
