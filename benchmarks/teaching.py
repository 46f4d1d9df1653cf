"""Does teaching help? Seeded trials of the first photos, two looks, uneven classes and wrong labels."""

import re
from dataclasses import replace

import numpy as np

from benchmarks.datasets import cached, image_features
from benchmarks.synthetic import MORE_NOISE, synthetic
from fewclip.adapters.estimates import estimate
from fewclip.adapters.model import Model
from fewclip.adapters.sphere import frechet_mean
from fewclip.adapters.suspects import doubts_of_examples, rank_suspects
from fewclip.runtime.classifier.settings import DEFAULT_TEMPLATES

REJECT = 0.05
DOG_OR_CAT = re.compile(r"n02(08[5-9]|09|10|11[0-3]|12[34])")  # WordNet's numbers
CATS = {"Abyssinian", "Bengal", "Birman", "Bombay", "British Shorthair", "Egyptian Mau", "Maine Coon"}
CATS |= {"Persian", "Ragdoll", "Russian Blue", "Siamese", "Sphynx"}


def cats_and_dogs(encoder, pets):
    """The pets as two broad classes, with the default templates."""
    texts = [template.format(name) for name in ("cat", "dog") for template in DEFAULT_TEMPLATES]
    key = (encoder.towers.manifest.files["text.weights"], texts)
    prompts = cached(key, lambda: encoder.encode_text(texts)).reshape(2, len(DEFAULT_TEMPLATES), -1)
    species = np.array([int(label not in CATS) for label in pets.labels])
    return replace(
        pets,
        name="cat, dog",
        labels=["cat", "dog"],
        prompts=prompts,
        text=np.stack([frechet_mean(each) for each in prompts]),
        train_targets=species[pets.train_targets],
        test_targets=species[pets.test_targets],
    )


def unrelated_photos(encoder, data):
    """The features of `photos/`, but for ImageNet's dogs and cats, which are no strangers among pets."""
    paths = sorted((data / "photos").iterdir())
    return image_features(encoder, paths)[[not DOG_OR_CAT.match(path.name) for path in paths]]


def find_suspects(model):
    """The examples that a leave-one-out report names as mislabelled."""
    return [model.task.testable[suspect.row] for suspect in rank_suspects(doubts_of_examples(model))]


def taught(labelled, counts, rng, classes=None):
    """The task of `counts` random photos of each of these classes, which become 0, 1 and so on."""
    classes = np.arange(len(labelled.labels)) if classes is None else np.asarray(classes)
    counts = np.broadcast_to(counts, len(classes))
    drawn = [rng.permutation(np.flatnonzero(labelled.train_targets == c)) for c in classes]
    drawn = [indices[:count] for indices, count in zip(drawn, counts, strict=True)]
    targets = np.arange(len(classes)).repeat([len(indices) for indices in drawn])
    task = labelled.task_of(labelled.train_features[np.concatenate(drawn)], targets)
    return replace(task, text=labelled.text[classes])


def turned_away(model, rows):
    """In %."""
    return 100 * np.mean(model.novelty_of(rows) > model.for_rows(rows).threshold(REJECT))


def first_photos(labelled, most, even, strangers, draws):
    """(draws, 2): the % of members and of strangers turned away.

    Every class has `most` photos or, if they are not `even`, one has and the others have 0 to `most`.
    """
    rng, shares = np.random.default_rng(most), []
    for _ in range(draws if most else 1):
        counts = rng.integers(most if even else 0, most + 1, len(labelled.labels))
        counts[rng.integers(len(counts))] = most
        model = Model(taught(labelled, counts, rng))
        shares.append([turned_away(model, rows) for rows in (labelled.test_features, strangers)])
    return np.array(shares)


def two_looks(labelled, strangers, draws, each=6):
    """Classes that join two of the set's, added a look at a time. Means in % of four figures.

    They are the leave-one-out and test accuracies, the photos called mislabelled, and the strangers that
    one such class alone turns away.
    """
    rng, figures = np.random.default_rng(0), []
    for _ in range(draws):
        looks = rng.permutation(len(labelled.labels))[:4]
        task = taught(labelled, each, rng, looks)
        task = replace(task, targets=task.targets // 2, text=0 * task.text[:2])
        model, tested = Model(task), np.isin(labelled.test_targets, looks)
        truths = np.isin(labelled.test_targets[tested], looks[2:])
        alone = Model(replace(task.subset(task.targets == 0), text=task.text[:1]))
        figures.append(
            [
                100 * estimate(model).accuracy,
                100 * np.mean(model.scores(labelled.test_features[tested]).argmax(axis=1) == truths),
                100 * len(find_suspects(model)) / len(task.targets),
                turned_away(alone, strangers),
            ]
        )
    return np.mean(figures, axis=0)


def many_looks(sets, looks, counts):
    """The accuracy in % from each count of examples, for two nameless classes of `looks` sub-types each."""
    task, queries, truths = synthetic(sets, 2 * looks, max(counts) // (2 * looks) + 1, 2000, MORE_NOISE / 2)
    task = replace(task, targets=task.targets % 2, text=0 * task.text[:2])
    order = np.random.default_rng(0).permutation(len(task.targets))
    models = (Model(task.subset(order[:count])) for count in counts)
    return [100 * np.mean(model.scores(queries).argmax(axis=1) == truths % 2) for model in models]


def recalls_beside(labelled, many, draws, pair=None):
    """The mean recalls of a class of one photo and of another of `many`, drawn from all of a set's photos."""
    rng, recalls = np.random.default_rng(0), []
    rows = np.concatenate([labelled.train_features, labelled.test_features])
    targets = np.concatenate([labelled.train_targets, labelled.test_targets])
    for _ in range(draws):
        classes = rng.permutation(len(labelled.labels))[:2] if pair is None else list(pair)
        small, large = (rng.permutation(np.flatnonzero(targets == c)) for c in classes)
        count = min(many, len(large) - 10)
        task = labelled.task_of(rows[[small[0], *large[:count]]], np.repeat([0, 1], [1, count]))
        model = Model(replace(task, text=labelled.text[classes]))
        rest = enumerate((small[1:], large[count:]))
        recalls.append([np.mean(model.scores(rows[part]).argmax(axis=1) == c) for c, part in rest])
    return np.mean(recalls, axis=0)


def wrong_labels(labelled, classes, draws, photos=24, planted=2):
    """The % of trials in which every planted wrong label is among the first four suspects."""
    rng, found = np.random.default_rng(0), []
    classes = min(classes, len(labelled.labels))
    for _ in range(draws):
        task = taught(labelled, photos // classes, rng, rng.permutation(len(labelled.labels))[:classes])
        wrong, targets = rng.permutation(len(task.targets))[:planted], task.targets.copy()
        targets[wrong] = (targets[wrong] + rng.integers(1, classes, planted)) % classes
        suspects = find_suspects(Model(replace(task, targets=targets)))
        found.append(set(wrong) <= set(suspects[:4]))
    return 100 * np.mean(found)
