"""Run an int8 image graph on fewclip's own kernels: one call into C for each image."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fewclip.base.arrays import Array
from fewclip.runtime.encoder.engines.fusion import fuse
from fewclip.runtime.encoder.engines.graph_file import GraphFile, Node, read_graph
from fewclip.runtime.encoder.engines.library import Library, Step, Unsupported, aligned_bytes
from fewclip.runtime.encoder.engines.operators import OPERATORS
from fewclip.runtime.encoder.engines.program import Program

_SIZES_KEPT = 16  # sizes of image whose programs are kept. Writing one takes a few milliseconds
#: What numpy and Python raise at a shape, type or attribute that is not as an export writes it.
_MISFITS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


def _constants(graph: GraphFile, nodes: list[Node], library: Library, threads: int) -> dict[str, Any]:
    """Those that the nodes read. The weights of int8 products are packed, and held in no other form."""
    whole = [node for node in nodes if node.attributes.get("window", {}).get("group", 1) == 1]
    names = list(dict.fromkeys(node.named["codes"] for node in whole if "codes" in node.named))
    packed = dict(zip(names, library.pack([graph.tensors[n] for n in names], threads), strict=True))
    read = {name for node in nodes for name in node.reads} & graph.tensors.keys()
    return {name: packed.get(name) or graph.tensors[name].read() for name in read}


class Plan:
    """The program for one size of image, and where its input and outputs lie."""

    def __init__(self, nodes: list[Node], constants: Any, outputs: dict[str, str], shape: Any) -> None:
        self.program = Program()
        self.pixels = self.program.slot((1, *shape), np.uint8)
        values: dict[str, Any] = {**constants, "": None, "pixels": self.pixels}
        last_reader = {name: node for node in nodes for name in node.reads}
        for node in nodes:
            try:
                self._add(node, values)
            except _MISFITS as error:
                raise Unsupported(f"at {node.outputs[0]}, {error}") from error
            for name in node.reads - {"", *outputs.values()}:
                if last_reader[name] is node:
                    del values[name]  # which frees its place in the arena
        self.outputs = {name: values[value] for name, value in outputs.items()}
        self.steps = (Step * len(self.program.steps))(*self.program.steps)

    def _add(self, node: Node, values: dict[str, Any]) -> None:
        named = {keyword: values[name] for keyword, name in node.named.items()}
        inputs = [values[name] for name in node.inputs]
        result = OPERATORS[node.kind](self.program, *inputs, **named, **node.attributes)
        values.update(zip(node.outputs, result if isinstance(result, list) else [result], strict=True))


class KernelSession:
    """Threads may share it. A graph or a size that it cannot run raises `Unsupported`."""

    def __init__(self, path: Path, library: Library, size: tuple[int, int], threads: int = 1) -> None:
        """The graph is tried at this (height, width). `threads` pack its weights."""
        from google.protobuf.message import DecodeError

        self.library = library
        try:
            nodes = fuse(graph := read_graph(path))
            if unknown := sorted({node.kind for node in nodes} - set(OPERATORS)):
                raise Unsupported(f"they have no {' or '.join(unknown[:3])}")
            constants = _constants(graph, nodes, library, threads)
        except (*_MISFITS, DecodeError, OSError) as error:
            raise Unsupported(str(error)) from error
        self.plan_for = lru_cache(_SIZES_KEPT)(partial(Plan, nodes, constants, graph.outputs))
        self.plan_for((*size, 3))
        self._idle_arenas: list[Array] = []  # one for each caller that there has been at once

    def run(self, names: Sequence[str], pixels: Array, threads: int) -> list[Array]:
        """The named outputs for one image, uint8 (1, height, width, 3)."""
        plan, arena = self.plan_for(pixels.shape[1:]), np.empty(0, np.uint8)
        with suppress(IndexError):
            arena = self._idle_arenas.pop()
        if len(arena) < plan.program.arena_bytes:
            arena = aligned_bytes(plan.program.arena_bytes)
        np.copyto(plan.pixels.within(arena), pixels, "no")
        self.library.run(plan.steps, arena, threads)
        outputs = [plan.outputs[name].within(arena).copy() for name in names]
        self._idle_arenas.append(arena)
        return outputs
