import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.baselines import logistic_regression
from benchmarks.datasets import load_sets
from fewclip.adapters.heads import queries as layers
from fewclip.adapters.heads.defo import DefoOptions, DefoTraining
from fewclip.adapters.model import Model
from fewclip.runtime import Cancelled, Classifier, FewclipError, FewclipWarning
from fewclip.runtime.classifier import keeper_of
from tests.adapters.heads.torch_tower import TorchTower
from tests.adapters.tasks import World, accuracy
from tests.conftest import COLOURS, picture


def training(task, **options):
    names = [f"class {c}" for c in range(task.classes)]
    return DefoTraining(task, TorchTower(), names, DefoOptions(**options), 0, None)


def test_the_free_layer_is_logistic_regression():
    task = World(noise=3).task(20)
    inputs = layers.features(task, task.vectors, World(12, seed=1).text) / 10
    ours = layers.fit_layer(task, inputs, task.targets, np.full(12, -1))
    theirs = LogisticRegression(C=1 / layers.PENALTY, fit_intercept=False, tol=1e-8).fit(inputs, task.targets)
    assert ours == pytest.approx(theirs.coef_.T, abs=2e-3)


def test_the_paper_recipe_is_torchs_sgd():
    task = World(3).task(8)
    ours, start = (
        training(task, recipe="paper", queries=5, steps=4),
        training(task, recipe="paper", queries=5, steps=0),
    )
    initial = start.run(lambda _: None)
    prompts, layer = (torch.tensor(x, requires_grad=True) for x in (initial.prompts, initial.layer))
    fixed = torch.zeros(6, 3, dtype=torch.bool)
    fixed[:3] = True
    optimiser = torch.optim.SGD([prompts, layer], lr=2e-3, momentum=0.9, weight_decay=0.01)
    for _ in range(4):  # 24 examples are one batch
        queries = [torch.cat([p, torch.tensor(e)]) for p, e in zip(prompts, start.endings, strict=True)]
        similarities = 100 * torch.tensor(task.vectors - task.centre) @ start.tower.encode(queries).T
        weights = torch.where(fixed, torch.eye(6, 3), layer)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(
            similarities @ weights[:-1] + weights[-1], torch.tensor(task.targets)
        ).backward()
        optimiser.step()
    trained = ours.run(lambda _: None)
    assert np.abs(trained.prompts - initial.prompts).max() > 1e-2
    assert trained.prompts == pytest.approx(prompts.detach().numpy(), abs=1e-4)
    assert trained.layer == pytest.approx(
        torch.where(fixed, torch.eye(6, 3), layer).detach().numpy(), abs=1e-4
    )


@pytest.mark.parametrize("recipe", ["quick", "paper"])
@pytest.mark.parametrize("form", ["few-shot", "free"])
def test_training_beats_its_start_and_ticks_off_its_work(recipe, form):
    world = World(noise=1)
    task, test, accuracies = world.task(16), world.photos(60), []
    for steps in (0, 20):
        run, ticks = training(task, recipe=recipe, form=form, queries=6, steps=steps), []
        queries = run.run(ticks.append)
        assert sum(ticks) == run.work
        assert np.array_equal(queries.layer[:5], np.eye(5)) == (form == "few-shot")
        accuracies.append(accuracy(Model(task, "defo", None, queries), *test))
    assert accuracies[1] > accuracies[0] + 0.1


def test_a_prediction_is_the_layer_on_the_projection():
    task, vectors = World().task(8), World().strangers(9)
    queries = training(task).run(lambda _: None)
    plain = 100 * (vectors - task.centre) @ queries.projection.T @ queries.layer[:-1] + queries.layer[-1]
    assert Model(task, "defo", None, queries).head.scores(vectors) == pytest.approx(plain, abs=1e-3)


def learned(classifier):
    return keeper_of(classifier).fitted.state.learned


