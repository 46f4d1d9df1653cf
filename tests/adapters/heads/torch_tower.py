"""A text tower for tests of training."""

import numpy as np
import torch


class TorchTower:
    """A small stand-in for a text tower, whose gradient comes from autograd."""

    width, max_length = 16, 24

    def __init__(self):
        self.weights = torch.randn(16, 64, generator=torch.Generator().manual_seed(0))

    def encode(self, queries):
        vectors = torch.stack([torch.tanh(query.mean(dim=0) @ self.weights) for query in queries])
        return torch.nn.functional.normalize(vectors)

    def embed(self, text):
        return (
            np.random.default_rng(list(text.encode()))
            .normal(0, 0.3, (len(text.split()), 16))
            .astype(np.float32)
        )

    def forward(self, queries, tick):
        tick(len(queries))
        return self.encode(map(torch.tensor, queries)).numpy()

    def backward(self, queries, cotangent, tick):
        tick(len(queries))
        inputs = [torch.tensor(query, requires_grad=True) for query in queries]
        return [g.numpy() for g in torch.autograd.grad(self.encode(inputs), inputs, torch.tensor(cotangent))]

    def nearest_words(self, embeddings):
        return ["word"] * len(embeddings)
