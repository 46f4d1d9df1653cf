"""The benchmark's own arithmetic: its error bars, and the methods that are no adapter."""

import numpy as np
import pytest
import torch
from open_clip.modified_resnet import ModifiedResNet
from open_clip.transformer import VisionTransformer
from scipy.linalg import orthogonal_procrustes

from benchmarks import papers_gap as gap
from benchmarks.papers_calip import SHARPNESS, calip_terms, joint_tokens
from benchmarks.papers_figures import Figure
from tests.adapters.tasks import World


def test_a_figures_error_is_the_binomials_and_pairing_cancels_it():
    right = (np.arange(500) < 200).astype(float)[None]
    one, two = Figure((right,)), Figure((right, right))
    assert (one.mean, one.error) == pytest.approx((40, 196 * (0.4 * 0.6 / 499) ** 0.5))
    assert two.error == pytest.approx(one.error / 2**0.5) and (one - one).error == 0


def test_the_rotation_is_scipys_procrustes():
    task = World().task(1)
    text, photos = task.text.astype(float), task.vectors.astype(float)
    assert gap.rotated(photos, text) == pytest.approx(text @ orthogonal_procrustes(text, photos)[0], abs=1e-6)


@pytest.mark.parametrize(
    "make",
    [lambda: ModifiedResNet([1] * 4, 16, 4, 64, 8), lambda: VisionTransformer(64, 32, 32, 1, 2, 2)],
    ids=["resnet", "vit"],
)
def test_calips_first_token_is_open_clips_vector(make):
    torch.manual_seed(0)
    visual, pixels = make().eval().requires_grad_(False), torch.randn(2, 3, 64, 64)
    vectors = visual(pixels).numpy()
    tokens = joint_tokens(visual, pixels).numpy()
    assert tokens.shape[1] == 5 and tokens[:, 0] == pytest.approx(vectors, abs=1e-5)


def test_calip_attends_both_ways_one_image_at_a_time():
    world = World()
    tokens, text = torch.tensor(world.strangers(21).reshape(3, 7, -1)), torch.tensor(world.text)
    for image, ours in zip(tokens, calip_terms(tokens.numpy(), world.text).swapaxes(0, 1), strict=True):
        attention = SHARPNESS * image[1:] @ text.T
        new_text, new_places = attention.softmax(0).T @ image[1:], attention.softmax(1) @ text
        plain = [text @ image[0], new_text @ image[0], text @ (new_places.mean(0) + new_places.amax(0))]
        assert ours == pytest.approx(torch.stack(plain).numpy(), abs=1e-5)
