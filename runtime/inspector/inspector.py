"""`Inspector`: good parts in; a verdict and a heat map out."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, overload

from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.bundle import read_thumbnail
from fewclip.runtime.classifier.gathering import Labels
from fewclip.runtime.encoder.encoder import Encoder, PathLike, towers_of
from fewclip.runtime.encoder.preprocess import Crop
from fewclip.runtime.images.image import ImageLike, Images, each_image, is_image
from fewclip.runtime.inspector import evaluation, teaching
from fewclip.runtime.inspector.fitted import Fitted, restore_fitted
from fewclip.runtime.inspector.reading import patch_rules
from fewclip.runtime.inspector.results import Inspection, InspectionReport
from fewclip.runtime.inspector.settings import (
    DEFAULT_REJECT,
    GOOD,
    Regions,
    check_reject,
    check_settings,
    inspection_label,
)
from fewclip.runtime.inspector.state import KIND, State
from fewclip.runtime.keeper import Keeper, edit_keeper, load_keeper
from fewclip.runtime.progress import Progress
from fewclip.runtime.results import Example


def _several(ids: str | Iterable[str]) -> list[str]:
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]


class Inspector:
    """Every change is all or nothing, and threads may predict while another teaches.

    See docs/inspection.md.
    """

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
    ) -> None:
        encoder = encoder if isinstance(encoder, Encoder) else Encoder(encoder)
        towers = towers_of(encoder)
        settings = check_settings(patch_rules(towers), reject, regions, size, range)
        self._keeper = Keeper(encoder, Fitted(towers, State(settings, settings.range)), restore_fitted)

    def __copy__(self) -> "Inspector":
        return inspector_around(copy.copy(self._keeper), type(self))

    @property
    def _state(self) -> State:
        return self._keeper.fitted.state

    def _change(self, change: Callable[[State], State]) -> None:
        with self._keeper.changing:
            old, fitted = self._state, Fitted(self._keeper.towers, change(self._state))
            if fitted.state.memory is not old.memory or fitted.state.settings != old.settings:
                fitted.warn_of_weakness()
            self._keeper.fitted = fitted

    @property
    def encoder(self) -> Encoder:
        """What turns photos into patches for this inspector."""
        return self._keeper.encoder

    @property
    def labels(self) -> list[str]:
        """`good`, and then the named defects in the order in which they came."""
        return self._state.labels

    @property
    def examples(self) -> list[Example]:
        """The photos that were taught, good and defective."""
        return list(self._state.examples)

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's keywords. `range` is the one in use, even if it was taken from the photos."""
        return asdict(self._state.settings) | {"range": self._state.levels}

    @property
    def regions(self) -> dict[str, Crop]:
        """Each region's (x, y, width, height) in fractions. Without any, the whole frame is inspected."""
        return dict(self._state.settings.regions)

    @property
    def size(self) -> int:
        """The working size: a frame, or a region, is scaled to about size x size pixels in its own shape."""
        return self._state.settings.size

    @property
    def threshold(self) -> float | None:
        """The score past which a part fails. None until there is a good photo."""
        fitted = self._keeper.fitted
        return fitted.threshold if fitted.state.memory else None

    @property
    def reject(self) -> float:
        """The share of good parts that may fail. It can be set, and needs no refit."""
        return self._state.settings.reject

    @reject.setter
    def reject(self, rate: float) -> None:
        self._change(lambda old: replace(old, settings=replace(old.settings, reject=check_reject(rate))))

    def thumbnail(self, example_id: str) -> bytes | None:
        """An example's small JPEG, if there is one."""
        return read_thumbnail(self._state.thumbnails, example_id)

    def fit(self, images: Images, *, progress: Progress | None = None) -> "Inspector":
        """Replace the examples with good photos. Folders beside one named `good` hold named defects."""
        found, labels = teaching.gather_for_fit(images)
        with self._keeper.changing:
            empty = State(self._state.settings, None)
            fitted, _ = teaching.taught(self._keeper.towers, empty, found, labels, False, progress)
            self._keeper.fitted = fitted
        return self

    def add(self, images: Images, label: Labels = GOOD, *, progress: Progress | None = None) -> list[str]:
        """Learn more good photos or, under another label, what a defect is called. Returns their ids."""
        found, labels = teaching.gather(images, label)
        with self._keeper.changing:
            self._keeper.fitted, ids = teaching.taught(
                self._keeper.towers, self._state, found, labels, True, progress
            )
        return ids

    def remove(self, ids: str | Iterable[str] | None = None, *, label: str | None = None) -> None:
        """Forget examples by id, or all those of a label."""
        if ids is not None and label is None:
            self._change(lambda old: old.without(old.known(_several(ids))))
        elif label is not None and ids is None:
            self._change(lambda old: old.without(old.ids_of(inspection_label(label))))
        else:
            raise FewclipError("remove takes example ids or a label", "give exactly one of the two")

    def relabel(
        self, ids: str | Iterable[str] | None = None, to: str | None = None, *, label: str | None = None
    ) -> None:
        """Move defects, by id or all those of a `label`, `to` another name."""
        if ids is not None and label is None:
            self._change(lambda old: old.relabelled(old.known(_several(ids)), inspection_label(to)))
        elif label is not None and ids is None:
            self._change(
                lambda old: old.relabelled(old.ids_of(inspection_label(label)), inspection_label(to))
            )
        else:
            raise FewclipError("relabel takes example ids or a label", "give exactly one of the two")

    def rename(self, old: str, new: str) -> None:
        """Change a defect's name."""
        with self._keeper.changing:
            if inspection_label(old) != inspection_label(new) in self.labels:
                raise FewclipError(
                    f"there is a label {new!r} already", "choose another, or join them with relabel"
                )
            self.relabel(label=old, to=new)

    @overload
    def predict(self, images: ImageLike) -> Inspection: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, images: Iterable[ImageLike]) -> list[Inspection]: ...
    def predict(self, images: Images) -> Inspection | list[Inspection]:
        """One photo gives one inspection, and a list gives a list. A photo that cannot be read raises."""
        results = []
        for result in self.predict_iter(images):
            if isinstance(result, FewclipError):
                raise result
            results.append(result)
        return results[0] if is_image(images) else results

    def predict_iter(self, images: Images) -> Iterator[Inspection | FewclipError]:
        """Lazily and in order: each photo's inspection, or its error.

        A long list is read ahead, on all cores. An iterator, which may be a camera, is asked for a photo only
        once the last answer has been taken. Each photo meets the inspector as it is by then.
        """
        _ = self._keeper.fitted.scorer  # raises now if there is no good photo
        yield from self._keeper.fitted.reader.each(
            lambda image: self._keeper.fitted.inspect(image), each_image(images)
        )

    def evaluate(
        self, images: Images | None = None, labels: Labels | None = None, *, progress: Progress | None = None
    ) -> InspectionReport:
        """Score a folder (`good/`, and a folder for each defect), or photos and their labels.

        With neither, leave each good photo out, and name those that look defective.
        """
        if images is None and labels is None:
            return evaluation.leave_one_out(self._keeper.fitted)
        return evaluation.on_test_set(self._keeper.fitted, *teaching.gather(images, labels), progress)

    def save(self, path: PathLike, slim: bool = False, *, force: bool = False) -> None:
        """Write a bundle. Replacing examples or changes that this inspector has not seen takes `force`."""
        self._keeper.save(path, slim, force)

    @classmethod
    def load(
        cls,
        path: PathLike,
        encoder: Encoder | PathLike | None = None,
        *,
        device: str = "auto",
        threads: int | None = None,
    ) -> "Inspector":
        """Open a bundle, with its own encoder or any other export of the same model."""
        return inspector_around(load_keeper(path, restore_fitted, encoder, device, threads, KIND), cls)

    @classmethod
    @contextlib.contextmanager
    def edit(
        cls, path: PathLike, *, device: str = "auto", threads: int | None = None
    ) -> Iterator["Inspector"]:
        """Load, change and save a bundle while other writers wait. An exception saves nothing."""
        with edit_keeper(path, restore_fitted, device, threads, KIND) as keeper:
            yield inspector_around(keeper, cls)


def keeper_of(inspector: Inspector) -> Keeper[Fitted]:
    """The inside of an inspector, for the rest of fewclip. It is no part of the public surface."""
    return inspector._keeper


def inspector_around(keeper: Keeper[Fitted], kind: type[Inspector] = Inspector) -> Inspector:
    """The reverse of `keeper_of`."""
    inspector = kind.__new__(kind)
    inspector._keeper = keeper
    return inspector
