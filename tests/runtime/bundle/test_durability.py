import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from fewclip.runtime import Classifier, FewclipError
from fewclip.runtime.bundle import folder_store
from fewclip.runtime.bundle.folder_store import write_file
from tests.conftest import fewclip, picture
from tests.folders import another_export, contents, manifest_of, strays

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals, setpriv and /proc")


def test_on_windows_a_save_waits_for_a_reader_to_close_the_manifest(tiny, tmp_path, monkeypatch):
    (classifier := Classifier(tiny, ["cat"])).save(tmp_path / "bundle")
    replace, refusals = Path.replace, [PermissionError(13, "Access is denied")] * 3

    def as_on_windows(path, target):
        if refusals and Path(target).name == "manifest.json":
            raise refusals.pop()
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(folder_store, "sys", SimpleNamespace(platform="win32"))
    classifier.rename("cat", "dog")
    classifier.save(tmp_path / "bundle")
    assert not refusals and Classifier.load(tmp_path / "bundle").labels == ["dog"]


def taught(encoder, colour):
    return Classifier(encoder).fit([picture(colour, seed) for seed in range(2)], colour)


def held(folder):
    """All that a bundle holds, once every file of it has been checked; None where there is none yet."""
    if not (folder / "manifest.json").exists():
        return None
    clf, manifest = Classifier.load(folder), manifest_of(folder)
    files = [(folder / manifest["model"] / name).read_bytes() for name in manifest["files"]]
    return [(example, clf.thumbnail(example.id)) for example in clf.examples], manifest["model"], files


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["kill", "fail"])
@pytest.mark.parametrize(
    "change", ["new folder", "empty folder", "examples", "encoder", "to slim", "to whole"]
)
def test_a_save_harmed_at_any_step_leaves_the_old_or_the_new(harm, change, tiny, tmp_path):
    source, start, results = tmp_path / "source", tmp_path / "start", tmp_path / "results"
    encoder = another_export(tiny, tmp_path / "encoder") if change == "encoder" else tiny
    taught(encoder, "red").save(source, slim=change == "to slim")
    start.mkdir()
    if change == "empty folder":
        (start / "bundle").mkdir()
    elif change != "new folder":
        taught(tiny, "blue").save(start / "bundle", slim=change == "to whole")
    old, new = held(start / "bundle"), held(source)

    script = Path(__file__).with_name("interrupted_save.py")
    run = subprocess.run(
        [sys.executable, script, harm, source, start, results], capture_output=True, text=True
    )
    statuses = list(map(int, run.stdout.split()))
    assert run.stderr == "" and statuses[-1] == 3
    assert set(statuses[:-1]) - {0} == {-signal.SIGKILL if harm == "kill" else 1}
    landed, again = [], Classifier.load(source)
    for step, status in enumerate(statuses):
        bundle = results / str(step) / "bundle"
        found = held(bundle)
        assert found == new or (found == old and status not in (0, 3)), step
        assert found or change != "new folder" or not bundle.exists()
        landed.append(found == new)
        again.save(bundle, force=found is not None)  # what is left blocks nothing, and is cleared away
        assert held(bundle) == new and not strays(bundle), step
        assert found or list(bundle.parent.iterdir()) == [bundle]
    assert landed.count(False) > 8 and landed.count(True) > 1


ADDER = """
import sys, numpy as np
from fewclip.runtime import Classifier
rng = np.random.default_rng(int(sys.argv[2]))
while True:
    with Classifier.edit(sys.argv[1]) as clf:
        ids = clf.add_embeddings(rng.normal(size=(3, 64)), "red")
    sys.stdout.write(" ".join(ids) + "\\n")
    sys.stdout.flush()
"""


