"""Learn from the good photos whether the part moves or turns, and if it does, its template."""

import cmath
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from fewclip.base.arrays import Array
from fewclip.runtime.views.pose import (
    NORMALS,
    Placement,
    Shape,
    Template,
    correlation,
    places_in,
    sample,
    sketch,
)

LEAST_PHOTOS = 3
_SIDE, _LARGEST_SIDE, _LEAST_SPREAD = 192, 384, 24  # a sketch's pixels: more for a part with less spread
_ROUNDS = 3
_TEXTURE = 0.3  # edges that vary less than this share from cell to cell are a texture's, with no part in it
_LEAST_CONTRAST = 2  # of the strongest moving edges, above the grain: a step of about 15 grey levels
_LEAST_MOVING = 0.02  # of all edges
_KNOB = 0.25  # what turns on the spot with a smaller share of the edges is a piece of a fixed part
_LEAST_HELD = 0.6  # of the moving edges lie on the part; or it is one blot among many
_LEAST_MATCH = 0.5
_LEAST_GAIN = 0.6  # aligned, the photos differ by at most this share of what they do as they come
_LEAST_MOVE = 0.06  # of the frame; less is a fixture's play, which the inspection forgives by itself
_OUTLINE = 0.25  # of the strongest edges
_CHANCE = 0.01  # that parts which turn freely would all come within so narrow an arc


def _sketches(pictures: Sequence[Image.Image], side: float) -> tuple[Array, Array]:
    """(photos, 2, height, width) at the area of side x side, and the edges that stay where they are."""
    aspect = math.sqrt(float(np.median([picture.width / picture.height for picture in pictures])))
    size = max(8, round(side * aspect)), max(8, round(side / aspect))
    frames = np.stack([sketch(picture, size) for picture in pictures])
    return frames, np.quantile(frames[:, 0], 0.2, axis=0, method="lower")


def _centre_and_spread(edges: Array) -> tuple[complex, float]:
    weights, places = edges.astype(float) ** 4 + 1e-12, places_in(edges.shape)
    centre = np.average(places, weights=weights)
    return complex(centre), math.sqrt(np.average(abs(places - centre) ** 2, weights=weights))


def _upright(layers: Array, placements: Sequence[Placement], places: Array) -> Array:
    """(photos, *places): each photo's layer at the part's own places."""
    pairs = zip(layers, placements, strict=True)
    return np.stack([sample(layer, placement.centre + placement.turn * places) for layer, placement in pairs])


