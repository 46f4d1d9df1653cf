"""Where a part lies in a frame and how it is turned, or that there is none. See docs/inspection.md.

A place is a complex number, x + iy with y downwards, so a product with e^(i angle) turns it clockwise.
"""

import cmath
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageFilter

from fewclip.base.arrays import Array
from fewclip.runtime.views.regions import WHOLE_FRAME, Box

EMPTY, PARTLY_OUTSIDE = "empty", "partly outside"
Corners = tuple[tuple[float, float], ...]  # four (x, y) in fractions of the frame, clockwise
#: The outward normals of a part's convex outline.
NORMALS = np.exp(2j * np.pi * np.arange(72) / 72)
_CELL, _ANGLES, _CANDIDATES = 4, 48, 3  # the first search: its pixels in a cell, its angles and what it keeps
_POINTS, _STEPS, _LONGEST_STEP = 2000, 8, 2.5  # the second: its samples, its steps and their most pixels
_SETTLED = 0.02  # pixels of a step, after which a candidate takes no more
_STRAIGHT = 0.03  # of correlation: by so much a turned pose must win, or a round part would spin
_LEAST_PART = 0.1  # of a usual part's edges, below which a frame is empty
_POOR = 0.75  # of a usual part's correlation
_MARGIN = 0.06  # of the part's radius
_DETAIL = 1.5  # pixels of the frame for each of a canvas, at most


def corners_of(box: Box) -> Corners:
    x, y, width, height = box
    return (x, y), (x + width, y), (x + width, y + height), (x, y + height)


def sketch(picture: Image.Image, size: tuple[int, int]) -> Array:
    """(2, height, width): the strength of a frame's edges above its own grain, and its grey."""
    small = picture.resize(size, Image.Resampling.BILINEAR, reducing_gap=1).filter(ImageFilter.BoxBlur(0.5))
    pixels = np.stack([np.asarray(band) for band in small.split()]).astype(np.float32)
    squares = np.zeros(pixels.shape[1:], np.float32)
    squares[1:-1] = np.square(pixels[:, 2:] - pixels[:, :-2]).sum(axis=0)
    squares[:, 1:-1] += np.square(pixels[:, :, 2:] - pixels[:, :, :-2]).sum(axis=0)
    edges = np.sqrt(np.sqrt(squares))  # the root, so that one glint does not outweigh an outline
    grain = max(1.5 * float(np.median(edges[::3, ::3])), 2)
    return np.stack([np.maximum(edges - grain, 0), pixels.mean(axis=0)])


def sample(image: Array, places: Array) -> Array:
    """A 2-D image between its pixels, whose centres lie at 0.5. Outside it, the nearest pixel."""
    height, width = image.shape
    x, y = np.clip(places.real - 0.5, 0, width - 1.001), np.clip(places.imag - 0.5, 0, height - 1.001)
    left, top = np.floor(x), np.floor(y)
    x, y, at, flat = x - left, y - top, (top * width + left).astype(np.intp), image.ravel()
    a, b, c, d = (flat[step:].take(at, mode="wrap") for step in (0, 1, width, width + 1))  # the quickest mode
    upper, lower = a + (b - a) * x, c + (d - c) * x
    values: Array = upper + (lower - upper) * y
    return values


def places_in(shape: tuple[int, ...]) -> Array:
    """(height, width): each pixel's centre."""
    y, x = np.indices(shape[-2:], np.float32) + 0.5
    return np.asarray(x + 1j * y, np.complex64)


def correlation(values: Array, reference: Array) -> Array:
    """Pearson's, along the last axis."""
    a, b = (v - v.mean(axis=-1, keepdims=True) for v in (values, reference))
    shares: Array = (a * b).sum(axis=-1) / np.sqrt((a * a).sum(axis=-1) * (b * b).sum(axis=-1) + 1e-9)
    return shares


@dataclass(frozen=True)
class Pose:
    """Where a part was found."""

    x: float  # its centre, in fractions of the frame
    y: float
    angle: float  # in degrees clockwise, from -180 to 180
    corners: Corners  # of what was inspected


@dataclass(frozen=True)
class Placement:
    """The part's own place z lies at `centre + turn * z` in the frame's sketch."""

    centre: complex
    turn: complex
    match: float = 1.0  # the correlation of its edges with the template's


