"""A ViT's pooled groups, cuts, patches and merged tokens, against Transformers' own layers."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from scipy.linalg import orthogonal_procrustes
from torch.nn.functional import layer_norm, normalize

from fewclip.runtime.encoder.engines import sessions
from tests.conftest import COLOURS, picture

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:--fast trades")]
PATCH_LAYERS = {"siglip": [1, 2], "transformers-clip": [1, 2], "dinov2": [3]}
LEAST_COSINE = {"fp32": 0.999999, "fp16": 0.9999, "int8": 0.995}
PATCH = 8


def frames(width=32, height=32):
    return np.stack([picture(colour, seed, (width, height)) for colour in COLOURS for seed in range(3)])


def cosines(a, b):
    a, b = (x.reshape(-1, x.shape[-1]) for x in (a, b))
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


class Original:
    """The checkpoint in Transformers. An export turns its tokens by a rotation, found here from fp32's."""

    def __init__(self, folder, layers, fp32):
        self.model = transformers.AutoModel.from_pretrained(folder).eval().requires_grad_(False)
        self.tower, self.layers = getattr(self.model, "vision_model", self.model), layers
        self.rules, self.rotation = fp32.towers.manifest.image, np.eye(64)
        theirs, ours = self.patches(frames()), fp32.towers.patches.run(frames())[0]
        self.rotation = orthogonal_procrustes(theirs.reshape(-1, 64), ours.reshape(-1, 64))[0]

    def images(self, pixels):
        return torch.tensor((pixels / 255 - self.rules.mean) / self.rules.std).float().permute(0, 3, 1, 2)

    def hidden(self, pixels):
        resizing = {} if self.tower is self.model else {"interpolate_pos_encoding": True}
        return self.tower(self.images(pixels), output_hidden_states=True, **resizing).hidden_states

    def tokens(self, hidden):
        return layer_norm(hidden, (64,), eps=self.tower.config.layer_norm_eps).numpy() @ self.rotation

    def statistics(self, hidden):
        return np.hstack([self.tokens(hidden).mean(axis=1), self.tokens(hidden).std(axis=1)])

    def patches(self, pixels):
        rows, columns, hidden = pixels.shape[1] // PATCH, pixels.shape[2] // PATCH, self.hidden(pixels)
        joined = np.dstack([self.tokens(hidden[layer])[:, -rows * columns :] for layer in self.layers])
        return joined.reshape(len(pixels), rows, columns, -1)


@pytest.fixture(scope="module", params=PATCH_LAYERS)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def original(family, checkpoint, exported):
    return Original(checkpoint(family), PATCH_LAYERS[family], exported(family, "fp32"))


@pytest.mark.parametrize("precision", LEAST_COSINE)
@pytest.mark.parametrize("size", [(32, 32), (56, 24), (8, 64)], ids=str)
def test_patches_at_any_size(family, original, exported, precision, size):
    ours, theirs = (
        exported(family, precision).towers.patches.run(frames(*size))[0],
        original.patches(frames(*size)),
    )
    assert ours.shape == theirs.shape
    assert cosines(ours, theirs).min() >= LEAST_COSINE[precision] > cosines(ours[:, ::-1], theirs).min()


@pytest.mark.parametrize("precision", LEAST_COSINE)
def test_pooled_groups_are_the_tokens_mean_and_deviation(family, original, exported, precision):
    towers, hidden = exported(family, precision).towers, original.hidden(frames())
    ours = towers.image.run(frames())[:, towers.dim :]
    theirs = np.hstack([original.statistics(hidden[block]) for block in (1, 2)])
    assert cosines(ours, theirs).min() >= LEAST_COSINE[precision]
    np.testing.assert_allclose(ours, theirs, atol=1e-4 if precision == "fp32" else 0.15)


@pytest.mark.parametrize("precision", LEAST_COSINE)
def test_a_cut_gives_the_whole_towers_groups_from_fewer_weights(family, exported, precision):
    towers = exported(family, precision).towers
    first, second = np.split(towers.image.run(frames())[:, towers.dim :], 2, axis=1)
    for depth, (last, *earlier) in {1: [first], 2: [second, first]}.items():
        wanted = np.hstack([last / np.linalg.norm(last, axis=1, keepdims=True), *earlier])
        np.testing.assert_allclose(towers.cut(depth).image.run(frames()), wanted, atol=1e-5)
    sizes = [towers.manifest.size_of(towers.cut(depth).graph) for depth in (1, 2, None)]
    assert sizes[0] < sizes[1] < sizes[2]


def merge_copies(x, keys, class_token):
    """Token Merging on one image. A token of size s stays as s equal copies, which attention weighs alike."""
    keys, even, odd = normalize(keys), range(2 * class_token, len(x), 2), range(1, len(x), 2)
    closest = sorted((max((float(keys[i] @ keys[j]), j, i) for j in odd) for i in even), reverse=True)
    merged, pairs = x.clone(), closest[: len(x) // 5]
    for partner in odd:
        members = [partner, *(i for _, j, i in pairs if j == partner)]
        merged[members] = x[members].mean(dim=0)
    return merged


@pytest.mark.parametrize("family", ["siglip", "transformers-clip"], indirect=True)
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_fast_is_token_merging(family, original, exported, precision):
    """Of three blocks, only the second merges."""
    layer = original.tower.encoder.layers[1]

    def merging(_, inputs, output):
        normed = layer.layer_norm1(inputs[0])
        x, keys = inputs[0] + layer.self_attn(normed)[0], layer.self_attn.k_proj(normed)
        x = torch.stack([merge_copies(*image, family != "siglip") for image in zip(x, keys, strict=True)])
        merged.append(x + layer.mlp(layer.layer_norm2(x)))
        return merged[0]

    merged, towers = [], exported(family, precision, True).towers
    with layer.register_forward_hook(merging):
        vectors = normalize(
            original.model.get_image_features(original.images(frames())).pooler_output
        ).numpy()
    ours, theirs = towers.image.run(frames()), original.statistics(merged[0])
    assert cosines(ours[:, : towers.dim], vectors).min() >= LEAST_COSINE[precision]
    if precision == "fp32":  # int8 may tip which tokens merge
        np.testing.assert_allclose(ours[:, : towers.dim], vectors, atol=1e-5)
        np.testing.assert_allclose(ours[:, -128:], theirs, atol=1e-4)
        assert np.abs(theirs - original.statistics(original.hidden(frames())[2])).max() > 0.01


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_onnxruntime_fuses_each_gelu(family, exported, precision, tmp_path):
    """The CPU and CUDA share these rewrites."""
    options = sessions.session_options(1)
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    sessions.onnxruntime().InferenceSession(exported(family, precision).towers.files / "image.onnx", options)
    kinds = [node.op_type for node in onnx.load(tmp_path / "fused.onnx", load_external_data=False).graph.node]
    assert sum("Gelu" in kind for kind in kinds) >= 3 and not {"Tanh", "Erf", "Sigmoid"} & set(kinds)
