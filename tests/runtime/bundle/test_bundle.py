import shutil
import zipfile

import numpy as np
import pytest

from fewclip.runtime import Classifier, Encoder, FewclipError, Inspector
from tests.conftest import picture
from tests.folders import (
    another_export,
    contents,
    manifest_of,
    rewrite_header,
    rewrite_manifest,
    stored_arrays,
    stored_header,
    strays,
)

ADAPTERS = ["auto", "zero-shot", "mater", "mater-text", "defo"]
PROBES = [picture(colour, 99) for colour in ("red", "green", "blue", (128, 128, 128))]
YELLOW = [picture((230, 220, 30), seed) for seed in range(4)]


@pytest.fixture(scope="module")
def taught(tiny, shots):
    clf = Classifier(tiny, {"cat": ["cat", "fox"]}, reject=0.1).fit(shots, unlabelled=YELLOW)
    return {name: clf.with_adapter(name, {"steps": 2} if name == "defo" else None) for name in ADAPTERS}


@pytest.fixture
def bundle(taught, tmp_path):
    taught["auto"].save(tmp_path / "bundle")
    return tmp_path / "bundle"


def slim(clf, folder):
    clf.save(folder, slim=True)
    return Classifier.load(folder)


@pytest.mark.parametrize("is_slim", [False, True])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_saved_moved_and_loaded_it_gives_the_same_scores(taught, adapter, is_slim, tmp_path):
    taught[adapter].save(tmp_path / "new" / "place", slim=is_slim)
    loaded = Classifier.load((tmp_path / "new" / "place").rename(tmp_path / "猫 [1]"))
    assert loaded.predict(PROBES) == taught[adapter].predict(PROBES)
    for name in ("labels", "examples", "adapter", "reject"):
        assert getattr(loaded, name) == getattr(taught[adapter], name)


def test_the_state_holds_the_vectors_themselves(bundle, tiny):
    arrays, header, encoder = stored_arrays(bundle), stored_header(bundle), Encoder(tiny)
    np.testing.assert_array_equal(arrays["vectors"], encoder.encode_image(header["examples"]["source"]))
    np.testing.assert_array_equal(arrays["unlabelled"], encoder.encode_image(YELLOW))
    assert header["classes"][0] == {"label": "cat", "names": ["cat", "fox"], "declared": True}


def test_losing_a_thumbnail_costs_only_the_picture(bundle, taught):
    first, second = (example.id for example in taught["auto"].examples[:2])
    (bundle / "thumbnails" / f"{first}.jpg").unlink()
    with Classifier.edit(bundle) as clf:
        assert clf.thumbnail(first) is None and clf.thumbnail(second) == taught["auto"].thumbnail(second)
        assert clf.predict(PROBES) == taught["auto"].predict(PROBES)
        shutil.rmtree(bundle / "thumbnails")
        clf.add(YELLOW[0], "yellow")
    assert len(list(bundle.glob("thumbnails/*"))) == 1


def test_an_edit_removes_what_it_outdates_and_none_of_the_users_files(bundle):
    own = {"notes.txt", "thumbnails/cover.jpg", f"{manifest_of(bundle)['model']}/LICENSE"}
    for name in own:
        (bundle / name).write_text("mine")
    with Classifier.edit(bundle) as clf:
        clf.remove(label="red")
    assert strays(bundle) == own


def test_an_edit_that_raises_or_changes_nothing_writes_nothing(bundle):
    before = contents(bundle)
    with Classifier.edit(bundle) as clf:
        clf.predict(PROBES)
    with pytest.raises(KeyboardInterrupt), Classifier.edit(bundle) as clf:
        clf.remove(label="red")
        raise KeyboardInterrupt
    assert contents(bundle) == before


def test_an_edit_lands_where_it_began_though_the_directory_changes(bundle, monkeypatch):
    monkeypatch.chdir(bundle.parent)
    with Classifier.edit("bundle") as clf:
        monkeypatch.chdir(bundle / "thumbnails")
        clf.remove(label="red")
    assert "red" not in Classifier.load(bundle).labels


def test_save_replaces_examples_only_if_it_has_seen_them_or_is_forced(bundle, tiny):
    first, second, stranger = Classifier.load(bundle), Classifier.load(bundle), Classifier(tiny, ["dog"])
    for label in ("red", "green"):
        first.remove(label=label)
        first.save(bundle)
    before = contents(bundle)
    with pytest.raises(FewclipError, match="has changed since it was loaded.*force"):
        second.save(bundle)
    with pytest.raises(FewclipError, match="is a bundle that holds 6 examples.*force"):
        stranger.save(bundle)
    assert contents(bundle) == before
    stranger.save(bundle, force=True)
    assert Classifier.load(bundle).labels == ["dog"] and not strays(bundle)


