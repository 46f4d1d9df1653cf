"""Random sequences of changes, against a plain model of the state."""

import contextlib
import copy

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from fewclip.runtime import Classifier, Encoder, FewclipError
from tests.folders import stored_arrays, strays

LABELS = st.sampled_from(["cat", "dog", "red_fox", "../bird", "=猫\n\x1b[2J"])
PROBES = np.random.default_rng(0).normal(size=(3, 64))


def refused_if(condition):
    return pytest.raises(FewclipError) if condition else contextlib.nullcontext()


class Machine(RuleBasedStateMachine):
    def __init__(self, clf, folder):
        super().__init__()
        self.clf, self.folder, self.rng = clf, folder, np.random.default_rng(1)
        self.classes = {}  # label to whether it was declared
        self.examples = {}  # id to label and vector
        self.saved, self.used = None, set()

    def draw(self, count):
        vectors = self.rng.normal(size=(count, 64))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def learn(self, ids, labels, vectors):
        assert len(set(ids) - self.used) == len(labels)
        self.used |= set(ids)
        self.examples |= dict(zip(ids, zip(labels, vectors, strict=True), strict=True))
        self.classes |= {label: False for label in labels if label not in self.classes}

    def keep(self, wanted):
        self.examples = {key: pair for key, pair in self.examples.items() if wanted(key, pair[0])}
        taught = {label for label, _ in self.examples.values()}
        self.classes = {label: own for label, own in self.classes.items() if own or label in taught}

    def answers(self):
        return self.clf.predict_embeddings(PROBES) if self.classes else None

    @rule(labels=st.lists(LABELS, min_size=1, max_size=4))
    def add(self, labels):
        vectors = self.draw(len(labels))
        self.learn(self.clf.add_embeddings(vectors, labels), labels, vectors)

    @rule(labels=st.lists(LABELS, min_size=1, max_size=6))
    def fit(self, labels):
        vectors = self.draw(len(labels))
        self.clf.fit_embeddings(vectors, labels)
        self.keep(lambda *_: False)
        self.learn([example.id for example in self.clf.examples], labels, vectors)

    @rule(label=LABELS)
    def declare(self, label):
        self.clf.declare([label])
        self.classes[label] = True

    @precondition(lambda self: self.examples)
    @rule(places=st.sets(st.integers(0, 20), min_size=1))
    def remove_ids(self, places):
        ids = {list(self.examples)[place % len(self.examples)] for place in places}
        self.clf.remove(ids)
        self.keep(lambda key, _: key not in ids)

    @rule(label=LABELS)
    def remove_label(self, label):
        with refused_if(self.classes.pop(label, None) is None):
            self.clf.remove(label=label)
        self.keep(lambda _, own: own != label)

    @rule(old=LABELS, new=LABELS)
    def rename(self, old, new):
        with refused_if(old not in self.classes or (new != old and new in self.classes)):
            self.clf.rename(old, new)
            self.classes = {new if label == old else label: own for label, own in self.classes.items()}
            self.examples = {
                k: (new if label == old else label, v) for k, (label, v) in self.examples.items()
            }

    @rule()
    def save(self):
        self.clf.save(self.folder)
        self.saved = copy.deepcopy((self.classes, self.examples)), self.answers()
        expected = np.reshape([vector for _, vector in self.examples.values()], (-1, 64))
        np.testing.assert_allclose(stored_arrays(self.folder)["vectors"], expected, atol=1e-6)
        assert not strays(self.folder)

    @precondition(lambda self: self.saved)
    @rule()
    def load(self):
        self.clf = Classifier.load(self.folder, self.clf.encoder)
        self.classes, self.examples = copy.deepcopy(self.saved[0])
        assert self.answers() == self.saved[1]

    @invariant()
    def agrees_with_the_model(self):
        assert self.clf.labels == list(self.classes)
        assert [(e.id, e.label) for e in self.clf.examples] == [(k, e[0]) for k, e in self.examples.items()]
        for answer in self.answers() or []:
            assert set(answer.scores) == set(self.classes) and np.isfinite(answer.novelty)
            assert sum(answer.scores.values()) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["auto", "zero-shot", "mater", "mater-text", "defo"])
def test_any_sequence_of_changes_matches_the_model(adapter, tiny, tmp_path_factory):
    encoder, options = Encoder(tiny), {"steps": 1} if adapter == "defo" else None
    run_state_machine_as_test(
        lambda: Machine(
            Classifier(encoder, adapter=adapter, options=options), tmp_path_factory.mktemp("run")
        ),
        settings=settings(max_examples=15, stateful_step_count=30),
    )
