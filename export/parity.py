"""Compare the written graphs, as the runtime runs them, with the checkpoint in torch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.export.checkpoints.structure import text_module
from fewclip.export.checkpoints.vocabulary import Vocabulary
from fewclip.runtime.encoder.text_tower import TextTower

Say = Callable[[str], None]
LEAST_COSINE = {"fp32": 0.9999, "fp16": 0.999, "int8": 0.97}
_GREATEST_ERROR = 1e-3  # of an fp32 unit vector's entry: the wrong GELU passes the cosine but not this
_GREATEST_GRADIENT_ERROR = 1e-4
_TEXTS = ["a photo of a cat.", "Rolled-in scale, 5 mm wide, on a café's steel door", "dog"]
_AWKWARD_TEXTS = ["Sea_Lion", "a very long text " * 200]  # for the cleaning, and the cut at the context


def _report(passed: bool, precision: str, finding: str, say: Say) -> None:
    if not passed:
        remedy = "another checkpoint" if precision == "fp32" else "--precision fp32"
        raise FewclipError(f"{finding}", f"nothing was written, so try {remedy}")
    say(finding)


def compare(name: str, precision: str, ours: Array, theirs: Array, say: Say) -> None:
    """Each image's or text's values are compared as one unit vector."""
    ours, theirs = (x.reshape(len(x), -1) for x in (ours, theirs))
    ours, theirs = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (ours, theirs))
    cosine, error = float((ours * theirs).sum(axis=1).min()), float(np.abs(ours - theirs).max())
    least = LEAST_COSINE[precision]
    passed = cosine >= least and (precision != "fp32" or error <= _GREATEST_ERROR)
    finding = (
        f"{name} ({precision}) against torch: worst cosine {cosine:.6f} (needs {least}), error {error:.1e}"
    )
    _report(passed, precision, finding, say)


def _reference_ids(tower: TextTower, words: Vocabulary, say: Say) -> torch.Tensor:
    """The padded ids of `_TEXTS` by the checkpoint's own tokenizer. Raises if the tower's differ."""
    texts, rules = _TEXTS + _AWKWARD_TEXTS, words.rules
    rows = [[*rules.start_ids, *tower.tokenize(text), rules.end_id] for text in texts]
    ours = torch.tensor([row + [rules.pad_id] * (rules.context - len(row)) for row in rows])
    if words.original is None:
        say("tokens not checked: Transformers cannot open this folder's tokenizer")
        return ours[: len(_TEXTS)]
    theirs: torch.Tensor = words.original(texts)
    differing = [text for text, a, b in zip(texts, ours, theirs, strict=True) if not a.equal(b)]
    finding = f"others for {differing[0][:60]!r}" if differing else "the same"
    _report(not differing, "fp32", f"tokens against the checkpoint's own tokenizer: {finding}", say)
    return theirs[: len(_TEXTS)]


def check_text(model: Any, tower: TextTower, words: Vocabulary, say: Say) -> None:
    ids, first = _reference_ids(tower, words, say), len(words.rules.start_ids)
    table = text_module(model).token_embedding
    embeddings = table(ids).requires_grad_()
    with table.register_forward_hook(lambda *_: embeddings):
        vectors = model.encode_text(ids, normalize=True)
    cotangent = torch.randn(vectors.shape, generator=torch.Generator().manual_seed(0))
    (whole,) = torch.autograd.grad(vectors, embeddings, cotangent)

    queries = [tower.embed(text) for text in _TEXTS]
    compare("text tower", "fp32", tower.forward(queries), vectors.detach().numpy(), say)
    theirs = np.concatenate(
        [g[first : first + len(query)] for g, query in zip(whole.numpy(), queries, strict=True)]
    )
    ours = np.concatenate(tower.backward(queries, cotangent.numpy()))
    error = float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    finding = (
        f"text gradient against autograd: relative error {error:.1e} (needs {_GREATEST_GRADIENT_ERROR:.0e})"
    )
    _report(error <= _GREATEST_GRADIENT_ERROR, "fp32", finding, say)
