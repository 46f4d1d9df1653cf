import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fewclip.runtime import Classifier, FewclipError
from fewclip.runtime.bundle import folder_store
from tests.conftest import fewclip, picture
from tests.folders import another_export, strays


def vectors(seed, count=3):
    return np.random.default_rng(seed).normal(size=(count, 64))


def while_reading(read, write, readers=2):
    """Everything that `read` gave while `write` ran."""
    done = threading.Event()

    def keep_reading():
        seen = [read()]
        while not done.is_set():
            seen.append(read())
        return seen

    with ThreadPoolExecutor(readers) as pool:
        futures = [pool.submit(keep_reading) for _ in range(readers)]
        try:
            write()
        finally:
            done.set()
        return [item for future in futures for item in future.result()]


@pytest.fixture
def bundle(tiny, tmp_path):
    Classifier(tiny).fit_embeddings(vectors(0), "first").save(tmp_path / "bundle")
    return tmp_path / "bundle"


@pytest.mark.slow
def test_six_add_processes_at_once_all_land(bundle, shots):
    def add(i):
        return fewclip("add", bundle, *shots.glob(f"*/{i}.png"), "--label", f"class {i}")

    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(add, range(6)))
    assert [run.returncode for run in runs] == [0] * 6
    told = {key: f"class {i}" for i, run in enumerate(runs) for key in run.stdout.split()}
    assert {e.id: e.label for e in Classifier.load(bundle).examples[3:]} == told
    assert len(told) == 18 and not strays(bundle)


def test_threads_that_edit_one_bundle_or_teach_one_classifier_all_land(bundle):
    shared = Classifier.load(bundle)

    def add(i):
        shared.add_embeddings(vectors(i), "first")
        with Classifier.edit(bundle) as clf:
            clf.add_embeddings(vectors(i), "first")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(1, 13)))
    assert len(Classifier.load(bundle).examples) == len(shared.examples) == 39


@pytest.mark.parametrize("exists", [False, True])
def test_of_several_first_saves_one_wins_and_the_rest_are_told(exists, tiny, tmp_path):
    rivals = [Classifier(tiny).fit_embeddings(vectors(i), f"class {i}") for i in range(4)]
    start, bundle = threading.Barrier(4), tmp_path / "bundle"
    if exists:
        bundle.mkdir()

    def save(clf):
        start.wait()
        try:
            clf.save(bundle)
        except FewclipError as error:
            assert "holds 3 examples" in str(error)
            return []
        return clf.examples

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(save, rivals), []) == Classifier.load(bundle).examples
    assert list(tmp_path.iterdir()) == [bundle] and not strays(bundle)


@pytest.mark.slow
def test_a_reader_never_sees_half_a_change(bundle, tiny, tmp_path):
    encoders = [tiny, another_export(tiny, tmp_path / "other")]

    def write():
        for i in range(1, 16):
            clf = Classifier.load(bundle, encoders[i // 2 % 2])
            clf.add_embeddings(vectors(i), f"class {i}")
            clf.save(bundle, slim=i % 3 == 0)

    def read():
        clf = Classifier.load(bundle)
        return len(clf.labels), len(clf.examples)

    seen = set(while_reading(read, write))
    assert len(seen) > 3 and all(examples == 3 * classes for classes, examples in seen)


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["auto", "mater", "defo"])
def test_threads_predict_from_the_old_state_or_the_new_while_another_teaches(adapter, tiny, shots):
    clf = Classifier(tiny, adapter=adapter, options={"steps": 1} if adapter == "defo" else None).fit(shots)
    probe, more = picture("red", 99), [picture((230, 220, 30), seed) for seed in range(3)]
    ids = clf.add(more, "yellow")
    states = [clf.predict(probe).scores]
    clf.remove(ids)
    states.append(clf.predict(probe).scores)

    def teach():
        for _ in range(10):
            clf.remove(clf.add(more, "yellow"))

    seen = while_reading(lambda: clf.predict(probe).scores, teach)
    assert {len(scores) for scores in seen} == {3, 4}
    assert all(scores == pytest.approx(states[len(scores) == 3], abs=1e-5) for scores in seen)


def test_a_held_lock_stops_writers_with_a_message_and_readers_not_at_all(bundle, monkeypatch):
    monkeypatch.setattr(folder_store, "LOCK_TIMEOUT", 0.1)
    with Classifier.edit(bundle), ThreadPoolExecutor(1) as pool:
        other = pool.submit(Classifier.load, bundle).result()
        with pytest.raises(FewclipError, match="another process has held"):
            pool.submit(other.save, bundle).result()