def test_the_seed_decides_and_the_free_form_needs_no_names(tiny, shots):
    def prompts(seed, names):
        labels = {colour: names.format(colour) for colour in COLOURS}
        options = {"form": "free", "queries": 5, "length": 2}
        return learned(
            Classifier(tiny, labels, adapter="defo", options=options, seed=seed).fit(shots)
        ).prompts

    assert prompts(0, "{}").shape[:2] == (5, 2)
    assert np.array_equal(prompts(0, "{}"), prompts(0, "a {} dog"))
    assert not np.allclose(prompts(0, "{}"), prompts(1, "{}"))


def test_the_paper_recipe_trains_on_views_and_says_when_it_has_none(tiny, shots):
    classifier = Classifier(tiny, adapter="defo", options={"recipe": "paper", "steps": 2, "queries": 4})
    with_views = learned(classifier.fit(shots)).prompts
    with pytest.warns(FewclipWarning, match="without views"):
        classifier.fit_embeddings(
            keeper_of(classifier).fitted.state.vectors, [e.label for e in classifier.examples]
        )
    assert not np.allclose(with_views, learned(classifier).prompts)


@pytest.mark.parametrize(
    ("options", "message"), [({"queries": 2}, "3 classes.*form=free"), ({"length": 99}, "at most 22")]
)
def test_options_that_cannot_work_are_refused_before_any_image_is_read(tiny, shots, options, message):
    stages = []
    with pytest.raises(FewclipError, match=message):
        Classifier(tiny, adapter="defo", options=options).fit(
            shots, progress=lambda stage, *_: stages.append(stage)
        )
    assert not stages


def test_cancelling_midway_keeps_the_earlier_queries(tiny, shots, other_photos):
    classifier = Classifier(tiny, adapter="defo").fit(shots)
    before = learned(classifier)
    with pytest.raises(Cancelled):
        classifier.fit(
            other_photos, progress=lambda stage, done, total: "DeFo" not in stage or done < total / 2
        )
    assert learned(classifier) is before and len(classifier.examples) == 18


def test_a_slim_bundle_adds_and_removes_a_class_at_once_and_keeps_its_prompts(tiny, shots, tmp_path):
    Classifier(tiny, adapter="defo").fit(shots).save(tmp_path / "slim", slim=True)
    classifier, yellow = Classifier.load(tmp_path / "slim"), [picture((230, 220, 30), i) for i in range(7)]
    prompts, red = learned(classifier).prompts, picture("red", 50)
    classifier.add(yellow[:6], "yellow")
    classifier.remove(label="blue")
    assert [p.label for p in classifier.predict([yellow[6], red])] == ["yellow", "red"]
    assert np.array_equal(learned(classifier).prompts, prompts)
    assert sorted(query.label for query in classifier.explain(red).queries if query.label) == ["green", "red"]
    assert "seen every example" in classifier.evaluate().reason


def test_each_query_has_its_nearest_words_and_its_best_examples(tiny, shots):
    classifier = Classifier(tiny, adapter="defo", options={"queries": 4}).fit(shots)
    state = keeper_of(classifier).fitted.state
    red = next(query for query in classifier.explain(picture("red", 50)).queries if query.label == "red")
    place = classifier.labels.index("red")
    assert red.words == ()  # three steps from noise end near no word
    assert (
        red.best_examples[0].example
        == state.examples[np.argmax(state.vectors @ state.learned.projection[place])]
    )


@pytest.mark.real
def test_it_is_near_a_linear_probe_on_real_vectors(data):
    encoder, (eurosat,) = load_sets(data, ["eurosat"])
    task, labels = eurosat.task(16, 0), np.array(eurosat.labels)
    classifier = Classifier(encoder, adapter="defo", templates=["{}"])
    classifier.fit_embeddings(task.vectors, labels[task.targets].tolist())
    report = classifier.evaluate_embeddings(eurosat.test, labels[eurosat.test_targets].tolist())
    assert 100 * report.accuracy >= max(
        82, eurosat.accuracy(logistic_regression(task, eurosat.test, 100)) - 4
    )
    assert report.calibration_error <= 0.06
