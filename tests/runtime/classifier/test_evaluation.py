"""Reports, and the warnings about examples that would mislead them."""

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

from fewclip.runtime import Classifier, Encoder, FewclipWarning
from fewclip.runtime.classifier.report import reliability
from fewclip.runtime.images.image import Region
from tests.adapters.tasks import World
from tests.conftest import picture

LABELS = np.array(["A7", "B2", "C5", "D1", "E9"])


@pytest.fixture(scope="module")
def encoder(tiny):
    return Encoder(tiny)


def taught(encoder, vectors, targets, **settings):
    return Classifier(encoder, **settings).fit_embeddings(vectors, LABELS[targets].tolist())


def test_the_figures_are_scikit_learns(encoder):
    world = World(noise=3, dim=encoder.dim)
    classifier, (vectors, targets) = taught(encoder, *world.photos(4)), world.photos([9, 20, 30, 40, 11])
    truths, answers = LABELS[targets].tolist(), [p.label for p in classifier.predict_embeddings(vectors)]
    report = classifier.evaluate_embeddings(vectors, truths)
    precision, recall, _, counts = metrics.precision_recall_fscore_support(truths, answers)
    figures = [[c.precision, c.recall, c.count] for c in report.classes.values()]
    assert np.transpose(figures) == pytest.approx(np.array([precision, recall, counts]))
    matrix = [[report.confusions[a].get(b, 0) for b in LABELS] for a in LABELS]
    assert matrix == metrics.confusion_matrix(truths, answers).tolist()
    assert (
        report.accuracy
        == metrics.accuracy_score(truths, answers)
        == pytest.approx(1 - len(report.mistakes) / 110)
    )


def test_the_calibration_error_weighs_each_tenth_by_its_count():
    bins, error = reliability(np.array([0.55, 0.55, 0.9, 1.0]), np.array([True, True, True, False]))
    assert [b.count for b in bins] == [2, 2] and error == pytest.approx(0.45)


@pytest.mark.parametrize("adapter", ["auto", "mater"])
def test_no_example_votes_for_itself(encoder, adapter):
    vectors = World(dim=encoder.dim).strangers(200)
    assert taught(encoder, vectors, np.arange(200) % 5, adapter=adapter).evaluate().accuracy < 0.3


def test_a_wrong_label_and_the_classes_that_need_photos_are_named(encoder):
    vectors, targets = World(noise=1, dim=encoder.dim).photos([12, 12, 12, 3, 1])
    targets[5] = 1
    classifier = taught(encoder, vectors, targets)
    report = classifier.evaluate()
    assert [(m.id, m.label, m.predicted) for m in report.mislabelled] == [
        (classifier.examples[5].id, "B2", "A7")
    ]
    assert set(report.needs_photos) == {"D1", "E9"}
    assert list(report.distinct.values()) == [11, 13, 12, 3, 1]
    assert report.count == 39 and report.reason.endswith("E9")


@pytest.mark.parametrize(("counts", "reason"), [(1, "one photo"), ([9, 0, 0, 0, 0], "one class")])
def test_where_there_is_no_honest_estimate_it_says_why(encoder, counts, reason):
    report = taught(encoder, *World(dim=encoder.dim).photos(counts)).evaluate()
    assert report.accuracy is None and reason in report.reason


def test_reject_says_when_it_has_too_few_examples_and_counts_a_burst_once(encoder):
    world = World(dim=encoder.dim)
    with pytest.warns(FewclipWarning, match="needs 19 distinct photos.*has 10"):
        taught(encoder, *world.frames(*world.photos(2), 5), reject=0.05)


def test_copies_are_warned_of_and_fitting_goes_on(encoder):
    vectors, targets = World(dim=encoder.dim).photos(3)
    vectors[[1, 14]] = vectors[[0, 4]]
    with pytest.warns(FewclipWarning) as caught:
        assert len(taught(encoder, vectors, targets).examples) == 15
    duplicate, conflict = (str(warning.message) for warning in caught)
    assert duplicate.startswith("<vector 1> is a duplicate of <vector 0>")
    assert "<vector 4> as 'B2' and <vector 14> as 'E9'" in conflict


def in_scene(colour, scene, seed):
    """A blotchy patch of the colour, somewhere on the textured background with this number."""
    texture = np.random.default_rng([9, scene]).integers(60, 200, (32, 32), np.uint8)
    frame = Image.fromarray(texture).resize((96, 96)).convert("RGB")
    frame.paste(picture(colour, seed, (48, 48)), (seed * 17 % 48, seed * 29 % 48))
    return frame


@pytest.mark.filterwarnings("ignore:some photos are known by their vectors")
def test_the_report_names_the_classes_that_need_more_scenes(tiny, tmp_path):
    photos = [in_scene("red", 0, i) for i in range(8)] + [in_scene("blue", 1 + i // 2, i) for i in range(8)]
    classifier = Classifier(tiny, reject=0.2).fit(photos, ["red"] * 8 + ["blue"] * 8)
    report = classifier.evaluate()
    assert (report.needs_scenes, report.groups) == (("red",), 4 + 4)
    assert report.interval[0] < report.accuracy <= report.interval[1]
    assert "add photos of red from other days" in report.html() and report.scene_advice in report.as_text()
    classifier.save(tmp_path / "slim", slim=True)
    assert Classifier.load(tmp_path / "slim").evaluate().groups == 8
    classifier.add_embeddings(classifier.encoder.encode_image([picture("blue", 5)]), "blue")
    assert classifier.evaluate().groups == 9
    classifier.add([in_scene("red", 10 + i // 3, i) for i in range(9)], "red")
    assert classifier.evaluate().needs_scenes == ()


def test_tidy_photos_are_each_left_out_alone(tiny, shots):
    report = Classifier(tiny).fit(shots).evaluate()
    assert (report.groups, report.needs_scenes, report.scene_advice) == (None, (), None)


def test_a_fixed_camera_needs_more_scenes_until_its_photos_are_of_several_days(tiny, tmp_path):
    def needs(days):
        for i in range(12):
            (exif := Image.Exif()).get_ifd(0x8769)[0x9003] = f"2026:03:{1 + i % days:02} 10:{i:02}:00"
            (folder := tmp_path / ("red", "blue")[i // 6]).mkdir(exist_ok=True)
            in_scene(folder.name, 0, i).save(folder / f"{i}.jpg", exif=exif)
        return Classifier(tiny).fit(tmp_path).evaluate().needs_scenes

    assert needs(1) == ("blue", "red") and needs(6) == ()


def test_the_regions_of_a_frame_are_held_out_together(tiny):
    classifier = Classifier(tiny, regions={"left": (0, 0, 0.5, 1), "right": (0.5, 0, 0.5, 1)})
    frames = [picture(("red", "blue")[i % 2], i, (96, 48)) for i in range(4)]
    boxes = [Region(frame, box) for frame in frames for box in classifier.regions.values()]
    assert classifier.fit(boxes, ["red", "red", "blue", "blue"] * 2).evaluate().groups == 4
