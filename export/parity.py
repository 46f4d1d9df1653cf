"""Compare the written graphs, as the runtime runs them, with the checkpoint in torch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.export.checkpoints.structure import text_module
from fewclip.runtime.bundle.manifest import TextRules
from fewclip.runtime.encoder.text_tower import TextTower

LEAST_COSINE = {"fp32": 0.9999, "fp16": 0.999, "int8": 0.97}
_GREATEST_ERROR = 1e-3  # of an fp32 unit vector's entry: the wrong GELU passes the cosine but not this
_GREATEST_GRADIENT_ERROR = 1e-4
_TEXTS = ("a photo of a cat.", "Rolled-in scale, 5 mm wide, on a café's steel door", "dog")


def _report(passed: bool, precision: str, finding: str, say: Callable[[str], None]) -> None:
    if not passed:
        remedy = "another checkpoint" if precision == "fp32" else "--precision fp32"
        raise FewclipError(f"{finding}", f"nothing was written, so try {remedy}")
    say(finding)


def compare(name: str, precision: str, ours: Array, theirs: Array, say: Callable[[str], None]) -> None:
    cosine, error = float((ours * theirs).sum(axis=1).min()), float(np.abs(ours - theirs).max())
    least = LEAST_COSINE[precision]
    passed = cosine >= least and (precision != "fp32" or error <= _GREATEST_ERROR)
    finding = (
        f"{name} ({precision}) against torch: worst cosine {cosine:.6f} (needs {least}), error {error:.1e}"
    )
    _report(passed, precision, finding, say)


def check_text(model: Any, tower: TextTower, rules: TextRules, say: Callable[[str], None]) -> None:
    rows = [[*rules.start_ids, *tower.tokenize(text), rules.end_id] for text in _TEXTS]
    ids = torch.tensor([row + [rules.pad_id] * (rules.context - len(row)) for row in rows])
    table = text_module(model).token_embedding
    embeddings = table(ids).requires_grad_()
    with table.register_forward_hook(lambda *_: embeddings):
        vectors = model.encode_text(ids, normalize=True)
    cotangent = torch.randn(vectors.shape, generator=torch.Generator().manual_seed(0))
    (whole,) = torch.autograd.grad(vectors, embeddings, cotangent)

    queries = [tower.embed(text) for text in _TEXTS]
    compare("text tower", "fp32", tower.forward(queries), vectors.detach().numpy(), say)
    theirs = np.concatenate(
        [g[len(rules.start_ids) : len(row) - 1] for g, row in zip(whole.numpy(), rows, strict=True)]
    )
    ours = np.concatenate(tower.backward(queries, cotangent.numpy()))
    error = float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    finding = (
        f"text gradient against autograd: relative error {error:.1e} (needs {_GREATEST_GRADIENT_ERROR:.0e})"
    )
    _report(error <= _GREATEST_GRADIENT_ERROR, "fp32", finding, say)
