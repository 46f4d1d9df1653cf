"""Classifiers and encoders behave like other Python objects: copied, pickled, forked and killed."""

import copy
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time

import pytest

from fewclip.adapters.model import Model
from fewclip.runtime import Classifier, Encoder, FewclipError
from tests.conftest import picture
from tests.folders import another_export, contents

PROBES = [picture(colour, 99) for colour in ("red", "green", "blue")]
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and signals")


@pytest.fixture
def bundle(tiny, shots, tmp_path):
    Classifier(tiny, reject=0.1).fit(shots).save(tmp_path / "bundle")
    return tmp_path / "bundle"


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def python(script, *arguments, **keywords):
    command = [sys.executable, "-c", f"if True:{script}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **keywords)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_a_copy_answers_alike_learns_apart_and_cannot_erase_the_original(duplicate, bundle):
    first = Classifier.load(bundle)
    first.predict(PROBES)
    second = duplicate(first)
    assert second.predict(PROBES) == first.predict(PROBES)
    assert second.thumbnail(first.examples[0].id) == first.thumbnail(first.examples[0].id) is not None
    (kept,) = first.add(PROBES[0], "red")
    second.add(PROBES[1], "green")
    assert len(first.examples) == len(second.examples) == 19
    first.save(bundle)
    with pytest.raises(FewclipError, match="has changed since it was loaded"):
        second.save(bundle)
    assert Classifier.load(bundle).examples[-1].id == kept


def test_an_encoder_is_pickled_as_its_path_and_must_find_its_model_there(tiny, tmp_path):
    encoder = Encoder(shutil.copytree(tiny, tmp_path / "encoder"), threads=1)
    content = pickle.dumps(encoder)
    assert len(content) < 1000
    assert (pickle.loads(content).encode_image(PROBES) == encoder.encode_image(PROBES)).all()
    shutil.rmtree(tmp_path / "encoder")
    another_export(tiny, tmp_path / "encoder", space="0" * 32)
    with pytest.raises(FewclipError, match="another model"):
        pickle.loads(content)


def test_an_error_keeps_its_remedy_as_data(bundle):
    with pytest.raises(FewclipError) as caught:
        Classifier.load(bundle).predict("a; b.jpg")
    error = pickled(caught.value)
    assert (error.problem, error.remedy) == ("a; b.jpg does not exist", "check the path")
    assert str(error) == "a; b.jpg does not exist; check the path"


@pytest.mark.slow
@posix
@pytest.mark.parametrize("adapter", ["auto", "mater"])
def test_a_forked_worker_predicts_and_may_delete_the_classifier(adapter, bundle, shots):
    script = """
        import gc, multiprocessing, sys
        from fewclip.runtime import Classifier
        classifier = Classifier.load(sys.argv[1], threads=2).with_adapter(sys.argv[3])
        classifier.predict(sys.argv[2])
        vector = classifier.encoder.encode_text("red")

        def work(count):
            global classifier
            labels = [p.label for p in classifier.predict([sys.argv[2]] * count)]
            assert (classifier.encoder.encode_text("red") == vector).all()
            del classifier
            gc.collect()
            return labels.count("red")

        with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
            print(*pool.map(work, [1, 32], chunksize=1), classifier.predict(sys.argv[2]).label)
    """
    assert python(script, bundle, shots / "red" / "0.png", adapter).stdout == "1 32 red\n"


@pytest.mark.slow
@posix
@pytest.mark.parametrize("end", [0, signal.SIGTERM, signal.SIGKILL])
def test_an_unpacked_zip_outlives_a_child_and_not_its_owner(end, bundle, tmp_path):
    script = """
        import glob, os, sys
        from fewclip.runtime import Classifier
        classifier = Classifier.load(sys.argv[1])
        if not os.fork():
            sys.exit()
        os.wait()
        folders = glob.glob(os.environ["TMPDIR"] + "/*/")
        print(classifier.encoder.encode_text("red").shape, len(folders), flush=True)
        os.kill(os.getpid(), int(sys.argv[2]))
    """
    (scratch := tmp_path / "scratch").mkdir()
    zipped = shutil.make_archive(tmp_path / "bundle", "zip", bundle)
    for signal_number in (int(end), 0):  # what a killed process leaves, the next one removes
        done = python(script, zipped, signal_number, env={**os.environ, "TMPDIR": str(scratch)})
        assert (done.returncode, done.stdout) == (-signal_number, "(1, 64) 1\n")
    assert list(scratch.iterdir()) == []


@pytest.mark.slow
@posix
@pytest.mark.parametrize("name", ["parts", "p" * 60])
def test_killed_first_saves_do_not_pile_up(name, bundle, tmp_path):
    script = """
        import os, signal, sys
        from fewclip.runtime import Classifier
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        Classifier.load(sys.argv[1]).save(sys.argv[2])
    """
    target = tmp_path / "out" / name
    for _ in range(2):
        assert python(script, bundle, target).returncode == -signal.SIGKILL
        assert len(list(target.parent.glob(".*.partial"))) == 1
    Classifier.load(bundle).save(target)
    assert list(target.parent.iterdir()) == [target]


def test_a_new_label_or_rate_refits_nothing(bundle, monkeypatch):
    classifier = Classifier.load(bundle)
    before = classifier.predict(PROBES[0])
    monkeypatch.setattr(Model, "__init__", None)
    classifier.rename("red", "rouge")
    classifier.reject = 0.99
    after = classifier.predict(PROBES[0])
    assert (after.label, after.confidence) == ("rouge", before.confidence)
    assert (before.unknown, after.unknown) == (False, True)


def test_saving_slim_in_place_leaves_a_shared_encoder_as_it_was(bundle, tmp_path):
    first = Classifier.load(bundle)
    shared = first.encoder
    vector = shared.encode_text("red")
    first.save(bundle, slim=True)
    assert "text.onnx" not in " ".join(contents(bundle)) and first.encoder is not shared
    assert (shared.encode_text("red") == vector).all()


@pytest.mark.slow
@posix
def test_a_fit_in_place_waits_for_another_writer(bundle):
    command = [sys.executable, "-m", "fewclip.cli", "fit", bundle, "-o", bundle, "--reject", "0.2"]
    with Classifier.edit(bundle) as classifier:
        fitting = subprocess.Popen(command)
        time.sleep(2)  # so that a fit that did not wait would have loaded the earlier state
        classifier.add(PROBES[0], "red")
    assert fitting.wait(120) == 0
    assert (len(Classifier.load(bundle).examples), Classifier.load(bundle).reject) == (19, 0.2)


@pytest.mark.slow
@posix
def test_a_closed_output_costs_neither_the_report_nor_a_traceback(bundle, shots, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "fewclip.cli"]
    subprocess.run([*command, "evaluate", bundle, "--report", tmp_path / "r.html"], stdout=writing)
    os.close(writing)
    assert "fewclip report" in (tmp_path / "r.html").read_text("utf-8")
    adding = [*command, "add", bundle, shots / "red" / "0.png", "--label", "pink"]
    done = subprocess.run(adding, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: os.close(1))
    assert done.returncode == 0 and "Traceback" not in done.stderr and "4 classes" in done.stderr


def test_a_thread_that_outlives_the_main_one_still_gets_answers(bundle, shots):
    script = """
    import sys, threading, pathlib
    from fewclip.runtime import Classifier
    classifier, photos = Classifier.load(sys.argv[1]), sorted(pathlib.Path(sys.argv[2]).glob("*/*"))
    expected = [answer.label for answer in classifier.predict(photos)]
    def work():
        threading.main_thread().join()
        print([answer.label for answer in classifier.predict(photos)] == expected, len(expected))
    threading.Thread(target=work).start()
    """
    done = python(script, bundle, shots)
    assert (done.stdout, done.stderr) == ("True 18\n", "")
