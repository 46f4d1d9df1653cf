"""Labelled sets (`train/<class>/`, `test/<class>/`, `templates.txt`) as cached vectors, and their draws."""

import argparse
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash
from PIL import ImageOps

from fewclip.adapters.evidence.task import Task
from fewclip.adapters.sphere import frechet_mean
from fewclip.runtime.encoder import Encoder, towers_of
from fewclip.runtime.inputs.folders import draw_shots, labelled_images
from fewclip.runtime.inputs.images import open_image
from fewclip.runtime.inputs.labels import read_templates

SHOTS, SEEDS = (1, 2, 4, 8, 16), 5
BUILD = Path(os.environ.get("FEWCLIP_BUILD", Path(__file__).parents[1] / "build"))


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    data = os.environ.get("FEWCLIP_DATA")
    arguments.add_argument("--data", type=Path, default=data, required=not data, help="a folder of sets")
    arguments.add_argument("--sets", nargs="+", help="only these sets")
    return arguments


def encoder_folder(kind="int8"):
    """The default model as int8, fp32, fp16 or fast, exported on first use."""
    folder = BUILD / f"siglip-{kind}"
    if not folder.exists():
        flags = ["--fast"] if kind == "fast" else ["--precision", kind]
        subprocess.run([sys.executable, "-m", "fewclip.cli", "export", "-o", folder, *flags], check=True)
    return folder


def cached(key, compute):
    path = BUILD / "vectors" / f"{xxhash.xxh3_64_hexdigest(repr(key).encode())}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, compute())
    return np.load(path)


def image_vectors(encoder, paths, change=None):
    """`change` is a named function that alters each decoded image first."""
    graph = [towers_of(encoder).manifest.files[name] for name in ("image.onnx", "image.weights")]
    key = (graph, [(p.parts[-4:], p.stat().st_size) for p in paths], change and change.__name__)
    return cached(
        key, lambda: encoder.encode_image((change(open_image(p)) for p in paths) if change else paths)
    )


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
    name: str
    labels: list[str]
    prompts: np.ndarray  # (classes, templates, d)
    text: np.ndarray  # (classes, d)
    train_paths: list[Path]
    train: np.ndarray
    train_targets: np.ndarray
    test: np.ndarray
    test_targets: np.ndarray
    background: np.ndarray
    logit_scale: float

    def draw(self, shots, seed):
        return np.array(draw_shots([self.labels[t] for t in self.train_targets], shots, seed))

    def task(self, shots, seed):
        drawn = self.draw(shots, seed) if shots else []
        vectors, targets = self.train[drawn], self.train_targets[drawn]
        return Task(self.text, vectors, targets, vectors[:0], self.background, self.logit_scale)

    def accuracy(self, scores):
        return 100 * float(np.mean(scores.argmax(axis=1) == self.test_targets))


def load_set(encoder, folder):
    (train, train_labels), (test, test_labels) = (
        labelled_images(folder / part) for part in ("train", "test")
    )
    labels = sorted(set(train_labels))
    templates = read_templates(folder / "templates.txt")
    texts = [template.replace("{}", label.replace("_", " ")) for label in labels for template in templates]
    prompts = cached(
        (towers_of(encoder).manifest.files["text.weights"], texts), lambda: encoder.encode_text(texts)
    )
    prompts = prompts.reshape(len(labels), len(templates), -1)
    return LabelledSet(
        folder.name,
        labels,
        prompts,
        np.stack([frechet_mean(p) for p in prompts]),
        train,
        image_vectors(encoder, train),
        np.array([labels.index(label) for label in train_labels]),
        image_vectors(encoder, test),
        np.array([labels.index(label) for label in test_labels]),
        towers_of(encoder).background,
        towers_of(encoder).manifest.logit_scale,
    )


def set_folders(data, only=None):
    return [f for f in sorted(data.iterdir()) if (f / "train").is_dir() and (not only or f.name in only)]


def load_sets(data, only=None, kind="int8"):
    encoder = Encoder(encoder_folder(kind))
    return encoder, [load_set(encoder, folder) for folder in set_folders(data, only)]
