from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.adapting import head_of
from benchmarks.datasets import load_sets
from fewclip.adapters.heads import queries as layers
from fewclip.adapters.heads import query_span
from fewclip.adapters.heads.defo import DEFO, DefoOptions
from fewclip.adapters.heads.prompts import near_words
from fewclip.adapters.model import Model
from fewclip.adapters.sphere import normalise, softmax
from fewclip.runtime import Cancelled, Classifier, Encoder, FewclipError, FewclipWarning
from tests.adapters.heads.torch_tower import TorchTower
from tests.adapters.tasks import World, accuracy
from tests.conftest import COLOURS, picture


def training(task, **options):
    names = [f"class {c}" for c in range(task.classes)]
    return DEFO.trainer.start(task, TorchTower(), names, DefoOptions(**options), 0, None)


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


@pytest.mark.slow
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


@pytest.mark.parametrize("form", ["few-shot", "free"])
def test_growing_keeps_every_steps_queries_and_beats_its_start(form):
    world = World(noise=1, name_noise=9)
    task, test, accuracies, projections = world.task(16), world.photos(60), [], []
    task = replace(task, background=task.background[:1])
    for steps in (0, 5):
        run, ticks = training(task, recipe="grow", form=form, queries=2, steps=steps), []
        queries = run.run(ticks.append)
        assert sum(ticks) == run.work
        named = [0, 1, 2, 3, 4] if form == "few-shot" else []
        assert queries.owners.tolist() == [-1] * (2 * (steps + 1) + 1) + named
        accuracies.append(accuracy(Model(task, "defo", None, queries), *test))
        projections.append(queries.projection)
    assert np.array_equal(projections[0][:2], projections[1][:2]) and accuracies[1] > accuracies[0] + 0.1


def test_the_grown_layer_is_a_probe_in_the_queries_span_however_they_repeat():
    unwhitened = query_span.SpanRule(whitening=0, ridge=1e-3)
    task, basis = World(noise=3).task(20), np.eye(64, dtype=np.float32)[:12]
    projection = normalise(np.vstack([basis, basis[0] + basis[1:], basis[[0] * 9]]))
    inputs = layers.features(task, task.vectors, projection)
    ours = layers.fit_grown_layer(task, inputs, task.targets, projection, np.full(32, -1), unwhitened)
    centred = task.vectors - task.centre
    plain = np.column_stack([centred[:, :12] / np.sqrt((centred**2).sum(axis=1).mean()), np.ones(100)])
    theirs = LogisticRegression(C=1 / query_span._PENALTY, fit_intercept=False, tol=1e-8).fit(
        plain, task.targets
    )
    assert softmax(inputs @ ours) == pytest.approx(theirs.predict_proba(plain), abs=0.01)


def test_grown_queries_keep_good_names_where_a_probe_has_none():
    world = World(10, noise=4, name_noise=0.1)
    task, test = world.task(4), world.photos(60)
    queries = training(task, recipe="grow").run(lambda _: None)
    ours, probe = Model(task, "defo", None, queries), Model(task, "linear-probe")
    assert accuracy(ours, *test) > accuracy(probe, *test) + 0.1


@pytest.mark.parametrize("recipe", ["quick", "grow"])
@pytest.mark.parametrize("form", ["few-shot", "free"])
def test_a_class_declared_after_the_training_scores_by_its_name(recipe, form):
    world = World(4, noise=1, name_noise=0.3)
    task, (vectors, targets) = world.task([8, 8, 8, 0]), world.photos(50)
    queries = training(replace(task, text=task.text[:3]), recipe=recipe, form=form).run(lambda _: None)
    model = Model(task, "defo", None, queries.following(np.arange(3)))
    assert accuracy(model, vectors[targets == 3], targets[targets == 3]) > 0.9
    assert accuracy(model, vectors[targets < 3], targets[targets < 3]) > 0.9


def test_a_late_class_with_a_weak_name_keeps_its_zero_shot_recall_and_spares_the_rest():
    world = World(6, noise=2, name_noise=1.5)
    task, (vectors, targets) = world.task([16] * 5 + [0]), world.photos(100)
    earlier, late = replace(task, text=task.text[:5]), targets == 5
    queries = training(earlier).run(lambda _: None)
    model = Model(task, "defo", None, queries.following(np.arange(5)))
    by_name = np.mean((vectors[late] @ task.text.T).argmax(axis=1) == 5)
    assert by_name > 0.3 and accuracy(model, vectors[late], targets[late]) > by_name - 0.15
    before = accuracy(Model(earlier, "defo", None, queries), vectors[~late], targets[~late])
    assert accuracy(model, vectors[~late], targets[~late]) > before - 0.03


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["defo", "coop", "target-optimization", "linear-probe"])
def test_a_declared_class_is_likeliest_on_what_looks_like_its_name_also_after_a_reload(
    tiny, tmp_path, adapter
):
    """The photos are noisy copies of their names' vectors, since the tiny towers agree on nothing."""
    encoder, names, rng = Encoder(tiny), ["red", "green", "blue", "dog"], np.random.default_rng(0)
    centres, labels = encoder.encode_text(names), np.repeat(names, 8).tolist()
    spread = 0.2 * centres.std(axis=0)
    train, test = normalise(centres.repeat(8, axis=0) + spread * rng.normal(size=(2, 32, encoder.dim)))
    classifier = Classifier(encoder, adapter=adapter, templates=["{}"]).fit_embeddings(
        train[:24], labels[:24]
    )
    classifier.declare(["dog"])
    classifier.save(tmp_path / "bundle")
    for each in (classifier, Classifier.load(tmp_path / "bundle")):
        answers = each.predict_embeddings(test)
        dog = np.array([answer.scores["dog"] for answer in answers])
        assert [answer.label for answer in answers[:24]] == labels[:24]
        assert dog[24:].min() > max(dog[:24].max(), 1 / 4)


