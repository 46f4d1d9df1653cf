"""Build the rivals' models of an image tower under build/rivals."""

import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

import numpy as np

from benchmarks.datasets import BUILD, TOWERS, encoder_folder, set_folders
from fewclip.runtime.bundle.manifest import read_manifest
from fewclip.runtime.datasets.folders import labelled_images
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.encoder.engines import sessions
from fewclip.runtime.images.image import open_image

# OpenVINO and NNCF send no telemetry where these are set. fewclip's `sessions` does that for onnxruntime.
os.environ.update(CI="true", NNCF_CI="1", HF_HUB_DISABLE_TELEMETRY="1")

FOLDER = BUILD / "rivals"
CONVOLUTIONAL = ("resnet18", "rn50")
CALIBRATION = 2  # training images of each set, for static int8


def spread(paths, count):
    return [paths[i] for i in np.linspace(0, len(paths) - 1, min(count, len(paths))).astype(int)]


@cache
def image_rules(tower):
    return read_manifest(encoder_folder(f"{tower}-int8")).image


def read_pixels(tower, path):
    return preprocess.to_pixels(open_image(path), image_rules(tower))


def normalised(tower, pixels):
    rules = image_rules(tower)
    mean, std = (255 * np.float32(values)[:, None, None] for values in (rules.mean, rules.std))
    return ((np.ascontiguousarray(pixels.transpose(2, 0, 1)) - mean) / std)[None]


def _calibration(tower, data):
    paths = [p for s in set_folders(data) for p in spread(labelled_images(s / "train")[0], CALIBRATION)]
    return [normalised(tower, read_pixels(tower, path)) for path in paths]


def _torch_tower(tower):
    """The image tower as its own library loads it."""
    import open_clip
    import timm
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    load = {
        "siglip": transformers.SiglipVisionModel.from_pretrained,
        "dinov2": transformers.Dinov2Model.from_pretrained,
        "resnet18": lambda name: timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0),
    }.get(tower, lambda name: open_clip.create_model(f"hf-hub:{name}").visual)

    class Tower(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = load(TOWERS[tower])

        def forward(self, images):
            result = self.model(images)
            return getattr(result, "pooler_output", result)

    return Tower().eval()


def _build_torch(tower, folder, data):
    import torch

    torch.save(_torch_tower(tower).state_dict(), folder / "model.pt")  # for its size


def _build_onnx(tower, folder, data):
    import torch

    rules = image_rules(tower)
    example = (torch.zeros(1, 3, rules.height, rules.width),)  # a fixed batch of 1 suits every rival best
    program = torch.onnx.export(_torch_tower(tower), example, dynamo=True, verbose=False)
    program.save(folder / "model.onnx", external_data=False)


def _build_onnx_int8(tower, folder, data):
    """As onnxruntime's guide advises: dynamic for a transformer, and static for convolutions."""
    from onnxruntime import quantization

    source, target = FOLDER / tower / "onnx" / "model.onnx", folder / "model.onnx"
    if tower not in CONVOLUTIONAL:
        # The patch convolution is left out: onnxruntime's dynamic integer one is slower than its fp32.
        quantization.quantize_dynamic(source, target, ["MatMul", "Gemm"], per_channel=True)
        return
    images = iter(_calibration(tower, data))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(({"images": image} for image in images), None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        source, target, Reader(), per_channel=True, reduce_range=True, activation_type=unsigned
    )


def _build_openvino(tower, folder, data):
    import openvino

    model = openvino.Core().read_model(FOLDER / tower / "onnx" / "model.onnx")
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)


def _build_nncf(tower, folder, data):
    import nncf
    import openvino

    images = _calibration(tower, data)
    model = nncf.quantize(
        openvino.Core().read_model(FOLDER / tower / "onnx" / "model.onnx"),
        nncf.Dataset(images),
        model_type=None if tower in CONVOLUTIONAL else nncf.ModelType.TRANSFORMER,
        subset_size=len(images),
    )
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)


def _open_torch(tower, folder, threads):
    import torch

    torch.set_num_threads(threads)
    run = torch.inference_mode()(_torch_tower(tower))
    return lambda images: run(torch.from_numpy(images)).numpy()


def _open_onnx(tower, folder, threads):
    onnxruntime = sessions.onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})[0]


def _open_openvino(tower, folder, threads, **settings):
    import openvino

    settings |= {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    model = openvino.Core().compile_model(folder / "model.xml", "CPU", settings)
    return lambda images: model(images)[0]


# Each name's folder, builder and opener. A model is built from those above it.
TORCH, FP32, INT8, NNCF = "torch eager", "onnxruntime fp32", "onnxruntime int8", "OpenVINO NNCF int8"
RIVALS = {
    TORCH: ("torch", _build_torch, _open_torch),
    FP32: ("onnx", _build_onnx, _open_onnx),
    INT8: ("onnx-int8", _build_onnx_int8, _open_onnx),
    "OpenVINO fp32": ("openvino", _build_openvino, partial(_open_openvino, INFERENCE_PRECISION_HINT="f32")),
    NNCF: ("nncf", _build_nncf, _open_openvino),
}


class Rival:
    """It gets fewclip's own pixels, so only the tower differs. A folder is decoded on a second thread."""

    def __init__(self, tower, name, threads):
        folder, _, opener = RIVALS[name]
        self._tower, self._run = tower, opener(tower, FOLDER / tower / folder, threads)
        self.size = sum(path.stat().st_size for path in (FOLDER / tower / folder).iterdir())

    def one(self, pixels):
        vector = self._run(normalised(self._tower, pixels))[0]
        return vector / np.linalg.norm(vector)

    def many(self, paths):
        with ThreadPoolExecutor(1) as decoder:
            return [self.one(pixels) for pixels in decoder.map(partial(read_pixels, self._tower), paths)]


def own_process(**keywords):
    """A fresh interpreter, whose libraries, threads and memory are nobody else's."""
    return ProcessPoolExecutor(1, get_context("spawn"), **keywords)


def build(tower, data, names):
    """Make each rival's model, unless it is there."""
    for name in names:
        folder, builder, _ = RIVALS[name]
        if not (FOLDER / tower / folder).exists():
            print(f"building {name} for {tower}", flush=True)
            scratch = FOLDER / tower / f"{folder}.partial"
            scratch.mkdir(parents=True, exist_ok=True)
            with own_process() as process:
                process.submit(builder, tower, scratch, data).result()
            scratch.rename(FOLDER / tower / folder)
