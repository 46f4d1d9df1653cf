"""Build the rivals' models of the default image tower under build/rivals."""

import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

from benchmarks.datasets import BUILD, parser, set_folders
from fewclip.export import DEFAULT_MODEL
from fewclip.runtime.engines import sessions
from fewclip.runtime.inputs.folders import labelled_images
from fewclip.runtime.inputs.images import open_image
from fewclip.runtime.towers import preprocess
from fewclip.runtime.towers.manifest import ImageRules

# OpenVINO and NNCF send no telemetry where these are set. fewclip's `sessions` does that for onnxruntime.
os.environ.update(CI="true", NNCF_CI="1", HF_HUB_DISABLE_TELEMETRY="1")

FOLDER = BUILD / "rivals"
RULES = ImageRules(224, 224, None, "down", "bicubic", [0.5] * 3, [0.5] * 3)
CALIBRATION = 6  # training images of each set, for NNCF


def spread(paths, count):
    return [paths[i] for i in np.linspace(0, len(paths) - 1, min(count, len(paths))).astype(int)]


def read_pixels(path):
    return preprocess.to_pixels(open_image(path), RULES)


def normalised(pixels):
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None] / np.float32(127.5) - 1)


def _torch_tower(source):
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    class Tower(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.SiglipVisionModel.from_pretrained(source)

        def forward(self, images):
            return self.model(images).pooler_output

    return Tower().eval()


def _build_torch(folder, data):
    _torch_tower(DEFAULT_MODEL).model.save_pretrained(folder)


def _build_onnx(folder, data):
    import torch

    example = (torch.zeros(1, 3, RULES.height, RULES.width),)  # a fixed batch of 1 suits every rival best
    program = torch.onnx.export(_torch_tower(FOLDER / "torch"), example, dynamo=True, verbose=False)
    program.save(folder / "model.onnx", external_data=False)


def _build_dynamic(folder, data):
    from onnxruntime.quantization import quantize_dynamic

    # Convolutions are left out: onnxruntime's integer one is slower than its fp32.
    quantize_dynamic(
        FOLDER / "onnx" / "model.onnx",
        folder / "model.onnx",
        op_types_to_quantize=["MatMul", "Gemm"],
        per_channel=True,
    )


def _build_openvino(folder, data):
    import openvino

    model = openvino.Core().read_model(FOLDER / "onnx" / "model.onnx")
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)


def _build_nncf(folder, data):
    import nncf
    import openvino

    paths = [p for s in set_folders(data) for p in spread(labelled_images(s / "train")[0], CALIBRATION)]
    model = nncf.quantize(
        openvino.Core().read_model(FOLDER / "openvino" / "model.xml"),
        nncf.Dataset(paths, lambda path: normalised(read_pixels(path))),
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(paths),
    )
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)


def _open_torch(folder, threads):
    import torch

    torch.set_num_threads(threads)
    tower = torch.inference_mode()(_torch_tower(folder))
    return lambda images: tower(torch.from_numpy(images)).numpy()


def _open_onnx(folder, threads):
    onnxruntime = sessions.onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})[0]


def _open_openvino(folder, threads, **settings):
    import openvino

    settings |= {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    model = openvino.Core().compile_model(folder / "model.xml", "CPU", settings)
    return lambda images: model(images)[0]


# Each name's folder, builder and opener. A model is built from those above it.
RIVALS = {
    "torch eager": ("torch", _build_torch, _open_torch),
    "onnxruntime fp32": ("onnx", _build_onnx, _open_onnx),
    "onnxruntime quantize_dynamic": ("dynamic", _build_dynamic, _open_onnx),
    "OpenVINO fp32": ("openvino", _build_openvino, partial(_open_openvino, INFERENCE_PRECISION_HINT="f32")),
    "OpenVINO NNCF int8": ("nncf", _build_nncf, _open_openvino),
}


class Rival:
    """It gets fewclip's own pixels, so only the tower differs. A folder is decoded on a second thread."""

    def __init__(self, name, threads):
        folder, _, opener = RIVALS[name]
        self._run = opener(FOLDER / folder, threads)
        self.size = sum(path.stat().st_size for path in (FOLDER / folder).iterdir())

    def one(self, pixels):
        vector = self._run(normalised(pixels))[0]
        return vector / np.linalg.norm(vector)

    def many(self, paths):
        with ThreadPoolExecutor(1) as decoder:
            return [self.one(pixels) for pixels in decoder.map(read_pixels, paths)]


def own_process(**keywords):
    """A fresh interpreter, whose libraries, threads and memory are nobody else's."""
    return ProcessPoolExecutor(1, get_context("spawn"), **keywords)


def build(data):
    for name, (folder, builder, _) in RIVALS.items():
        if not (FOLDER / folder).exists():
            print(f"building {name}", flush=True)
            scratch = FOLDER / f"{folder}.partial"
            scratch.mkdir(parents=True, exist_ok=True)
            with own_process() as process:
                process.submit(builder, scratch, data).result()
            scratch.rename(FOLDER / folder)


if __name__ == "__main__":
    build(parser(__doc__).parse_args().data)
