"""Labelled sets (`train/<class>/`, `test/<class>/`, `templates.txt`) as cached vectors, and their draws."""

import argparse
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock
from PIL import ImageOps

from fewclip.adapters.gaussian_process.scenes import Origins
from fewclip.adapters.gaussian_process.task import Task
from fewclip.adapters.sphere import frechet_mean
from fewclip.export import DEFAULT_MODEL
from fewclip.runtime.classifier.photos import signatures_in
from fewclip.runtime.datasets.folders import draw_shots, labelled_images
from fewclip.runtime.datasets.labels import read_templates
from fewclip.runtime.encoder.encoder import Encoder
from fewclip.runtime.encoder.preprocess import thumbnail
from fewclip.runtime.images.image import open_image

SHOTS, SEEDS = (1, 2, 4, 8, 16), 5
BUILD = Path(os.environ.get("FEWCLIP_BUILD", Path(__file__).parents[1] / "build"))
TOWERS = {
    "siglip": DEFAULT_MODEL,
    "dinov2": "facebook/dinov2-small",
    "b32": "timm/vit_base_patch32_clip_224.openai",
    "rn50": "timm/resnet50_clip.openai",
    "resnet18": "timm/resnet18.a1_in1k",
}


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    data = os.environ.get("FEWCLIP_DATA")
    arguments.add_argument("--data", type=Path, default=data, required=not data, help="a folder of sets")
    arguments.add_argument("--sets", nargs="+", help="only these sets")
    return arguments


def encoder_folder(kind="int8"):
    """One of TOWERS, exported on first use; or any folder's name in BUILD.

    A tower is NAME-int8, NAME-fp32, NAME-fp16 or NAME-fast. The default model needs no "NAME-".
    """
    name, _, precision = kind.rpartition("-")
    name = name or "siglip"
    if name not in TOWERS or precision not in ("int8", "fp32", "fp16", "fast"):
        return BUILD / kind
    folder = BUILD / f"{name}-{precision}"
    BUILD.mkdir(parents=True, exist_ok=True)
    with FileLock(BUILD / f"{folder.name}.lock"):  # the tests run in several processes
        if not folder.exists():
            flags = ["--fast"] if precision == "fast" else ["--precision", precision]
            command = [sys.executable, "-m", "fewclip.cli", "export", TOWERS[name], "-o", folder, *flags]
            subprocess.run(command, check=True)
    return folder


def cached(key, compute):
    """The array that `compute` gives, kept on disk under `key`. A run that is cut short leaves nothing."""
    path = BUILD / "vectors" / f"{xxhash.xxh3_64_hexdigest(repr(key).encode())}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(draft := path.with_suffix(f".{os.getpid()}.npy"), compute())
        draft.replace(path)
    return np.load(path)


def image_features(encoder, paths, change=None):
    """(n, D), cached, in the checkpoint's own view. `change`, a named function, alters each image first."""
    graph = [entry for name, entry in sorted(encoder.towers.manifest.files.items()) if "image." in name]
    key = ("features", graph, [(p.parts[-4:], p.stat().st_size) for p in paths], change and change.__name__)
    images = (change(open_image(p)) for p in paths) if change else paths
    return cached(key, lambda: encoder.encode_features(images, centre_crop=True))


def image_vectors(encoder, paths, change=None):
    """(n, d): the first columns of `image_features`."""
    return image_features(encoder, paths, change)[:, : encoder.dim].copy()


def origins_of(paths):
    """With these photos' signatures, cached."""
    key = ("signatures", [(p.parts[-4:], p.stat().st_size) for p in paths])
    signatures = cached(key, lambda: signatures_in([thumbnail(open_image(p)) for p in paths]))
    return Origins.unknown(len(paths))._replace(signatures=signatures)


def mirrored(image):
    return ImageOps.mirror(image)


