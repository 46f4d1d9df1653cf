"""What a state keeps of its photos: a vector for each, and pooled features and views where it has them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fewclip.adapters.gaussian_process.scenes import Origins
from fewclip.base.arrays import Array

_ROOM = 1.25  # of the pooled features' size: memory that is set aside, against how often they are copied


def _rounded(values: Array) -> Array:
    """To the float16 of a state file, so that saving changes no answer."""
    # Asked for in float16, a ufunc rounds through a small buffer; `astype` would copy the whole array.
    rounded: Array = np.positive(values, out=np.empty(values.shape, np.float32), dtype=np.float16)
    return rounded


def cut_rows(rows: Array, dim: int, widths: Sequence[int], kept: int) -> Array:
    """(..., D) rows as a cut tower gives them: the group that follows the first `kept`, then those."""
    start = dim + sum(widths[:kept])
    last = rows[..., start : start + widths[kept]]
    lengths = np.maximum(np.linalg.norm(last, axis=-1, keepdims=True), 1e-12)
    return np.concatenate([last / lengths, rows[..., dim:start]], axis=-1)


@dataclass(frozen=True, eq=False)
class _Room:
    """An array with spare rows, so that an `add` does not copy the earlier ones. No row is written twice."""

    rows: Array
    claims: dict[int, object] = field(default_factory=dict)  # by first row; two copies may both want it

    def takes(self, start: int, count: int) -> bool:
        """Whether these rows are free. They then belong to the caller."""
        claim = object()
        return start + count <= len(self.rows) and self.claims.setdefault(start, claim) is claim


@dataclass(frozen=True, eq=False)
class Features:
    """Only the photos marked `wide` have rows in `pooled` and `views`; the others came as bare vectors."""

    vectors: Array  # (n, d)
    wide: Array  # (n,) bool, m of them true
    pooled: Array  # (m, D - d)
    views: Array  # (m, v, D)
    origins: Origins
    room: _Room | None = None  # which `pooled` is the start of

    @classmethod
    def of_rows(cls, rows: Array, dim: int, views: Array | None = None) -> "Features":
        """From (n, d) or (n, D) rows, and their (n, v, D) views."""
        views = rows[:, None][:, :0] if views is None else views
        wide = np.full(len(rows), rows.shape[1] > dim or views.shape[1] > 0)
        count = int(wide.sum())
        vectors = np.ascontiguousarray(rows[:, :dim])
        origins = Origins.unknown(len(rows))
        return cls(vectors, wide, _rounded(rows[:count, dim:]), _rounded(views[:count]), origins)

    @classmethod
    def empty(cls, dim: int) -> "Features":
        return cls.of_rows(np.zeros((0, dim), np.float32), dim)

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def all_wide(self) -> bool:
        return len(self.pooled) == len(self)

    def rows(self) -> Array:
        """(n, D) or, if a photo has only its vector, (n, d)."""
        return np.concatenate([self.vectors, self.pooled], axis=1) if self.all_wide else self.vectors.copy()

    def narrowed(self) -> "Features":
        """The vectors alone."""
        return replace(Features.of_rows(self.vectors, self.vectors.shape[1]), origins=self.origins)

    def taking(self, kept: Array) -> "Features":
        """Only the photos at these indices."""
        places = (np.cumsum(self.wide) - 1)[kept][self.wide[kept]]
        return Features(
            self.vectors[kept],
            self.wide[kept],
            self.pooled[places],
            self.views[places],
            self.origins.taking(kept),
        )

    def with_views(self, count: int) -> "Features":
        """With this many views. Where there are none, each is the photo itself."""
        if count == self.views.shape[1]:
            return self
        own = np.concatenate([self.vectors[self.wide], self.pooled], axis=1)
        return replace(self, views=_rounded(own[:, None].repeat(count, axis=1)))

    def joined(self, other: "Features") -> "Features":
        """These photos, and then the other's."""
        if not len(self):
            return other
        vectors, wide = np.concatenate([self.vectors, other.vectors]), np.concatenate([self.wide, other.wide])
        origins = Origins(*map(np.concatenate, zip(self.origins, other.origins, strict=True)))
        if not (len(self.pooled) and len(other.pooled)):
            only = self if len(self.pooled) else other
            return Features(vectors, wide, only.pooled, only.views, origins, only.room)
        start, end, room = len(self.pooled), len(self.pooled) + len(other.pooled), self.room
        if room is None or not room.takes(start, end - start):
            room = _Room(np.empty((int(_ROOM * end), self.pooled.shape[1]), np.float32))
            room.rows[:start] = self.pooled
        room.rows[start:end] = other.pooled
        views = np.concatenate([self.views, other.with_views(self.views.shape[1]).views])
        return Features(vectors, wide, room.rows[:end], views, origins, room)

    def cut(self, widths: Sequence[int], kept: int) -> "Features":
        """As `cut_rows`. Every photo has to be wide."""
        if not len(self):
            return Features.empty(widths[kept])
        rows, views = (cut_rows(x, self.vectors.shape[1], widths, kept) for x in (self.rows(), self.views))
        return replace(Features.of_rows(rows, widths[kept], views), origins=self.origins)

    def stored(self, name: str, prefix: str) -> dict[str, Array]:
        """Arrays for a state file: the vectors under `name`, and the others, if any, after `prefix`."""
        more = {"wide": self.wide, "pooled": self.pooled.astype("f2"), "views": self.views.astype("f2")}
        more = (more if len(self.pooled) else {}) | (self.origins._asdict() if self.origins.are_known else {})
        return {name: self.vectors} | {prefix + key: array for key, array in more.items()}

    @classmethod
    def restored(cls, arrays: dict[str, Array], name: str, prefix: str) -> "Features":
        """The reverse of `stored`."""
        bare = cls.of_rows(arrays[name], arrays[name].shape[1])
        if f"{prefix}signatures" in arrays:
            bare = replace(bare, origins=Origins(*(arrays[prefix + key] for key in Origins._fields)))
        if f"{prefix}wide" not in arrays:
            return bare
        pooled, views = (arrays[prefix + key].astype(np.float32) for key in ("pooled", "views"))
        return replace(bare, wide=arrays[f"{prefix}wide"], pooled=pooled, views=views)