@dataclass(frozen=True, eq=False)
class Shape:
    """An upright part, which can be looked for in the sketch of a frame."""

    picture: Array  # (2, side, side): its sketch, with its centre in the middle
    reach: Array  # (normals,): how far its outline lies from its centre
    belt: Array  # (height, width): the edges that stay where they are in every frame

    def beyond(self, places: Array) -> Array:
        """How far each of the part's own places lies outside its outline; inside, less than 0."""
        distances: Array = ((places[..., None] * NORMALS.conj()).real - self.reach).max(axis=-1)
        return distances

    def at(self, places: Array, layer: int = 0) -> Array:
        return sample(self.picture[layer], places + len(self.picture[0]) * (0.5 + 0.5j))

    @cached_property
    def points(self) -> Array:
        """An even sample of the part's own places, with a little of the belt around it."""
        places = (places_in(self.picture.shape) - len(self.picture[0]) * (0.5 + 0.5j)).ravel()
        inside: Array = places[self.beyond(places) < _CELL]
        return inside[np.sort(np.random.RandomState(0).permutation(len(inside))[:_POINTS])]

    @cached_property
    def _values(self) -> list[Array]:
        return [self.at(self.points, layer) for layer in (0, 1)]

    @cached_property
    def _solvers(self) -> dict[int, Array]:
        """From the edges at all points, or every other, to a gain and that times a step in x, y, angle."""
        z, radius = self.points, self.reach.max()
        across, down = ((self.at(z + step) - self.at(z - step)) / 2 for step in (1, 1j))
        turning = (down * z.real - across * z.imag) / radius
        columns = np.stack([self._values[0], across, down, turning, np.ones(len(z))], axis=1)
        return {every: np.linalg.pinv(columns[::every], 1e-3)[:4].astype(np.float32) for every in (1, 2)}

    @cached_property
    def _spectra(self) -> tuple[Array, tuple[int, int]]:
        """Of the coarse edges at every angle, and their shape, which leaves room beside the frame."""
        radius = self.reach.max() + 2 * _CELL
        rows, columns = (16 * math.ceil((side + radius) / _CELL / 16) for side in self.belt.shape)
        kernels = np.zeros((_ANGLES, rows, columns), np.float32)
        for angle, kernel in enumerate(kernels):
            cells = np.round(self.points * cmath.rect(1 / _CELL, math.tau * angle / _ANGLES))
            at = cells.imag.astype(int) % rows, cells.real.astype(int) % columns
            np.add.at(kernel, at, self._values[0] - self._values[0].mean())
        return np.fft.rfft2(kernels).conj().astype(np.complex64), (rows, columns)

    def _candidates(self, edges: Array) -> tuple[Array, Array]:
        """The centres and turns of the best few coarse matches."""
        (spectra, shape), cells = self._spectra, np.asarray(Image.fromarray(edges).reduce(_CELL))
        rows = np.fft.ifft(spectra * np.fft.rfft2(cells, shape), axis=1)[:, : len(cells)]
        matches = np.fft.irfft(rows, shape[1])[..., : cells.shape[1]].reshape(_ANGLES, -1)
        best = matches.max(axis=1)
        is_peak = (best >= np.roll(best, 1)) & (best >= np.roll(best, -1))
        angles = np.append(np.argsort(-best * is_peak)[:_CANDIDATES], 0)
        centres = _CELL * places_in(cells.shape).ravel()[matches[angles].argmax(axis=1)]
        return centres, np.exp(2j * np.pi * angles / _ANGLES).astype(np.complex64)

    def _refined(self, edges: Array, centres: Array, turns: Array, every: int = 2) -> tuple[Array, Array]:
        """By Gauss-Newton steps on the template's own gradient, for all the candidates at once."""
        centres, turns, busy = centres.copy(), turns.copy(), np.arange(len(centres))
        for _ in range(_STEPS):
            places = centres[busy, None] + turns[busy, None] * self.points[::every]
            gain, *moves = self._solvers[every] @ sample(edges, places).T
            x, y, arc = steps = np.clip(moves / np.maximum(gain, 0.3), -_LONGEST_STEP, _LONGEST_STEP)
            turns[busy] *= np.exp(-1j * arc / self.reach.max())
            centres[busy] -= turns[busy] * (x + 1j * y)
            if not len(busy := busy[abs(steps).max(axis=0) > _SETTLED]):
                break
        return centres, turns

    def _matches(self, layers: list[Array], centres: Array, turns: Array, every: int = 1) -> Array:
        """(2, candidates): how well the edges agree, and the grey."""
        places = centres[:, None] + turns[:, None] * self.points[::every]
        pairs = zip(layers, self._values, strict=True)
        return np.stack([correlation(sample(layer, places), own[::every]) for layer, own in pairs])

    def moving(self, frame: Array) -> Array:
        """The edges of a sketch, without the belt's."""
        edges: Array = np.maximum(frame[0] - self.belt, 0)
        return edges

    def place(self, frame: Array) -> Placement:
        """The best pose in a frame's sketch, at any angle."""
        layers = [self.moving(frame), frame[1]]
        centres, turns = self._refined(layers[0], *self._candidates(layers[0]))
        # Only its fine marks tell how a round part is turned, so every angle is tried about the best centre.
        centre = centres[[self._matches(layers, centres, turns, 4).sum(axis=0).argmax()]]
        around = NORMALS.astype(np.complex64)
        turn = around[[self._matches(layers, centre, around, 4).sum(axis=0).argmax()]]
        centres, turns = map(np.append, (centres, turns), self._refined(layers[0], centre, turn))
        matches = self._matches(layers, centres, turns)
        best = int((matches.mean(axis=0) + _STRAIGHT * (turns.real > 0.95)).argmax())
        centre, turn = self._refined(layers[0], centres[[best]], turns[[best]], 1)
        return Placement(complex(centre[0]), complex(turn[0]), float(matches[0, best]))

    def overhang(self, placement: Placement) -> float:
        """How far the outline reaches out of the frame, in the sketch's pixels; inside, less than 0."""
        (height, width), centre = self.belt.shape, placement.centre
        room = np.array([width - centre.real, height - centre.imag, centre.real, centre.imag])
        normals = np.round((np.arange(4) / 4 - cmath.phase(placement.turn) / math.tau) * len(NORMALS))
        return float((self.reach[normals.astype(int) % len(NORMALS)] - room).max())


