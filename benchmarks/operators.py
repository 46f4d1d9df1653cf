"""Where an image's time goes, by operator, and how far that is from the CPU's rate of arithmetic."""

import argparse
import json
import math
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from onnx import TensorProto

from benchmarks.datasets import encoder_folder
from benchmarks.printing import cpu_description, print_table, print_targets
from fewclip.export.graph import CONTRIB, Graph
from fewclip.runtime import Encoder
from fewclip.runtime.bundle.manifest import IMAGE_GRAPH
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.engines import sessions

ROWS, INNER, COLUMNS = 384, 768, 768  # large enough to hide a call's cost, small enough to stay in cache


def multiply_adds(event):
    """Those of a product or an attention, in fp32 and in int8, from its shapes in the profile."""
    details = event["args"]
    kind = details["op_name"]
    if not any(word in kind for word in ("MatMul", "Gemm", "Attention")):
        return np.zeros(2)
    first, second, *_ = (next(iter(shape.values())) for shape in details["input_type_shape"] * 2)
    (output,) = details["output_type_shape"][0].values()
    entries = math.prod(output)
    if kind == "QAttention":
        return entries * np.array([2 * first[1], 3 * first[-1]])
    if kind == "MultiHeadAttention":
        return entries * np.array([2 * second[1], 0])
    return entries * first[-1] * np.array([0, 1] if "Integer" in kind else [1, 0])


def profile(encoder, threads, runs, scratch):
    """Each operator's calls, seconds and multiply-adds for one image. A node's time is its median."""
    options = sessions.session_options(threads)
    options.enable_profiling, options.profile_file_prefix = True, str(scratch / "profile")
    session = sessions.onnxruntime().InferenceSession(
        encoder.towers.files / IMAGE_GRAPH, options, [sessions.PROVIDERS["cpu"]]
    )
    for _ in range(1 + runs):
        sessions.run(session, pixels=preprocess.reference_pixels(encoder.towers.manifest.image)[None])
    nodes = {}
    for event in json.loads(Path(session.end_profiling()).read_bytes()):
        if event["name"].endswith("_kernel_time"):
            nodes.setdefault(event["name"], []).append(event)
    calls, seconds, work = Counter(), Counter(), {}
    for first, *warm in nodes.values():
        kind = first["args"]["op_name"]
        calls[kind] += 1
        seconds[kind] += np.median([event["dur"] for event in warm]) / 1e6
        work[kind] = work.get(kind, 0) + multiply_adds(first)
    return calls, seconds, work


def peak_rate(int8, scratch):
    """The best multiply-adds a second that one core reaches on a lone matrix product."""
    graph, rng = Graph(), np.random.default_rng(0)
    x = graph.input("x", [ROWS, INNER], TensorProto.UINT8 if int8 else TensorProto.FLOAT)
    weight = rng.integers(-64, 64, (INNER, COLUMNS)).astype(np.int8 if int8 else np.float32)
    if int8:
        product = graph.op("MatMulIntegerToFloat", x, weight, 1.0, 1.0, domain=CONTRIB)
    else:
        product = graph.op("MatMul", x, weight)
    graph.output("y", product, [ROWS, COLUMNS])
    (scratch / "product.onnx").write_bytes(graph.model().SerializeToString())
    session, _ = sessions.open_session(scratch / "product.onnx", "cpu", 1)
    rows, best = np.ones((ROWS, INNER), np.uint8 if int8 else np.float32), math.inf
    for _ in range(100):
        start = time.perf_counter()
        sessions.run(session, x=rows)
        best = min(best, time.perf_counter() - start)
    return ROWS * INNER * COLUMNS / best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", type=Path, help="another ViT encoder than the default in int8")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--threads", type=int, default=sessions.allowed_cpus())
    arguments = parser.parse_args()
    encoder, threads = Encoder(arguments.encoder or encoder_folder(), "cpu"), arguments.threads
    with tempfile.TemporaryDirectory() as scratch:
        calls, seconds, work = profile(encoder, threads, arguments.runs, Path(scratch))
        fp32, int8 = (peak_rate(integer, Path(scratch)) for integer in (False, True))

    total, sums = seconds.total(), Counter({kind: counts.sum() for kind, counts in work.items()})
    print(f"{cpu_description()}; {threads} threads; onnxruntime {sessions.onnxruntime().__version__}\n")
    rows = [
        [kind, calls[kind], 1000 * spent, 100 * spent / total]
        + ([f"{sums[kind] / 1e9:.2f}", sums[kind] / 1e9 / spent / threads] if sums[kind] else ["", ""])
        for kind, spent in seconds.most_common()
        if spent >= 0.002 * total
    ]
    rows.append(["All", calls.total(), 1000 * total, 100.0, f"{sums.total() / 1e9:.2f}", ""])
    print_table(["Operator", "Calls", "ms", "%", "G multiply-adds", "G a second a core"], rows)
    floor = (sum(work.values()) / [fp32, int8]).sum() / threads
    print(
        f"A lone matrix product peaks at {fp32 / 1e9:.1f} G multiply-adds a second a core in fp32 and "
        f"{int8 / 1e9:.1f} in int8 ({int8 / fp32:.2f} times).\nAt those rates the products alone take "
        f"{1000 * floor:.0f} ms; the whole tower takes {total / floor:.2f} times that.\n"
    )
    if not arguments.encoder:
        print_targets([("the default tower's time over that limit", total / floor, "at most", 1.4)])


if __name__ == "__main__":
    main()