@pytest.mark.slow
def test_a_killed_writer_loses_no_acknowledged_add_and_keeps_no_lock(tiny, tmp_path):
    taught(tiny, "red").save(tmp_path)
    for seed in range(5):
        before = [example.id for example in Classifier.load(tmp_path).examples]
        command = [sys.executable, "-c", ADDER, tmp_path, str(seed)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as adder:
            first = adder.stdout.readline()
            time.sleep(random.Random(seed).uniform(0, 0.1))
            adder.kill()
            known = before + (first + adder.stdout.read()).split()
        after = [example.id for example in Classifier.load(tmp_path).examples]
        assert first and after[: len(known)] == known and len(after) - len(known) in (0, 3)


def test_each_file_and_its_name_are_synced_before_the_manifest_and_that_before_the_return(
    tiny, tmp_path, monkeypatch
):
    events, fsync, replace = [], os.fsync, Path.replace
    monkeypatch.setattr(
        os,
        "fsync",
        lambda fd: events.append(("sync", os.fstat(fd).st_ino, os.fstat(fd).st_size)) or fsync(fd),
    )
    monkeypatch.setattr(
        Path, "replace", lambda path, to: events.append(("name", to.name)) or replace(path, to)
    )
    bundle = tmp_path / "bundle"

    def synced(path, start, end=None):
        status = path.stat()
        wanted = ("sync", status.st_ino, status.st_size)[: 2 if path.is_dir() else 3]
        return any(event[: len(wanted)] == wanted for event in events[start:end])

    def check(files):
        commit = max(i for i, event in enumerate(events) if event == ("name", "manifest.json"))
        for path in files:
            named = events.index(("name", path.name))
            assert synced(path, 0, named) and synced(path.parent, named, commit), path
        assert synced(bundle / "manifest.json", 0, commit) and synced(bundle, commit)
        return commit

    taught(tiny, "red").save(bundle)
    assert synced(tmp_path, check([*bundle.glob("model-*/*"), *bundle.glob("state-*")]))
    events.clear()
    with Classifier.edit(bundle) as clf:
        clf.add(picture("blue", 0), "blue")
    commit = check([bundle / manifest_of(bundle)["state"]])
    assert all(synced(path, 0, commit) for path in (bundle / "history", *bundle.glob("history/*")))


@pytest.mark.slow
@pytest.mark.parametrize("room", [100, 1500, 30_000])
def test_a_write_that_the_kernel_cuts_short_leaves_the_old_bundle(room, tiny, shots, tmp_path):
    import resource

    bundle = tmp_path / "bundle"
    taught(tiny, "red").save(bundle)
    before, other = held(bundle), another_export(tiny, tmp_path / "other")
    command = (
        ["fit", bundle, "-o", bundle, "--encoder", other]
        if room > 1500
        else ["add", bundle, shots / "green" / "0.png", "--label", "x"]
    )
    run = fewclip(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1)
    assert "cannot write" in run.stderr and "free some space" in run.stderr
    assert held(bundle) == before and all(name.startswith("thumbnails/") for name in strays(bundle))


@pytest.mark.slow
def test_a_read_only_bundle_answers_and_refuses_changes(tiny, shots, tmp_path):
    def run(*arguments):
        # Root ignores permission bits unless it gives up these capabilities.
        drop = ["setpriv", "--inh-caps=-all", "--bounding-set=-dac_override,-dac_read_search"]
        command = [*drop * (os.geteuid() == 0), sys.executable, "-m", "fewclip.cli", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=600)

    bundle, photo = tmp_path / "bundle", shots / "red" / "0.png"
    Classifier(tiny).fit(shots).save(bundle)
    before = contents(bundle)
    subprocess.run(["chmod", "-R", "a-w", bundle], check=True)
    assert run("predict", bundle, photo).stdout.split("\t")[1] == "red"
    for command in (["add", bundle, photo, "--label", "red"], ["fit", bundle, "-o", bundle]):
        refused = run(*command)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert refused.stderr.startswith(f"error: cannot write {bundle}") and refused.stderr.count("\n") == 1
    assert run("fit", bundle, "-o", tmp_path / "copy").returncode == 0
    assert run("remove", tmp_path / "copy", "--label", "red").returncode == 0
    assert contents(bundle) == before and not (bundle / ".lock").exists()
    bundle.chmod(0)
    assert run("info", bundle).stderr.startswith(f"error: cannot read {bundle}")
    subprocess.run(["chmod", "-R", "u+rwX", bundle], check=True)


def test_a_single_file_is_written_through_a_link_and_never_over_a_pipe(tmp_path):
    (tmp_path / "link").symlink_to("file")
    write_file(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_bytes() == b"new"
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FewclipError, match="give the name of a file"):
        write_file(tmp_path / "pipe", b"new")
