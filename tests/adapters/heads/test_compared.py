"""The methods that the two papers compare themselves with, each against torch or scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy, kl_div, normalize, one_hot, relu

from fewclip.adapters.heads.clip_adapter import ClipAdapter, ClipAdapterOptions
from fewclip.adapters.heads.registry import ADAPTERS, check_options
from fewclip.adapters.model import Model
from fewclip.base.errors import FewclipError
from tests.adapters.heads.torch_tower import TorchTower
from tests.adapters.tasks import World, accuracy


def tensors(task):
    return map(torch.tensor, (task.vectors, task.text, task.targets))


@pytest.mark.parametrize("c", [1.0, 1000.0])
@pytest.mark.parametrize("shots", [3, 30], ids=["fewer examples than coordinates", "more"])
def test_the_probe_is_scikit_learns(c, shots):
    world = World(noise=3)
    task, (queries, _) = world.task([shots, shots, 2 * shots, shots, 2]), world.photos(20)
    theirs = LogisticRegression(C=c, tol=1e-9, max_iter=5000).fit(task.vectors.astype(float), task.targets)
    ours = torch.tensor(Model(task, "linear-probe", {"c": c}).head.scores(queries)).softmax(dim=1)
    assert ours.numpy() == pytest.approx(theirs.predict_proba(queries), abs=0.02)


def plain_tip_adapter(task, queries, alpha, beta):
    (keys, text, targets), z = tensors(task), torch.tensor(queries)
    return alpha * torch.exp(-beta * (1 - z @ keys.T)) @ one_hot(targets).float() + 100 * z @ text.T


def test_tip_adapter_is_equation_6():
    task, queries = World().task(4), World().strangers(20)
    ours = Model(task, "tip-adapter", {"alpha": 3.0, "beta": 5.5}).head.scores(queries)
    assert ours == pytest.approx(plain_tip_adapter(task, queries, 3.0, 5.5).numpy(), abs=1e-4)


def test_tip_x_is_equation_7():
    task, queries = World().task(4), World().strangers(20)
    keys, text, targets = tensors(task)

    def divergences(z):
        own, others = ((x @ text.T / 0.5).double().log_softmax(dim=1) for x in (z, keys))
        return kl_div(others[None], own[:, None], reduction="none", log_target=True).sum(dim=2)

    cosines, among_keys = keys @ keys.T, divergences(keys)
    psi = (divergences(torch.tensor(queries)) - among_keys.min()) / (among_keys.max() - among_keys.min())
    psi = psi * (cosines.max() - cosines.min()) + cosines.min()
    plain = plain_tip_adapter(task, queries, 3.0, 5.5) - 7 * psi @ one_hot(targets).double()
    ours = Model(task, "tip-x", {"alpha": 3.0, "beta": 5.5, "gamma": 7.0}).head.scores(queries)
    assert torch.tensor(ours).log_softmax(dim=1).numpy() == pytest.approx(plain.log_softmax(dim=1), abs=1e-3)


@pytest.mark.parametrize("adapter", ["tip-adapter", "tip-x"])
def test_a_cache_does_not_favour_a_large_class(adapter):
    world = World(2, noise=1, name_noise=3)
    model, (queries, targets) = Model(world.task([2, 60]), adapter), world.photos(50)
    assert accuracy(model, queries[targets == 0], targets[targets == 0]) > 0.9


def test_a_left_out_example_is_not_in_the_cache():
    task, options = World().task(4), {"alpha": 3.0, "beta": 5.5}
    keys, text, targets = tensors(task)
    votes = torch.exp(-5.5 * (1 - keys[1:] @ keys[0])) @ one_hot(targets[1:]).float()
    plain = 3 * votes * torch.tensor([4 / 3, 1, 1, 1, 1]) + 100 * text @ keys[0]
    assert Model(task, "tip-adapter", options).head.held_out(np.array([0]))[0] == pytest.approx(
        plain, abs=1e-4
    )


@pytest.mark.parametrize(("noise", "name_noise"), [(4, 0.1), (1.5, 9)], ids=["good names", "useless names"])
def test_tip_adapters_own_choice_is_as_good_as_the_better_extreme(noise, name_noise):
    world = World(10, noise, name_noise)
    task, test = world.task(4), world.photos(60)
    extremes = [accuracy(Model(task, "tip-adapter", {"alpha": a, "beta": 5.5}), *test) for a in (0.01, 1e4)]
    assert np.ptp(extremes) > 0.15 and accuracy(Model(task, "tip-adapter"), *test) > max(extremes) - 0.03


def test_an_option_may_be_a_number_or_auto():
    assert check_options("tip-x", {"alpha": "auto", "beta": 2}) == {"alpha": "auto", "beta": 2.0}
    with pytest.raises(FewclipError, match="'best'; give a number from 1e-06 to 1e\\+06, or auto"):
        check_options("tip-x", {"gamma": "best"})


@pytest.mark.slow
def test_clip_adapter_is_torchs_adam_on_a_residual_network():
    task, queries = World().task(4), World().strangers(20)
    vectors, text, targets = tensors(task)
    layers = [
        torch.tensor(w, requires_grad=True) for w in ClipAdapter(task, ClipAdapterOptions(steps=0)).layers
    ]

    def logits(z):
        return 100 * normalize(0.2 * relu(relu(z @ layers[0]) @ layers[1]) + 0.8 * z) @ text.T

    before, optimiser = logits(torch.tensor(queries)).detach(), torch.optim.Adam(layers, lr=0.01)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: 1 - step / 10)
    for _ in range(10):
        optimiser.zero_grad()
        cross_entropy(logits(vectors), targets).backward()
        optimiser.step()
        schedule.step()
    after = logits(torch.tensor(queries)).detach()
    assert (after - before).abs().max() > 0.5
    assert Model(task, "clip-adapter", {"steps": 10, "rate": 0.08}).head.scores(queries) == pytest.approx(
        after, abs=0.01
    )


NAMES = ["one", "two words", "three"]


def trained(adapter, task, **options):
    chosen, ticks = ADAPTERS[adapter], []
    run = chosen.trainer.start(task, TorchTower(), NAMES, chosen.options(**options), 0, None)
    learned = run.run(ticks.append)
    assert sum(ticks) == run.work
    return learned


@pytest.mark.parametrize(("adapter", "shape"), [("coop", (1, 16, 16)), ("target-optimization", (3, 2, 16))])
def test_the_paper_recipe_is_torchs_sgd_on_the_free_embeddings(adapter, shape):
    task, tower, strangers = World(3).task(8), TorchTower(), World().strangers(9)
    initial, ours = (trained(adapter, task, recipe="paper", steps=steps) for steps in (0, 4))
    prompts = torch.tensor(initial.prompts, requires_grad=True)

    def logits(vectors):
        if adapter == "coop":
            queries = [torch.cat([prompts[0], torch.tensor(tower.embed(f"{name}."))]) for name in NAMES]
        else:
            queries = [torch.cat([torch.tensor(tower.embed("a photo of a")), prompt]) for prompt in prompts]
        return 100 * torch.tensor(vectors) @ tower.encode(queries).T

    optimiser = torch.optim.SGD([prompts], lr=2e-3, momentum=0.9, weight_decay=0.01)
    for _ in range(4):  # 24 examples are one batch
        optimiser.zero_grad()
        cross_entropy(logits(task.vectors), torch.tensor(task.targets)).backward()
        optimiser.step()
    assert ours.prompts.shape == shape and np.abs(ours.prompts - initial.prompts).max() > 1e-2
    assert ours.prompts == pytest.approx(prompts.detach().numpy(), abs=1e-4)
    scores = Model(task, adapter, None, ours).head.scores(strangers)
    assert scores == pytest.approx(logits(strangers).detach().numpy(), abs=1e-2)


@pytest.mark.parametrize("adapter", ["coop", "target-optimization"])
def test_the_quick_recipe_beats_its_start(adapter):
    world = World(3, noise=1)
    task, test = world.task(16), world.photos(60)
    start, end = (
        accuracy(Model(task, adapter, None, trained(adapter, task, **options)), *test)
        for options in ({"steps": 0}, {})
    )
    assert end > start + 0.1


@pytest.mark.parametrize("adapter", [name for name, entry in ADAPTERS.items() if entry.works_without_text])
def test_those_that_say_so_work_without_text(adapter):
    world = World(noise=1)
    task = world.task(8)
    task = replace(task, text=0 * task.text, background=task.background[:0], logit_scale=1.0)
    assert accuracy(Model(task, adapter), *world.photos(20)) > 0.95
