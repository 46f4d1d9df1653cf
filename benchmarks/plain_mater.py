"""MATeR's equations written out plainly, in float64 and with none of fewclip's code. Tests use it too."""

import numpy as np


def log_map(base, points):
    cosines = np.clip(points @ base, -1, 1)[:, None]
    normal = points - cosines * base
    return np.arccos(cosines) * normal / np.maximum(np.linalg.norm(normal, axis=1, keepdims=True), 1e-15)


def frechet_mean(points):
    """Equation 1, by gradient descent."""
    mean = points[0] / np.linalg.norm(points[0])
    for _ in range(200):
        step = log_map(mean, points).mean(axis=0)
        if (angle := np.linalg.norm(step)) < 1e-9:
            break
        mean = np.cos(angle) * mean + np.sin(angle) * step / angle
    return mean


def softmax(x):
    powers = np.exp(x - x.max())
    return powers / powers.sum()


REDUCTIONS = {
    "inverse-mean": lambda distances: np.mean(1 / distances),  # equation 3
    "inverse-min": lambda distances: 1 / distances.min(),
    "negative-min": lambda distances: -distances.min(),
}


def scores(
    task, queries, alpha=2.0, reduction="inverse-mean", text_scale=1.0, centring=1.0, power=1.0, points=None
):
    """Equation 5, with the text distances inverted. Without a `reduction`, the label-only form.

    The last three are fewclip's departures. `points` are the examples' and the queries' for the image term.
    """
    images, text = np.vstack([task.vectors, task.unlabelled]).astype(float), task.text.astype(float)
    centre = frechet_mean(images)
    names, tangents = text_scale * log_map(frechet_mean(text), text), log_map(centre, queries.astype(float))
    examples, places = points or (log_map(centre, task.vectors), tangents)  # equation 2
    classes = [examples[task.targets == c] for c in range(len(text))]
    power = power if reduction == "inverse-mean" else 1
    rows = []
    for query, place in zip(tangents, places, strict=True):
        squares = ((query - names) ** 2).sum(axis=1) - 2 * (1 - centring) * names @ centre
        row = softmax(alpha / np.sqrt(squares))
        if reduction:
            distances = [np.linalg.norm(place - z, axis=1) ** power for z in classes]
            row += softmax(np.array(list(map(REDUCTIONS[reduction], distances))) ** (1 / power))
        rows.append(row)
    return np.array(rows)
