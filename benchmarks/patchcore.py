"""An inspector against anomalib's PatchCore, on ResNet-18 and 16 good photos: AUROC, and time for a part.

It starts again in build/anomalib, an environment that holds anomalib and borrows this one's torch. PatchCore
has anomalib's defaults (256 pixels, stages 2 and 3, a 10% coreset), in each form that runs on a CPU.
"""

import importlib.util
import os
import site
import subprocess
import sys
import sysconfig
import time
import venv
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.datasets import BUILD, encoder_folder, parser
from benchmarks.printing import cpu_description, print_table, print_targets
from fewclip.runtime import Encoder, Inspector
from fewclip.runtime.datasets.folders import find_images, labelled_images
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.inspector.report import auroc

# OpenVINO and NNCF send no telemetry where these are set.
os.environ.update(CI="true", NNCF_CI="1", HF_HUB_DISABLE_TELEMETRY="1")

REQUIREMENTS = ("anomalib==2.7.0", "openvino", "nncf")
SHOTS, TIMED = 16, 12
OURS = {"fewclip": None, "fewclip at size 256": 256, "fewclip at size 224": 224}
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def own_environment():
    """Its Python."""
    folder = BUILD / "anomalib"
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        venv.create(folder)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        borrowed = (f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
        (packages / "borrowed.pth").write_text("".join(borrowed))
        subprocess.run([python, "-m", "pip", "install", "--quiet", *REQUIREMENTS], check=True)
        (folder / "ready").touch()
    return python


def prepared(image):
    """What anomalib's pre-processor gives, sooner: it resizes in floats."""
    image = Image.open(image) if isinstance(image, Path) else Image.fromarray(image)
    pixels = np.asarray(image.resize((256, 256), Image.Resampling.BILINEAR).convert("RGB"))
    return np.ascontiguousarray(((pixels / np.float32(255) - MEAN) / STD).transpose(2, 0, 1)[None])


def build_patchcore(train, folder):
    import nncf
    import openvino
    import torch
    from anomalib.models import Patchcore

    torch.manual_seed(0)
    model, batches = Patchcore(backbone="resnet18").model, [prepared(path) for path in train]
    for batch in batches:
        model.train()(torch.from_numpy(batch))
    model.subsample_embedding(0.1)
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(model.memory_bank, folder / "bank.pt")
    torch.onnx.export(model.eval(), torch.from_numpy(batches[0]), folder / "fp32.onnx", dynamo=False)
    rounded = nncf.quantize(openvino.convert_model(folder / "fp32.onnx"), nncf.Dataset(batches))
    openvino.save_model(rounded, folder / "int8.xml")


def patchcore_forms(folder, threads):
    """By name, a function from a photo to its score. Each also computes the heat map."""
    import openvino
    import torch
    from anomalib.models import Patchcore

    torch.set_num_threads(threads)
    model = Patchcore(backbone="resnet18").model.eval()
    model.memory_bank = torch.load(folder / "bank.pt")
    session = sessions.onnxruntime().InferenceSession(folder / "fp32.onnx", sessions.session_options(threads))
    runs = {
        "torch": lambda x: model(torch.from_numpy(x)).pred_score,
        "onnxruntime": lambda x: session.run(None, {session.get_inputs()[0].name: x})[0],
    }
    for name, file in (("OpenVINO", "fp32.onnx"), ("OpenVINO int8", "int8.xml")):
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        compiled = openvino.Core().compile_model(folder / file, "CPU", settings)
        runs[name] = lambda x, compiled=compiled: compiled(x)[0]
    return {name: lambda image, run=run: run(prepared(image)).item() for name, run in runs.items()}


def milliseconds(forms, images):
    """The median for each. They take turns, each with a few photos, so that no idle thread spins for long."""
    times = {name: [] for name in forms}
    for start in range(0, len(images), 4):
        for name, form in forms.items():
            form(images[0])
            for image in images[start : start + 4]:
                began = time.perf_counter()
                form(image)
                times[name].append(1000 * (time.perf_counter() - began))
    return {name: float(np.median(values)) for name, values in times.items()}


def measure(folder, encoder, threads, parts):
    """For each form: the AUROC, and the time from a file and from a decoded frame."""
    train, (test, labels) = (
        list(find_images(folder / "train" / "good"))[:SHOTS],
        labelled_images(folder / "test"),
    )
    if not ((built := BUILD / "patchcore" / folder.name) / "int8.bin").exists():
        build_patchcore(train, built)
    inspectors = {name: Inspector(encoder, size=size).fit(train) for name, size in OURS.items()}
    forms = {name: lambda image, own=own: own.predict(image).score for name, own in inspectors.items()}
    forms, good = forms | patchcore_forms(built, threads), np.array(labels) == "good"
    rows = {name: [np.nan] * 3 for name in forms}
    if "accuracy" in parts:
        for name in (*OURS, "OpenVINO", "OpenVINO int8"):  # the other two have OpenVINO's weights
            scores = np.array([forms[name](path) for path in test])
            rows[name][0] = 100 * auroc(scores[good], scores[~good])
    if "time" in parts:
        files = test[:: len(test) // TIMED][:TIMED]
        frames = [np.asarray(Image.open(path)) for path in files]
        for column, images in ((1, files), (2, frames)):
            for name, value in milliseconds(forms, images).items():
                rows[name][column] = value
    return rows


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", default=["accuracy", "time"], choices=["accuracy", "time"])
    given = arguments.parse_args()
    if not importlib.util.find_spec("anomalib"):
        # Without this, anomalib's coreset fragments glibc's heap until it takes 19 GB.
        os.environ["MALLOC_MMAP_THRESHOLD_"] = "8000000"
        sys.exit(subprocess.run([own_environment(), "-m", "benchmarks.patchcore", *sys.argv[1:]]).returncode)
    warnings.simplefilter("ignore")
    threads = sessions.allowed_cpus()
    encoder = Encoder(encoder_folder("resnet18-int8"), "cpu", threads)
    folders = [f for f in sorted((given.data / "inspection").iterdir()) if f.name in (given.sets or [f.name])]
    sets = {folder.name: measure(folder, encoder, threads, given.parts) for folder in folders}
    means = {
        name: np.mean([rows[name] for rows in sets.values()], axis=0).tolist()
        for name in sets[folders[0].name]
    }
    print(f"{cpu_description()}; {threads} threads; {REQUIREMENTS[0]}\n")
    for title, rows in (*sets.items(), ("mean", means)):
        print_table(
            [title, "AUROC", "ms from a file", "ms from a frame"], [[k, *row] for k, row in rows.items()]
        )
    rivals, targets = np.array([row for name, row in means.items() if name not in OURS]), []
    for name in OURS:
        ours = means[name]
        targets += [
            (f"{name}: AUROC, less PatchCore's best", ours[0] - np.nanmax(rivals[:, 0]), "at least", 0),
            (f"{name}: speed from a file, over its quickest", rivals[:, 1].min() / ours[1], "at least", 2),
            (f"{name}: speed from a frame, over its quickest", rivals[:, 2].min() / ours[2], "at least", 2),
        ]
    print_targets([target for target in targets if not np.isnan(target[1])])


if __name__ == "__main__":
    main()
