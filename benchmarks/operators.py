"""Where an image's time goes, by kind of step, and how far that is from the CPU's rate of arithmetic."""

import math
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto

from benchmarks.datasets import TOWERS, encoder_folder, parser
from benchmarks.printing import cpu_description, print_table, print_targets
from benchmarks.towers import median_seconds
from fewclip.export.graph import CONTRIB, Graph
from fewclip.runtime import Encoder
from fewclip.runtime.datasets.folders import find_images
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.encoder.engines.library import ENUMS, Step, aligned_bytes
from fewclip.runtime.images.image import open_image

ROWS, INNER, COLUMNS = 384, 768, 768  # large enough to hide a call's cost, small enough to stay in cache


def multiply_adds(step):
    """Those of a product or an attention: the ones that the graph has in fp32, and those in int8."""
    kind, entries = ENUMS["kind"][step.kind], math.prod(step.out.shape)
    if kind == "attention":
        return np.array([2 * entries * step.y.shape[1], 0])
    count = entries * math.prod(step.window.size) * step.x.shape[3] * kind.endswith("product")
    return np.array([0, count] if kind == "int8_product" else [count, 0])


def profile(tower, pixels, runs):
    """Each kind of step's calls, seconds on one thread, and multiply-adds. A step's time is its median."""
    with tower.session.use() as session:
        plan = session.plan_for(pixels.shape)
    arena, times = aligned_bytes(plan.program.arena_bytes), np.zeros((runs, len(plan.steps)))
    for row in times:
        plan.pixels.within(arena)[:] = pixels
        for index, step in enumerate(plan.steps):
            alone, start = (Step * 1)(step), time.perf_counter()
            session.library.run(alone, arena, 1)
            row[index] = time.perf_counter() - start
    calls, seconds, work = Counter(), Counter(), {}
    for step, spent in zip(plan.steps, np.median(times, axis=0), strict=True):
        kind = ENUMS["kind"][step.kind]
        calls[kind] += 1
        seconds[kind] += spent
        work[kind] = work.get(kind, 0) + multiply_adds(step)
    return calls, seconds, work


def peak_rate(int8, scratch):
    """The best multiply-adds a second that onnxruntime reaches on one core, on a lone matrix product."""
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
    for _ in range(300):
        start = time.perf_counter()
        sessions.run(session, x=rows)
        best = min(best, time.perf_counter() - start)
    return ROWS * INNER * COLUMNS / best


def main():
    options = parser(__doc__)
    options.add_argument("--tower", choices=TOWERS, default="siglip")
    options.add_argument(
        "--patches", type=int, metavar="SIDE", help="the patch graph, on a square of this side"
    )
    options.add_argument("--runs", type=int, default=10)
    options.add_argument("--threads", type=int, default=sessions.allowed_cpus())
    arguments = options.parse_args()
    folder, threads, side = encoder_folder(f"{arguments.tower}-int8"), arguments.threads, arguments.patches
    opened = {device: Encoder(folder, device, threads).towers for device in sessions.ENGINES}
    towers = {device: each.patches if side else each.image for device, each in opened.items()}
    rules, photo = opened["kernels"].manifest.image, next(iter(find_images(arguments.data / "photos")))
    pixels = np.array(open_image(photo).resize((side or rules.width, side or rules.height)))
    whole = median_seconds(
        {d: partial(tower.run, pixels[None]) for d, tower in towers.items()}, arguments.runs
    )
    calls, seconds, work = profile(towers["kernels"], pixels, arguments.runs)
    with tempfile.TemporaryDirectory() as scratch:
        fp32, int8 = (peak_rate(integer, Path(scratch)) for integer in (False, True))

    print(f"{cpu_description()}; {towers['kernels'].engine}; each step on one thread\n")
    rows = [
        [kind, calls[kind], 1000 * spent, 100 * spent / seconds.total()]
        + (
            [f"{work[kind].sum() / 1e9:.2f}", work[kind].sum() / 1e9 / spent]
            if work[kind].any()
            else ["", ""]
        )
        for kind, spent in seconds.most_common()
    ]
    print_table(["Step", "Calls", "ms", "%", "G multiply-adds", "G a second"], rows)
    limit = (sum(work.values()) / [fp32, int8]).sum() / threads
    print(f"onnxruntime's best, in G a second a core: {fp32 / 1e9:.1f} in fp32 and {int8 / 1e9:.1f} in int8.")
    print(f"At those rates, on {threads} threads, the products alone take {1000 * limit:.0f} ms.\n")
    print_table(
        ["Engine", "ms", "Over that limit"], [[d, 1000 * s, f"{s / limit:.2f}"] for d, s in whole.items()]
    )
    if arguments.tower == "siglip" and not side:
        print_targets(
            [("the default tower's time over that limit", whole["kernels"] / limit, "at most", 1.4)]
        )


if __name__ == "__main__":
    main()
