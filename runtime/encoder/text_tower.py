"""Run the text graph and its gradient, on words or on free embeddings."""

import html
import string
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from fewclip.adapters.sphere import squared_distances
from fewclip.base.arrays import Array
from fewclip.base.errors import FewclipError
from fewclip.runtime.bundle.manifest import (
    GRADIENT_GRAPH,
    TEXT_GRAPH,
    TEXT_WEIGHTS,
    TOKEN_TABLE,
    TOKENIZER,
    TextRules,
)
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.encoder.engines.mapped_weights import MappedWeights
from fewclip.runtime.encoder.engines.shared_session import SharedSession

_TOKENS_A_CALL = 256  # enough to fill the cores, and the gradient's activations stay near 300 MB
_WORDS_AT_ONCE = 4096


def _unescape(text: str) -> str:
    import ftfy

    return html.unescape(html.unescape(ftfy.fix_text(text)))


_CLEANING: dict[str, Callable[[str], str]] = {
    "unescape": _unescape,
    "underscores": lambda text: text.replace("_", " "),
    "punctuation": lambda text: text.translate(str.maketrans("", "", string.punctuation)),
    "lower": str.lower,
    "spaces": lambda text: " ".join(text.split()),
}


class TextTower:
    """A query is an (m, width) array of embeddings, without the start and end tokens.

    `checked` verifies the named files and returns their folder.
    """

    def __init__(self, checked: Callable[..., Path], rules: TextRules, device: str, threads: int) -> None:
        from tokenizers import Tokenizer

        self._checked, self._rules, self._device = checked, rules, device
        folder = checked(TOKENIZER, TOKEN_TABLE)
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        tensors: Any = safe_open(folder / TOKEN_TABLE, "np")
        self._table = tensors.get_slice("tokens")
        self.max_length = rules.context - len(rules.start_ids) - 1
        self.width: int = self._table.get_shape()[1]
        self._forward = SharedSession(partial(self._open, TEXT_GRAPH), threads)
        self._backward = SharedSession(partial(self._open, GRADIENT_GRAPH), threads)

    @cached_property
    def _weights(self) -> MappedWeights:
        return MappedWeights(self._checked(TEXT_WEIGHTS) / TEXT_WEIGHTS)

    def _open(self, graph: str, threads: int) -> Any:
        # Unpacked weights stay mapped from the one file that both graphs share.
        path = self._checked(graph, TEXT_WEIGHTS) / graph
        weights = self._weights.arrays_of(path) if self._device == "cpu" else None
        return sessions.open_session(path, self._device, threads, prepack=False, weights=weights)[0]

    def tokenize(self, text: str) -> list[int]:
        """The ids of the cleaned text, cut to the context."""
        try:
            text.encode()
        except (AttributeError, UnicodeError) as error:
            raise FewclipError(f"{text!r:.80} is not valid text", "give a string of Unicode") from error
        for step in self._rules.cleaning:
            text = _CLEANING[step](text)
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids[: self.max_length]

    def _look_up(self, ids: Sequence[int]) -> Array:
        return np.concatenate(
            [self._table[i : i + 1] for i in ids] or [np.zeros((0, self.width), np.float32)]
        )

    def embed(self, text: str) -> Array:
        """The text as an (m, width) query."""
        return self._look_up(self.tokenize(text))

    def _chunks(self, queries: Sequence[Array]) -> Iterator[tuple[slice, dict[str, Array]]]:
        rules = self._rules
        start, end, pad = (self._look_up(ids) for ids in (rules.start_ids, [rules.end_id], [rules.pad_id]))
        longest = len(start) + max(map(len, queries), default=0) + 1 if rules.causal else rules.context
        count = max(1, _TOKENS_A_CALL // longest)
        for first in range(0, len(queries), count):
            framed = [np.concatenate([start, query, end]) for query in queries[first : first + count]]
            # Without a causal mask every pad is attended to, so their number is part of the meaning.
            length = max(map(len, framed)) if rules.causal else rules.context
            padded = [np.concatenate([f, pad.repeat(length - len(f), axis=0)]) for f in framed]
            at_end = rules.causal or rules.pooled_at_end
            position = np.array([len(f) - 1 if at_end else length - 1 for f in framed], np.int64)
            yield (
                slice(first, first + count),
                {"embeddings": np.stack(padded, dtype=np.float32), "position": position},
            )

    def _run(self, shared: SharedSession, **inputs: Array) -> Array:
        with shared.use() as session:
            output: Array = sessions.run(session, **inputs)
        if not np.isfinite(output).all():
            raise FewclipError("the text tower returned NaN", "use device cpu, or a lower option rate")
        return output

    def forward(self, queries: Sequence[Array], tick: Callable[[int], None] = lambda _: None) -> Array:
        """(n, d) unit vectors. `tick` hears how many queries each call has done."""
        vectors = []
        with self._forward.use(), self._weights.passing_through():
            for _, inputs in self._chunks(queries):
                vectors.append(self._run(self._forward, **inputs))
                tick(len(vectors[-1]))
        return np.concatenate(vectors)

    def backward(
        self, queries: Sequence[Array], cotangent: Array, tick: Callable[[int], None] = lambda _: None
    ) -> list[Array]:
        """The gradient of sum(cotangent * forward(queries)) by each query."""
        gradients: list[Array] = []
        skip = len(self._rules.start_ids)
        for part, inputs in self._chunks(queries):
            whole = self._run(self._backward, **inputs, cotangent=cotangent[part].astype(np.float32))
            gradients += [
                g[skip : skip + len(query)].copy() for g, query in zip(whole, queries[part], strict=True)
            ]
            tick(len(whole))
        return gradients

    @cached_property
    def _words(self) -> dict[int, str]:
        """The tokens that are a whole word. Many others, such as capitals, never get past the cleaning."""
        size = min(self._table.get_shape()[0], self._tokenizer.get_vocab_size())
        texts = (self._tokenizer.decode([i]).removesuffix("</w>").strip(" ▁") for i in range(size))
        return {i: text for i, text in enumerate(texts) if text.isalpha() and self.tokenize(text) == [i]}

    def nearest_words(self, embeddings: Array) -> list[str]:
        """For each of (n, width) embeddings, the vocabulary's nearest word by Euclidean distance."""
        best, distances = np.zeros(len(embeddings), int), np.full(len(embeddings), np.inf)
        known = np.array(list(self._words))
        for ids in np.array_split(known, len(known) // _WORDS_AT_ONCE + 1):
            squares = squared_distances(embeddings, self._look_up(ids.tolist()))
            closer = squares.min(axis=1) < distances
            best[closer], distances[closer] = ids[squares.argmin(axis=1)[closer]], squares.min(axis=1)[closer]
        return [self._words[i] for i in best.tolist()]
