"""What a user would train instead: a head like CenterNet's, by Adam, on the pretrained ResNet-18.

It stands in for YOLO and torchvision's detectors, which need pretrained weights of their own.
The backbone is frozen and run once, which buys many times as many steps. The cut is the best one for
the test frames, which no user could know.
"""

import time

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from fewclip.adapters.objects.boxes import centres, distinct, matches, overlaps

SHAPE, GRID = (736, 512), np.array([46, 32])  # as the detector chooses for chess


@torch.no_grad()
def features(backbone, path, mirrored=False):
    pixels = np.asarray(Image.open(path).resize(SHAPE, Image.Resampling.BILINEAR)) / 255
    pixels = (pixels[:, :: -1 if mirrored else 1] - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    fine, coarse = backbone(torch.from_numpy(pixels).float().permute(2, 0, 1)[None])
    return torch.cat([functional.avg_pool2d(fine, 2), coarse], dim=1)


def targets(pairs, labels, mirrored):
    """A bump in each class's map, and the box that each place near a centre should give."""
    places = np.indices(GRID[::-1])[::-1] + 0.5
    heat, boxes, weights = (
        np.zeros((len(labels), *GRID[::-1])),
        np.zeros((4, *GRID[::-1])),
        np.zeros(GRID[::-1]),
    )
    for label, box in pairs:
        (x, y), size = centres(np.array([box]))[0], np.array(box[2:]) * GRID
        ways = ((1 - x if mirrored else x, y) * GRID)[:, None, None] - places
        bump = np.exp(-((ways / size[:, None, None] * 5) ** 2).sum(axis=0) / 2)
        bump /= bump.max()
        heat[labels.index(label)] = np.maximum(heat[labels.index(label)], bump)
        own = bump > np.maximum(weights, 0.1)
        boxes[:2, own], boxes[2:, own], weights[own] = ways[:, own], np.log(size)[:, None], bump[own]
    return [torch.from_numpy(x).float() for x in (heat, boxes, weights)]


def trained(lessons, classes, core_seconds):
    """The head, and the number of its steps."""
    torch.manual_seed(0)
    head = nn.Sequential(
        nn.GroupNorm(2, 384, affine=False),
        nn.Dropout2d(0.1),
        nn.Conv2d(384, 96, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(96, 4 + classes, 1),
    )
    nn.init.constant_(head[-1].bias[4:], -4)
    adam, began, steps = torch.optim.AdamW(head.parameters()), time.process_time(), 0
    while (done := (time.process_time() - began) / core_seconds) < 1:
        adam.param_groups[0]["lr"] = 2e-3 * min(20 * done + 0.01, 1 - done)
        grid, (heat, boxes, weights) = lessons[torch.randint(len(lessons), ())]
        outputs = head(grid)[0]
        chances = outputs[4:].sigmoid().clamp(1e-4, 1 - 1e-4)
        hits, misses = (1 - chances) ** 2 * chances.log(), (1 - heat) ** 4 * chances**2 * (1 - chances).log()
        focal = -torch.where(heat == 1, hits, misses).sum() / (heat == 1).sum()
        adam.zero_grad()
        (focal + ((outputs[:4] - boxes).abs() * weights).sum() / weights.sum()).backward()
        adam.step()
        steps += 1
    return head.eval(), steps


@torch.no_grad()
def judged(head, grid, pairs, labels):
    """For each found box: its score, and whether it is right for any class and for its own."""
    outputs = head(grid)[0]
    scores, classes = outputs[4:].sigmoid().max(dim=0)
    y, x = torch.nonzero((scores == functional.max_pool2d(scores[None], 3, 1, 1)[0]) & (scores > 0.02)).T
    ways, sizes = outputs[:2, y, x].T.numpy(), outputs[2:4, y, x].T.exp().numpy()
    boxes = np.concatenate([np.stack([x, y], axis=1) + 0.5 + ways - sizes / 2, sizes], axis=1) / np.tile(
        GRID, 2
    )
    kept = distinct(boxes, scores[y, x].numpy())
    shares = overlaps(boxes[kept], [box for _, box in pairs])
    same = np.array(labels)[classes[y, x].numpy()[kept], None] == [label for label, _ in pairs]
    return np.stack([scores[y, x].numpy()[kept], matches(shares) >= 0, matches(shares * same) >= 0], axis=1)


def scores(taught, test, shots, core_seconds):
    """For each number of frames: the steps, and F1 for any class and for the right one."""
    torch.set_num_threads(1)
    backbone = timm.create_model(
        "resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(2, 3)
    ).eval()
    labels = sorted({label for _, pairs in taught for label, _ in pairs})
    lessons = [
        (features(backbone, path, m), targets(pairs, labels, m)) for path, pairs in taught for m in (0, 1)
    ]
    asked, total = [(features(backbone, path), pairs) for path, pairs in test], sum(len(p) for _, p in test)
    for count in shots:
        head, steps = trained(lessons[: 2 * count], len(labels), core_seconds)
        found = np.concatenate([judged(head, *frame, labels) for frame in asked])
        hits = found[np.argsort(-found[:, 0]), 1:].cumsum(axis=0)
        yield count, [steps, *(200 * hits / (total + np.arange(1, len(hits) + 1))[:, None]).max(axis=0)]
