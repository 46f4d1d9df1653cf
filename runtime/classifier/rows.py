"""Rows of features that a caller has encoded: checking them, and telling how their photos were read."""

from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError, warn
from fewclip.runtime.classifier.features import Features, cut_rows
from fewclip.runtime.classifier.state import State
from fewclip.runtime.encoder.preprocess import crops_centre
from fewclip.runtime.encoder.towers import SWEPT, Towers

#: The hashes of the latest rows that classifiers have made of centre crops. Nothing in a row shows that.
_CENTRED: deque[int] = deque(maxlen=200_000)


def handed_out(state: State, rows: Array) -> Array:
    """A classifier's own rows, noted so that they are known when they come back."""
    if state.centred and not state.settings.centre_crop:
        _CENTRED.extend([hash(row.tobytes()) for row in rows])
    return rows


def _as_rows(vectors: Any, width: int) -> Array:
    try:
        array = np.atleast_2d(np.asarray(vectors, np.float32, order="C"))
    except (TypeError, ValueError) as error:
        raise FewclipError(
            f"the vectors are not numbers in rows ({error})", f"give an (n, {width}) array"
        ) from error
    return np.zeros((0, width), np.float32) if array.shape == (1, 0) else array


def _checked(vectors: Any, whole: Towers, cut: int | None) -> tuple[Array, Array]:
    """The rows, which may be the caller's own gigabytes, and a copy of their vectors at unit length."""
    array, towers = _as_rows(vectors, whole.width), whole.cut(cut)
    widths = sorted({whole.dim, whole.width} if towers is whole else {whole.width, towers.width})
    widths = [towers.width] if cut == SWEPT else widths
    if array.ndim != 2 or array.shape[1] not in widths:
        raise FewclipError(
            f"the vectors have shape {array.shape}, not {' or '.join(f'(n, {w})' for w in widths)}",
            "make them with this classifier's encode" + ", or its encoder's encode_features" * (cut != SWEPT),
        )
    if cut != SWEPT and towers is not whole and array.shape[1] == whole.width:
        array = cut_rows(array, whole.dim, whole.widths, len(towers.widths))
    vector, pooled = array[:, : towers.dim], array[:, towers.dim :]
    lengths = np.sqrt(np.einsum("ij,ij->i", vector, vector))
    largest = np.maximum(pooled.max(axis=1, initial=0), -pooled.min(axis=1, initial=0))
    storable = largest <= np.finfo(np.float16).max
    if (bad := np.flatnonzero(~np.isfinite(lengths) | (lengths == 0) | ~storable)).size:
        raise FewclipError(
            f"vector {bad[0]} holds NaN or infinity, or is all zero", "encode that image again"
        )
    return array, vector / lengths[:, None]


def are_centred(vectors: Any, whole: Towers) -> bool:
    """Whether they are of the checkpoint's centre crop, as all that are as narrow as `encode_image`'s are."""
    rows = _as_rows(vectors, whole.width)
    return rows.shape[-1] == whole.dim or hash(rows[:1].tobytes()) in _CENTRED.copy()  # threads may add


def _warn_if_read_otherwise(vectors: Any, state: State) -> None:
    """Of an encoder's rows that were most likely read in another way than the examples."""
    whole = state.encoder.towers
    rows, crops = _as_rows(vectors, whole.width), crops_centre(whole.manifest.image)
    if not (crops and rows.size and state.examples) or rows.shape[-1] not in (whole.dim, whole.width):
        return
    if not state.centred and rows.shape[-1] == whole.dim:
        warn(
            "encode_image sees each photo's centre, and this classifier all of it; "
            "use encode_features, or fit with centre_crop=True"
        )
    elif state.centred and not state.settings.centre_crop and not are_centred(rows, whole):
        warn(
            "this classifier sees each photo's centre, so its rows must come from its own `encode`, or from "
            "encode_features(centre_crop=True); if they do, say so with configure(centre_crop=True)"
        )


def check_rows(state: State, vectors: Any) -> Array:
    """A float32 copy of an encoder's vectors or features, as rows of the state's tower, which may be cut.

    One row may come without its first axis. The vector in each row gets unit length.
    """
    rows, units = _checked(vectors, state.encoder.towers, state.cut)
    _warn_if_read_otherwise(vectors, state)
    return np.concatenate([units, rows[:, units.shape[1] :]], axis=1)


def features_of(state: State, vectors: Any) -> Features:
    """As `check_rows`, to be kept."""
    rows, units = _checked(vectors, state.encoder.towers, state.cut)
    _warn_if_read_otherwise(vectors, state)
    return replace(Features.of_rows(rows, units.shape[1]), vectors=units)


def one_vector(state: State, vector: Any) -> Array | None:
    """(d,), from a row as `check_rows` takes it, or from the cut tower's vector alone."""
    towers = state.towers
    rows = (
        _checked(vector, towers, None)[1] if np.shape(vector) == (towers.dim,) else check_rows(state, vector)
    )
    return rows[0, : towers.dim] if len(rows) else None