@dataclass(frozen=True, eq=False)
class Template(Shape):
    """A part's shape, and what the good photos showed of the way in which it comes."""

    first: Array  # (4,): its centre and turn in the first good photo, on which regions are drawn
    widest_turn: float  # in radians. A part that is turned further is left so, and fails.
    usual_match: float
    usual_mass: float  # of the edges that are stronger than `clutter`
    clutter: float  # the strongest edges that the belt shows
    most_overhang: float

    @property
    def size(self) -> tuple[int, int]:
        """Of a frame's sketch."""
        return self.belt.shape[1], self.belt.shape[0]

    def find(self, picture: Image.Image) -> tuple[Placement | None, str | None]:
        """Where the part is, if there is one, and why it cannot be inspected, if it cannot."""
        frame = sketch(picture, self.size)
        strong = np.maximum(self.moving(frame) - self.clutter, 0)
        rim = strong.sum() - strong[2:-2, 2:-2].sum()
        if strong.sum() < _LEAST_PART * self.usual_mass:
            return None, PARTLY_OUTSIDE if rim > 0.002 * self.usual_mass else EMPTY
        found = self.place(frame)
        if found.match < _POOR * self.usual_match and rim > 0.002 * self.usual_mass:
            return None, PARTLY_OUTSIDE
        angle = float(np.clip(cmath.phase(found.turn), -self.widest_turn, self.widest_turn))
        reason = PARTLY_OUTSIDE if self.overhang(found) > self.most_overhang else None
        return Placement(found.centre, cmath.rect(1, angle), found.match), reason

    def canvas(self, placement: Placement, as_first: bool) -> "Canvas":
        """The upright part in its box or, `as_first`, the frame as if the part lay as the first did."""
        if as_first:
            centre, turn = self.first.view(complex).tolist()
            origin, extent = -centre / turn, complex(*self.size)
            return Canvas(self, placement, origin, 1 / turn, extent, masked=False)
        left, top = self.reach[len(NORMALS) // 2 :: len(NORMALS) // 4] + self.margin
        return Canvas(self, placement, -complex(left, top), 1, complex(*self.extent), masked=True)

    def holds(self, box: Box) -> bool:
        """Whether a box on the first good photo touches the part."""
        (x, y, width, height), (centre, turn) = box, self.first.view(complex)
        across, down = np.linspace(x, x + width, 16), np.linspace(y, y + height, 16)[:, None]
        return bool(self.beyond((across * self.size[0] + 1j * down * self.size[1] - centre) / turn).min() < 0)

    @property
    def extent(self) -> tuple[float, float]:
        """The width and height of the upright part's box, in the sketch's pixels."""
        right, bottom, left, top = (self.reach[:: len(NORMALS) // 4] + self.margin).tolist()
        return left + right, top + bottom

    @property
    def margin(self) -> float:
        """What is inspected beyond the outline, for burrs and bends."""
        return 2 + _MARGIN * float(self.reach.max())

    def outside(self, columns: int, rows: int) -> Array:
        """For so many cells of the upright part's box: how far each centre lies beyond the outline."""
        box, places = self.canvas(Placement(0, 1), as_first=False), places_in((rows, columns))
        x, y = places.real * box.extent.real / columns, places.imag * box.extent.imag / rows
        return self.beyond(box.origin + x + 1j * y)

    @cached_property
    def belt_mask(self) -> Image.Image:
        """Over the upright part's box: 255 where there is only belt, fading to 0 across half the margin."""
        outside = self.outside(*map(math.ceil, self.extent))
        return Image.fromarray(np.uint8(255 * np.clip(2 * outside / self.margin - 1, 0, 1)))


@dataclass(frozen=True, eq=False)
class Canvas:
    """A rectangle that moves with the part. Its place z is the part's own `origin + turn * z`."""

    template: Template
    placement: Placement
    origin: complex
    turn: complex
    extent: complex  # its width and height, in the sketch's pixels
    masked: bool  # the belt in its corners is painted over

    @cached_property
    def matrix(self) -> Array:
        """(3, 3): from (x, y, 1) in fractions of the canvas to the same in the frame."""
        turn, corner = (
            self.placement.turn * self.turn,
            self.placement.centre + self.placement.turn * self.origin,
        )
        columns = np.array([turn * self.extent.real, 1j * turn * self.extent.imag, corner])
        width, height = self.template.size
        return np.array([columns.real / width, columns.imag / height, [0, 0, 1]])

    def corners(self, box: Box = WHOLE_FRAME) -> Corners:
        """In the frame, of a box on the canvas."""
        own = np.array([(x, y, 1) for x, y in corners_of(box)])
        return tuple(map(tuple, (own @ self.matrix[:2].T).tolist()))

    @property
    def pose(self) -> Pose:
        (width, height), centre = self.template.size, self.placement.centre
        angle, box = (
            math.degrees(cmath.phase(self.placement.turn)),
            self.template.canvas(self.placement, False),
        )
        return Pose(centre.real / width, centre.imag / height, angle, box.corners())

    def picture(self, frame: Image.Image, size: tuple[int, int]) -> Image.Image:
        """The canvas at this (width, height). What lies outside the frame continues the frame's edge."""
        scale = math.sqrt(size[0] * size[1] / (self.extent.real * self.extent.imag))
        # Turning does not average, so the frame is first brought near the canvas's scale.
        width, height = (
            min(own, round(_DETAIL * scale * s))
            for own, s in zip(frame.size, self.template.size, strict=True)
        )
        pad = 2 + round(2 * self.template.margin * width / self.template.size[0])
        small = np.asarray(frame.resize((width, height), Image.Resampling.BILINEAR))
        pixels = np.pad(small, ((pad, pad), (pad, pad), (0, 0)), "edge")
        belt = tuple(np.median(pixels[::16, ::16], axis=(0, 1)).astype(int).tolist())
        mapping = [[width, 0, pad], [0, height, pad]] @ self.matrix / [*size, 1]
        shown = Image.fromarray(pixels).transform(
            size, Image.Transform.AFFINE, mapping.ravel().tolist(), Image.Resampling.BILINEAR, fillcolor=belt
        )
        if self.masked:
            shown.paste(belt, mask=self.template.belt_mask.resize(size, Image.Resampling.BILINEAR))
        return shown