def test_a_bundle_of_names_alone_is_free_to_a_stranger_but_not_to_a_stale_copy(tiny, tmp_path):
    Classifier(tiny, ["cat"]).save(tmp_path)
    stale = Classifier.load(tmp_path)
    with Classifier.edit(tmp_path) as clf:
        clf.declare({"cat": ["fox"]})
    before = contents(tmp_path)
    for copy in (stale, stale.with_adapter("mater")):
        with pytest.raises(FewclipError, match="has changed since it was loaded.*force"):
            copy.save(tmp_path)
    assert contents(tmp_path) == before
    Classifier(tiny, ["dog"]).save(tmp_path)
    assert Classifier.load(tmp_path).labels == ["dog"]


def test_editing_an_encoder_is_refused_and_leaves_nothing_in_it(tiny, tmp_path):
    encoder = shutil.copytree(tiny, tmp_path / "encoder")
    before = sorted(encoder.rglob("*"))
    with pytest.raises(FewclipError, match="is an encoder.*fewclip fit"), Classifier.edit(encoder):
        pass
    assert sorted(encoder.rglob("*")) == before


@pytest.mark.parametrize("name", ["photo.jpg", "manifest.json", "thumbnails/0a.jpg", "film.partial"])
def test_not_even_force_touches_what_fewclip_did_not_write(name, taught, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    before = sorted(tmp_path.rglob("*"))
    for target in (tmp_path, tmp_path / name):
        with pytest.raises(FewclipError, match="fewclip did not write it"):
            taught["auto"].save(target, force=True)
        with pytest.raises(FewclipError, match="give a folder that"), Classifier.edit(target):
            pass
    assert sorted(tmp_path.rglob("*")) == before and contents(tmp_path) == {name: b"{}"}


def test_a_slim_bundle_holds_only_the_image_tower_and_the_state(taught, tmp_path):
    slim(taught["auto"], tmp_path)
    names = sorted(name.split("/")[-1].split("-")[0] for name in contents(tmp_path))
    assert names == ["background.safetensors", "image.onnx", "manifest.json", "state"]


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_slim_bundle_learns_examples_and_renames_as_the_whole_one_does(taught, adapter, tmp_path):
    taught[adapter].save(tmp_path / "whole")
    taught[adapter].save(tmp_path / "slim", slim=True)
    for name in ("whole", "slim"):
        with Classifier.edit(tmp_path / name) as clf:
            clf.add(YELLOW, "cat")
            clf.rename("red", "rouge")
    assert Classifier.load(tmp_path / "slim").predict(PROBES) == Classifier.load(tmp_path / "whole").predict(
        PROBES
    )
    assert not (tmp_path / "slim" / "thumbnails").exists()


@pytest.mark.parametrize("adapter", ["auto", "mater", "defo"])
def test_a_slim_bundle_learns_a_new_class_from_photos_alone(taught, adapter, tmp_path):
    clf = slim(taught[adapter], tmp_path)
    clf.add(YELLOW[:3], "yellow")
    clf.save(tmp_path)
    assert Classifier.load(tmp_path).predict(YELLOW[3]).label == "yellow"


@pytest.mark.parametrize(
    ("adapter", "call"),
    [
        ("auto", lambda c: c.declare(["dog"])),
        ("auto", lambda c: c.declare({"red": "fox"})),
        ("auto", lambda c: c.with_adapter("defo")),
        ("auto", lambda c: c.encoder.encode_text("dog")),
        ("zero-shot", lambda c: c.add(YELLOW, "yellow")),
        ("mater-text", lambda c: c.add(YELLOW, "yellow")),
        ("defo", lambda c: c.fit(YELLOW, "red")),
    ],
)
def test_a_slim_bundle_refuses_what_needs_text_and_the_remedy_works(taught, adapter, call, tiny, tmp_path):
    clf = slim(taught[adapter], tmp_path)
    with pytest.raises(FewclipError, match="is slim.*encoder="):
        call(clf)
    assert clf.predict(PROBES) == taught[adapter].predict(PROBES)
    call(Classifier.load(tmp_path, encoder=tiny))


def test_made_slim_in_place_it_goes_on_and_an_earlier_reader_cannot_damage_it(bundle, tiny):
    earlier = Classifier.load(bundle)
    with Classifier.edit(bundle) as clf:
        clf.save(bundle, slim=True)
        clf.add(YELLOW, "yellow")
    with pytest.raises(FewclipError, match="is missing.*made slim"):
        earlier.save(bundle, force=True)
    Classifier.load(bundle, tiny).save(bundle)
    whole = Classifier.load(bundle)
    whole.declare(["dog"])
    assert whole.labels[-2:] == ["yellow", "dog"] and not strays(bundle)


def test_only_an_encoder_of_the_same_space_is_taken(bundle, tiny, tmp_path):
    with pytest.raises(FewclipError, match="other vectors.*tiny-siglip"):
        Classifier.load(bundle, another_export(tiny, tmp_path / "other", space="0" * 32))
    before = Classifier.load(bundle, device="onnxruntime").predict(PROBES)  # the engine of any fp32 export
    Classifier.load(bundle, another_export(tiny, tmp_path / "same", precision="fp32")).save(bundle)
    assert manifest_of(bundle)["precision"] == "fp32" and not strays(bundle)
    assert Classifier.load(bundle).predict(PROBES) == before


def test_a_classifier_whose_encoder_was_replaced_cannot_damage_the_new_bundle(bundle, tiny, tmp_path):
    running = Classifier.load(bundle)
    Classifier.load(bundle, another_export(tiny, tmp_path / "same")).save(bundle)
    before = contents(bundle)
    with pytest.raises(FewclipError, match="replaced.*load it again"):
        running.save(bundle, force=True)
    assert contents(bundle) == before and len(list(bundle.glob("model-*"))) == 1


def flip(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize("harm", [flip, lambda data: data[:-9], lambda data: b"", None])
def test_each_harmed_file_is_named_and_force_mends_it(bundle, taught, harm):
    for pattern in ["manifest.json", "state-*", *(f"model-*/{n}" for n in manifest_of(bundle)["files"])]:
        (path,) = bundle.glob(pattern)
        path.write_bytes(harm(path.read_bytes())) if harm else path.unlink()
        with pytest.raises(FewclipError, match=path.name):
            clf = Classifier.load(bundle)
            assert (
                harm is flip and path.name != "image.onnx" and "model-" in str(path)
            )  # read only when needed
            for depth in clf.encoder.depths:
                Classifier(clf.encoder, depth=depth).encode(PROBES)
            Inspector(clf.encoder, size=32).fit(PROBES)
            clf.declare(["dog"])
            clf.with_adapter("defo")
        taught["auto"].save(bundle, force=True)
    Classifier.load(bundle).declare(["dog"])


@pytest.mark.parametrize("pattern", ["manifest.json", "state-*"])
def test_a_damaged_bundle_may_hold_examples_so_it_needs_force(bundle, tiny, pattern):
    next(bundle.glob(pattern)).unlink()
    with pytest.raises(FewclipError, match="manifest.json; .*--force|is missing; .*--force"):
        Classifier(tiny, ["dog"]).save(bundle)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 4, "novel": 1}, "format version 4.*upgrade"),
        ({"format": "other"}, "not a fewclip manifest"),
        ({"model": "../model-0a4888d7288a"}, "no part of"),
        ({"state": "/state-0123456789ab.safetensors"}, "no part of"),
        ({"files": {"../image.onnx": "0:0"}}, "no part of"),
        ({"files": {}}, "does not list every file"),
        ({"files": 3}, "damaged"),
    ],
)
def test_a_manifest_with_a_sound_checksum_is_still_checked(bundle, changes, message):
    rewrite_manifest(bundle, **changes)
    with pytest.raises(FewclipError, match=message):
        Classifier.load(bundle)