def jittered(image, rng):
    """Another frame of the same scene: shifted by up to 2%, a little lighter or darker, and noisy."""
    (width, height), (x, y) = image.size, rng.uniform(0, 0.02, 2)
    shifted = image.resize(image.size, box=(x * width, y * height, (x + 0.98) * width, (y + 0.98) * height))
    pixels = np.asarray(shifted) * rng.uniform(0.95, 1.05) + rng.normal(0, 2, (height, width, 1))
    return pixels.clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class LabelledSet:
    """One set as one encoder sees it. Without a text tower, the prompts and the text are zeros."""

    name: str
    labels: list[str]
    prompts: np.ndarray  # (classes, templates, d)
    text: np.ndarray  # (classes, d)
    train_paths: list[Path]
    train_features: np.ndarray  # (n, D)
    train_targets: np.ndarray
    test_features: np.ndarray
    test_targets: np.ndarray
    background: np.ndarray
    logit_scale: float
    widths: tuple[int, ...]  # of the groups of pooled features
    origins: Origins | None = None  # of the training photos

    @cached_property
    def train(self):
        """(n, d): the vectors alone."""
        return self.train_features[:, : self.text.shape[1]].copy()

    @cached_property
    def test(self):
        """(m, d): the vectors alone."""
        return self.test_features[:, : self.text.shape[1]].copy()

    def split(self, features):
        """(n, D) rows as the vectors and a tuple of the groups."""
        vectors, *groups = np.split(features, np.cumsum([self.text.shape[1], *self.widths])[:-1], axis=1)
        return np.ascontiguousarray(vectors), tuple(groups)

    def draw(self, shots, seed):
        """The indices of `shots` training photos of each class."""
        return np.array(draw_shots([self.labels[t] for t in self.train_targets], shots, seed))

    def task_of(self, features, targets):
        """The task of these (n, D) examples, with the set's names."""
        vectors, pooled = self.split(features)
        return Task(self.text, vectors, targets, vectors[:0], self.background, self.logit_scale, pooled)

    def task(self, shots, seed):
        """A seeded draw. Ask its model about `test_features`, or about `test` for the vectors alone."""
        drawn = self.draw(shots, seed) if shots else []
        task = self.task_of(self.train_features[drawn], self.train_targets[drawn])
        return replace(task, origins=self.origins and self.origins.taking(drawn))

    def accuracy(self, scores):
        """In %, of (m, k) scores of the test photos."""
        return 100 * float(np.mean(scores.argmax(axis=1) == self.test_targets))


def _prompts(encoder, folder, labels):
    templates, manifest = read_templates(folder / "templates.txt"), encoder.towers.manifest
    if manifest.text is None:
        return np.zeros((len(labels), len(templates), encoder.dim), np.float32)
    texts = [template.replace("{}", label.replace("_", " ")) for label in labels for template in templates]
    prompts = cached((manifest.files["text.weights"], texts), lambda: encoder.encode_text(texts))
    return prompts.reshape(len(labels), len(templates), -1)


def load_set(encoder, folder):
    """Encodes the set's photos and prompts, unless they are cached."""
    (train, train_labels), (test, test_labels) = (
        labelled_images(folder / part) for part in ("train", "test")
    )
    labels, towers = sorted(set(train_labels)), encoder.towers
    prompts = _prompts(encoder, folder, labels)
    return LabelledSet(
        folder.name,
        labels,
        prompts,
        np.stack([frechet_mean(p) for p in prompts]) if prompts.any() else prompts[:, 0],
        train,
        image_features(encoder, train),
        np.array([labels.index(label) for label in train_labels]),
        image_features(encoder, test),
        np.array([labels.index(label) for label in test_labels]),
        towers.background,
        towers.manifest.logit_scale,
        tuple(group.width for group in towers.manifest.groups),
        origins_of(train),
    )


def set_folders(data, only=None):
    return [f for f in sorted(data.iterdir()) if (f / "train").is_dir() and (not only or f.name in only)]


def load_sets(data, only=None, kind="int8", threads=None):
    """The encoder that `encoder_folder` finds for `kind`, and each set under `data`, or those in `only`."""
    encoder = Encoder(encoder_folder(kind), threads=threads)
    return encoder, [load_set(encoder, folder) for folder in set_folders(data, only)]
