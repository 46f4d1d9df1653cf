"""The ways of closing the modality gap that MATeR's Tables 1 and 3 compare, at one photo a class.

Each maps (k, d) photos, (k, d) texts and (q, d) queries to (q, k) scores. Where photos and texts share one
index, a class scores by the nearer of its two entries.
"""

import numpy as np

from fewclip.adapters.sphere import normalise, squared_distances


def _nearness(queries, points):
    return -np.sqrt(np.maximum(squared_distances(queries, points), 0))


def _shifted(photos, text):
    """U' = U - (mean U - mean Z)."""
    return text - text.mean(axis=0) + photos.mean(axis=0)


def rotated(photos, text):
    """The texts under the rotation that brings them nearest to their photos: equation 9.

    This is Procrustes' problem, solved within the texts' span, since the rest of the rotation moves none.
    """
    basis = np.linalg.qr(text.T)[0]
    left, _, right = np.linalg.svd((text @ basis).T @ photos, full_matrices=False)
    return text @ basis @ left @ right


def nearest_photo(photos, text, queries):
    return _nearness(queries, photos)


def nearest_text(photos, text, queries):
    return _nearness(queries, text)


def nearest_shifted_text(photos, text, queries):
    return _nearness(queries, _shifted(photos, text))


def ensemble(photos, text, queries):
    return _nearness(queries, photos) + _nearness(queries, text)


def mean_shift(photos, text, queries):
    return np.maximum(_nearness(queries, photos), _nearness(queries, _shifted(photos, text)))


def mean_shift_cosine(photos, text, queries):
    return np.maximum(queries @ photos.T, queries @ normalise(_shifted(photos, text)).T)


def rotation(photos, text, queries):
    return np.maximum(queries @ photos.T, queries @ rotated(photos, text).T)


def relative(photos, text, queries):
    """Moschella et al., 2022: a point becomes its cosines to the k anchors of its own modality."""
    queries = normalise(queries @ photos.T)
    return np.maximum(*(queries @ normalise(points @ points.T).T for points in (photos, text)))