def test_a_state_with_a_sound_checksum_is_still_checked(bundle):
    header = stored_header(bundle)
    rewrite_header(bundle, header | {"settings": header["settings"] | {"adapter": "future"}})
    with pytest.raises(FewclipError, match="'future'.*upgrade"):
        Classifier.load(bundle)
    rewrite_header(bundle, header | {"classes": []})
    with pytest.raises(FewclipError, match="safetensors is damaged"):
        Classifier.load(bundle)


@pytest.mark.parametrize("inner", [".", "bundle"])
def test_a_zip_file_loads_and_is_never_changed(bundle, taught, inner, tmp_path):
    root = bundle if inner == "." else tmp_path
    zipped = shutil.make_archive(tmp_path / "pets", "zip", root, inner)
    clf = Classifier.load(zipped)
    assert clf.predict(PROBES) == taught["auto"].predict(PROBES) and Encoder(zipped).dim == 64
    with pytest.raises(FewclipError, match="unzip it first"), Classifier.edit(zipped):
        pass
    with pytest.raises(FewclipError, match="choose a new or empty folder"):
        clf.save(zipped, force=True)
    clf.save(tmp_path / "unzipped")
    assert len(contents(tmp_path / "unzipped")) == len(contents(bundle))


def test_a_bad_zip_file_is_named(bundle, tmp_path):
    shutil.make_archive(tmp_path / "pets", "zip", bundle)
    data = (tmp_path / "pets.zip").read_bytes()
    (tmp_path / "cut.zip").write_bytes(data[:-99])
    (tmp_path / "altered.zip").write_bytes(flip(data))
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("a.jpg", "")
    for name in ("cut.zip", "altered.zip", "photos.zip"):
        with pytest.raises(FewclipError, match=f"{name} (is damaged|holds no manifest)"):
            Classifier.load(tmp_path / name)