def _shape(
    frames: Array, belt: Array, placements: Sequence[Placement], edges: Array
) -> tuple[Shape, complex]:
    """What the photos share in these poses, and where its centre lies. `edges` give its outline."""
    side = max(belt.shape) * 3 // 2
    places = places_in((side // 2, side // 2)) * 2 - side * (0.5 + 0.5j)
    padded = np.pad(edges, ((0, 0), (0, 1), (0, 1)))
    padded[:, 0] = padded[:, :, 0] = 0  # so that nothing lies outside a frame
    shared = np.quantile(_upright(padded, placements, places), 0.3, axis=0, method="lower")
    outline = places[shared >= _OUTLINE * shared.max()]
    reach = (outline[:, None] * NORMALS.conj()).real.max(axis=0)
    centre = complex(2 * (reach * NORMALS).mean())  # Steiner's point, which turns with the outline
    reach = reach - (centre * NORMALS.conj()).real + 1
    side = 2 * math.ceil(reach.max()) + 16
    places = places_in((side, side)) - side * (0.5 + 0.5j) + centre
    layers = np.maximum(frames[:, 0] - belt, 0), frames[:, 1]
    picture = np.stack([np.median(_upright(layer, placements, places), axis=0) for layer in layers])
    return Shape(picture.astype(np.float32), reach.astype(np.float32), belt), centre


def _aligned(frames: Array, belt: Array) -> tuple[Shape, list[Placement]]:
    """Start from a middling photo, whatever their order. Each round aligns all to what they shared."""
    moving = np.maximum(frames[:, 0] - belt, 0)
    start = np.argsort(moving.sum(axis=(1, 2)))[[len(frames) // 2]]
    middle = Placement(_centre_and_spread(moving[start[0]])[0], 1)
    shape, _ = _shape(frames[start], belt, [middle], moving[start])
    placements = [shape.place(frame) for frame in frames]
    for _ in range(_ROUNDS - 1):
        shape, _ = _shape(frames, belt, placements, moving)
        placements = [shape.place(frame) for frame in frames]
    return shape, placements


def _difference(values: Array) -> float:
    """Of (photos, places): one less the usual correlation of a photo with the rest."""
    return 1 - float(np.median(correlation(values, values.sum(axis=0) - values)))


def _moving_share(frames: Array, belt: Array) -> float:
    return float(np.square(np.maximum(frames[:, 0] - belt, 0)).sum() / (np.square(frames[:, 0]).sum() + 1e-9))


def _parted(frames: Array, shape: Shape, placements: Sequence[Placement]) -> list[tuple[Array, Array]]:
    """For each photo, a sample of the moving edges on the part, and of those around it."""
    places, parted = places_in(frames.shape)[::3, ::3], []
    for frame, placement in zip(frames, placements, strict=True):
        edges, on = (
            shape.moving(frame)[::3, ::3],
            shape.beyond((places - placement.centre) / placement.turn) < 4,
        )
        parted.append((edges[on], edges[~on]))
    return parted


def _moves(frames: Array, shape: Shape, placements: Sequence[Placement]) -> bool:
    """Whether one whole part accounts for what changes, lies far apart, and looks more alike once aligned."""
    places = np.array([placement.centre + placement.turn * shape.points for placement in placements])
    first, second = np.triu_indices(len(places), 1)
    steps = places[first] - places[second]
    if np.quantile(abs(steps).mean(axis=1), 0.6) < _LEAST_MOVE * math.sqrt(shape.belt.size):
        return False
    travels = np.quantile(abs(steps.mean(axis=1)), 0.6) > shape.reach.mean()
    if not travels and _moving_share(frames, shape.belt) < _KNOB:
        return False
    held = [(on @ on) / (on @ on + off @ off + 1e-9) for on, off in _parted(frames, shape, placements)]
    if (
        np.median(held) < _LEAST_HELD
        or np.median([shape.overhang(p) for p in placements]) > shape.reach.min() / 4
    ):
        return False
    aligned = _difference(_upright(frames[:, 0], placements, shape.points))
    unaligned = [_difference(_upright(frames[:, 0], [p] * len(frames), shape.points)) for p in placements]
    return bool(aligned < min(1 - _LEAST_MATCH, _LEAST_GAIN * float(np.median(unaligned))))


def _straightening(shape: Shape, placements: Sequence[Placement]) -> tuple[complex, float]:
    """The turn at which the part counts as upright, and how far from it a good one may come.

    Parts that come about straight stay as they come. The others lie along the smallest box that holds them,
    with their heavier end to the left.
    """
    turns, count = np.array([placement.turn for placement in placements]), len(placements)
    usual = cmath.rect(1, cmath.phase(turns.sum()))
    widest = float(abs(np.angle(turns / usual)).max())
    if count * (widest / math.pi) ** (count - 1) < _CHANCE:
        return 1 / usual, min(math.pi, 1.5 * widest + math.radians(3))
    lengths = shape.reach + np.roll(shape.reach, len(NORMALS) // 2)
    widths = np.roll(lengths, len(NORMALS) // 4)
    axis = complex(NORMALS[np.where(lengths >= widths, lengths * widths, np.inf).argmin()])
    return axis * math.copysign(1, -(shape.points / axis).real @ shape.at(shape.points)), math.pi


def _could_move(frames: Array, belt: Array) -> bool:
    """A quick no for a texture, and for a part that is held still."""
    cells = np.array([Image.fromarray(f[0]).resize((6, 6), Image.Resampling.BOX) for f in frames])
    uneven = np.median(cells.std(axis=(1, 2)) / (cells.mean(axis=(1, 2)) + 1e-9))
    contrast = np.median(np.quantile(np.maximum(frames[:, 0] - belt, 0), 0.998, axis=(1, 2)))
    return bool(
        contrast > _LEAST_CONTRAST and uneven > _TEXTURE and _moving_share(frames, belt) > _LEAST_MOVING
    )


def learn_template(pictures: Sequence[Image.Image]) -> Template | None:
    """From RGB frames of good parts. None if the part stays where it is, or no one part shows in them."""
    aspects = np.log([picture.width / picture.height for picture in pictures])
    if len(pictures) < LEAST_PHOTOS or np.median(abs(aspects - np.median(aspects))) > 0.01:
        return None  # crops of many shapes come from no one camera's view
    frames, belt = _sketches(pictures, _SIDE)
    if not _could_move(frames, belt):
        return None
    spread = float(np.median([_centre_and_spread(np.maximum(frame[0] - belt, 0))[1] for frame in frames]))
    if spread < _LEAST_SPREAD:
        frames, belt = _sketches(pictures, min(_LARGEST_SIDE, _SIDE * _LEAST_SPREAD / max(spread, 1)))
    shape, placements = _aligned(frames, belt)
    if not _moves(frames, shape, placements):
        return None
    upright, widest_turn = _straightening(shape, placements)
    placements = [Placement(placement.centre, placement.turn * upright) for placement in placements]
    moving = np.maximum(frames[:, 0] - belt, 0)
    # The rim of a round part that only turns stays where it is, and yet belongs to the part.
    shape, _ = _shape(frames, belt, placements, frames[:, 0] if widest_turn == math.pi else moving)
    placements = [shape.place(frame) for frame in frames]
    around = [np.quantile(np.append(off, 0), 0.995) for _, off in _parted(frames, shape, placements)]
    clutter = min(float(np.median(around)), float(shape.picture[0].max()) / 2)
    return Template(
        shape.picture,
        shape.reach,
        belt,
        first=np.array([placements[0].centre, placements[0].turn]).view(float),
        widest_turn=widest_turn,
        usual_match=float(np.median([placement.match for placement in placements])),
        usual_mass=float(np.median(np.maximum(moving - clutter, 0).sum(axis=(1, 2)))),
        clutter=clutter,
        most_overhang=1 + 2 * max(0.0, float(np.quantile([shape.overhang(p) for p in placements], 0.8))),
    )