@pytest.mark.parametrize("recipe", ["quick", "grow"])
def test_a_prediction_is_the_layer_on_the_projection(recipe):
    task, vectors = World().task(8), World().strangers(9)
    queries = training(task, recipe=recipe).run(lambda _: None)
    plain = 100 * (vectors - task.centre) @ queries.projection.T @ queries.layer[:-1] + queries.layer[-1]
    assert Model(task, "defo", None, queries).head.scores(vectors) == pytest.approx(plain, abs=1e-3)


def learned(classifier):
    return classifier.fitted.learned


@pytest.mark.slow
def test_the_seed_decides_and_the_free_form_needs_no_names(tiny, shots):
    def prompts(seed, names):
        labels = {colour: names.format(colour) for colour in COLOURS}
        options = {"recipe": "quick", "form": "free", "queries": 5, "length": 2}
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
        classifier.fit_embeddings(classifier.fitted.vectors, [e.label for e in classifier.examples])
    assert not np.allclose(with_views, learned(classifier).prompts)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"recipe": "quick", "queries": 2}, "3 classes.*form=free"), ({"length": 99}, "at most 22")],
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


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["quick", "grow"])
def test_a_slim_bundle_adds_and_removes_a_class_at_once_and_keeps_its_prompts(tiny, shots, tmp_path, recipe):
    Classifier(tiny, adapter="defo", options={"recipe": recipe}).fit(shots).save(tmp_path / "slim", slim=True)
    classifier, yellow = Classifier.load(tmp_path / "slim"), [picture((230, 220, 30), i) for i in range(7)]
    prompts, red = learned(classifier).prompts, picture("red", 50)
    classifier.add(yellow[:6], "yellow")
    classifier.remove(label="blue")
    assert [p.label for p in classifier.predict([yellow[6], red])] == ["yellow", "red"]
    assert np.array_equal(learned(classifier).prompts, prompts)
    assert learned(classifier).grown == (query_span.SpanRule() if recipe == "grow" else None)
    assert sorted(query.label for query in classifier.explain(red).queries if query.label) == ["green", "red"]
    assert "seen every example" in classifier.evaluate().reason


def test_a_query_from_noise_has_no_words_but_its_best_examples(tiny, shots):
    classifier = Classifier(tiny, adapter="defo", options={"recipe": "quick", "queries": 4}).fit(shots)
    state = classifier.fitted
    red = next(query for query in classifier.explain(picture("red", 50)).queries if query.label == "red")
    place = classifier.labels.index("red")
    assert red.words == ()  # three steps from noise end near no word
    assert (
        red.best_examples[0].example
        == state.examples[np.argmax(state.vectors @ state.learned.projection[place])]
    )


class WordyTower(TorchTower):
    """With a vocabulary, and wide enough for a word to be nearer than chance."""

    width, vocabulary = 128, ["a", "photo", "of", "red", "green", "blue", "is"]

    def __init__(self):
        self.weights = torch.randn(128, 64, generator=torch.Generator().manual_seed(0)) / 3
        self.table = np.random.default_rng(0).normal(0, 0.3, (7, 128)).astype(np.float32)
        self.table[-1] /= 10  # so short that it is the nearest to any noise

    def embed(self, text):
        return self.table[[self.vocabulary.index(word) for word in text.split() if word in self.vocabulary]]

    def nearest_words(self, embeddings):
        return [self.vocabulary[np.linalg.norm(self.table - e, axis=1).argmin()] for e in embeddings]


def test_words_are_given_only_where_they_are_near_and_read_as_the_query_does():
    task, tower = World().task(8), WordyTower()
    run = DEFO.trainer.start(task, tower, ["a"] * 5, DefoOptions(recipe="grow", queries=3, length=2), 0, None)
    noise = run.random_prompts(1, 2)[0]
    assert tower.nearest_words(noise) == ["is", "is"]
    prompts = np.stack([tower.embed("of red") + noise / 5, noise, [tower.embed("blue")[0], 5 * noise[0]]])
    assert near_words(tower, prompts) == [("of", "red"), (), ("blue",)]
    projection = tower.forward(prompts, lambda _: None)
    assert run.words_of(prompts, projection, lambda _: None) == (("of", "red"), (), ())


@pytest.mark.real
def test_growing_keeps_up_with_a_linear_probe_on_real_vectors(data):
    encoder, (eurosat,) = load_sets(data, ["eurosat"])
    task, labels = eurosat.task(16, 0), np.array(eurosat.labels)
    classifier = Classifier(encoder, adapter="defo", templates=["a satellite image of {}."])
    classifier.fit_embeddings(task.vectors, labels[task.targets].tolist())
    report = classifier.evaluate_embeddings(eurosat.test, labels[eurosat.test_targets].tolist())
    assert 100 * report.accuracy >= eurosat.accuracy(head_of(task, "linear-probe").scores(eurosat.test)) - 1
    assert report.calibration_error <= 0.06
