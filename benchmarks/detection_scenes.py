"""Drawn frames of objects that touch and crowd, each with its true boxes. A seed decides every pixel."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_FINE = 2  # objects are drawn this many times as large, for smooth edges


def _turned(points, x, y, angle):
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return np.asarray(points) @ turn + (x, y)


def _round(radius, corners=32, squash=1.0, stretch=0.0):
    """A circle, a polygon or an ellipse; stretched, a capsule."""
    angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
    across = radius * np.cos(angles)
    return np.stack([across + stretch * np.sign(across), squash * radius * np.sin(angles)], axis=1)


def _bar(left, right, half):
    return np.array([(left, -half), (right, -half), (right, half), (left, half)])


def _pill(kind, r, rng):
    if kind == "capsule":
        body = _round(0.6 * r, stretch=0.8 * r)
        return [(body, (235, 225, 190)), (np.minimum(body, (0, r)), (200, 60, 50))]
    colour = (238, 238, 232) if kind == "tablet" else (235, 200, 110)
    face = [(_round(r), np.multiply(colour, 0.88)), (_round(0.8 * r), colour)]
    return face + [(_bar(-0.75 * r, 0.75 * r, 0.05 * r), (185, 185, 180))] * (kind == "tablet")


def _part(kind, r, rng):
    steel = np.multiply((175, 178, 182), rng.uniform(0.85, 1.15))
    if kind == "bolt":
        threads = [(_bar(x, x + 0.08 * r, 0.36 * r), steel * 0.6) for x in np.arange(-0.9, 1.9, 0.25) * r]
        return [(_bar(-1.4 * r, 2 * r, 0.36 * r), steel), *threads, (_bar(-2 * r, -1.4 * r, 0.7 * r), steel)]
    rim = [(_round(r, 6), steel), (_round(0.62 * r), steel * 0.8)] if kind == "nut" else [(_round(r), steel)]
    return [*rim, (_round(0.45 * r), (45, 50, 58))]


def _cell(kind, r, rng):
    r, squash = r * rng.uniform(0.82, 1.18), rng.uniform(0.8, 1)
    if kind == "platelet":
        return [(_round(0.36 * r, squash=squash), (150, 120, 190))]
    if kind == "white":
        lobes = [(_round(0.7 * r) + rng.uniform(-0.6, 0.6, 2) * r, (105, 70, 165)) for _ in range(3)]
        return [(_round(1.8 * r, squash=squash), (190, 165, 205)), *lobes]
    red = np.multiply((195, 140, 145), rng.uniform(0.93, 1.07))
    middle = _round(rng.uniform(0.2, 0.55) * r, squash=squash) + rng.uniform(-0.15, 0.15, 2) * r
    return [(_round(r, squash=squash), red), (middle, red + rng.uniform(5, 30))]


#: The painter, each class's share, the ground, how much of an object others may cover, and the blur.
KINDS = {
    "pills": (_pill, {"tablet": 0.5, "capsule": 0.25, "lozenge": 0.25}, (70, 105, 150), 0.02, 0.6),
    "parts": (_part, {"nut": 0.4, "washer": 0.35, "bolt": 0.25}, (60, 66, 74), 0.05, 0.6),
    "cells": (_cell, {"red": 0.86, "platelet": 0.09, "white": 0.05}, (215, 205, 195), 0.22, 2.0),
}


def scene(kind, seed, count=40, radius=20, size=(640, 480)):
    """A frame, and up to `count` pairs of a label and (x, y, width, height) in fractions of it.

    Objects are dropped beside earlier ones, so most of them touch.
    """
    painter, shares, ground, cover, blur = KINDS[kind]
    rng, fine, radius = np.random.default_rng(seed), np.multiply(size, _FINE), radius * _FINE
    image, taken = Image.new("RGB", tuple(fine.tolist()), ground), np.zeros(fine[::-1], bool)
    pen, boxes, centres = ImageDraw.Draw(image), [], []
    for label in rng.choice(list(shares), count, p=list(shares.values())).tolist():
        shapes = painter(label, radius * rng.uniform(0.95, 1.05), rng)
        for _ in range(60):
            centre, way = rng.uniform(0, fine), rng.uniform(0, 2 * np.pi)
            if centres and rng.random() < 0.93:
                centre = _turned(
                    (rng.uniform(1.4, 2.8) * radius, 0), *centres[rng.integers(len(centres))], way
                )
            placed = [_turned(points, *centre, 7 * way) for points, _ in shapes]
            low, high = np.concatenate(placed).min(axis=0), np.concatenate(placed).max(axis=0)
            if (low < 0).any() or (high > fine - 1).any():
                continue
            (left, top), (right, bottom) = low.astype(int), high.astype(int) + 1
            mask = Image.new("1", (right - left, bottom - top))
            for points in placed:
                ImageDraw.Draw(mask).polygon((points - (left, top)).ravel().tolist(), fill=1)
            under = taken[top:bottom, left:right]
            if under[np.asarray(mask)].mean() <= cover:
                under |= np.asarray(mask)
                for points, (_, colour) in zip(placed, shapes, strict=True):
                    fill = np.clip(colour, 0, 255).astype(int)
                    edge = tuple((fill * 0.8).astype(int).tolist())
                    pen.polygon(points.ravel().tolist(), tuple(fill.tolist()), edge, _FINE)
                boxes.append((label, (*(low / fine).tolist(), *((high - low) / fine).tolist())))
                centres.append(centre)
                break
    pixels = np.asarray(image.reduce(_FINE).filter(ImageFilter.GaussianBlur(blur)), np.float32)
    light = Image.fromarray(rng.uniform(0.85, 1.1, (2, 3)).astype(np.float32)).resize(size)
    pixels = pixels * np.asarray(light)[..., None] + rng.normal(0, 3, (*size[::-1], 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), boxes
