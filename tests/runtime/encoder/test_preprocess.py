import io

import numpy as np
import pytest
import transformers
from PIL import Image
from torchvision import transforms

from fewclip.runtime import FewclipError
from fewclip.runtime.bundle.manifest import ImageRules
from fewclip.runtime.encoder import preprocess
from fewclip.runtime.images.image import open_image
from fewclip.runtime.views.regions import check_crop, cut

SIZES = [(301, 173), (173, 301), (225, 224), (224, 227), (640, 480), (7, 5), (1, 1)]
RAW = {"do_normalize": False, "do_rescale": False}


def noise(size):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8))


def rules(shortest_edge, rounding="down"):
    return ImageRules(224, 224, shortest_edge, rounding, "bicubic", [0.5] * 3, [0.5] * 3)


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_pixels_equal_those_of_each_reference(size):
    image = noise(size)
    for processor, edge in (
        (transformers.SiglipImageProcessorPil(**RAW), None),
        (transformers.CLIPImageProcessorPil(**RAW), 224),
    ):
        theirs = np.asarray(processor(image).pixel_values[0]).transpose(1, 2, 0)
        np.testing.assert_array_equal(preprocess.to_pixels(image, rules(edge)), theirs)
    resized = transforms.Resize(224, transforms.InterpolationMode.BICUBIC)(image)
    np.testing.assert_array_equal(
        preprocess.to_pixels(image, rules(224, "even")), transforms.CenterCrop(224)(resized)
    )


def test_a_large_jpeg_is_not_shrunk_before_the_resize(tmp_path):
    noise((2000, 1500)).save(tmp_path / "large.jpg")
    with Image.open(tmp_path / "large.jpg") as whole:
        theirs = whole.resize((224, 224), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(
        preprocess.to_pixels(open_image(tmp_path / "large.jpg"), rules(None)), theirs
    )


@pytest.mark.parametrize("size", [(200_000, 2), (2, 200_000)], ids=str)
def test_a_thin_strip_gives_its_centre_without_growing_to_gigabytes(size):
    strip = Image.new("RGB", size, "blue")
    strip.paste("red", [max(0, side // 2 + step) for step in (-5, 5) for side in size])
    assert (preprocess.to_pixels(strip, rules(224)) == (255, 0, 0)).all()


def test_a_crop_is_fractions_of_the_frame():
    image = noise((40, 20))
    region = cut(image, check_crop([0.25, 0.5, 0.5, 0.5]))
    np.testing.assert_array_equal(region, np.asarray(image)[10:, 10:30])
    np.testing.assert_array_equal(cut(image, (0.999, 0, 0.001, 0.001)), np.asarray(image)[:1, -1:])


@pytest.mark.parametrize(
    "crop", [(0, 0, 1), (0, 0, 0, 1), (-0.1, 0, 1, 1), (0.5, 0, 0.6, 1), (0, 0, np.nan, 1), 3]
)
def test_a_crop_outside_the_frame_is_refused(crop):
    with pytest.raises(FewclipError, match="fractions from 0 to 1"):
        check_crop(crop)


def test_a_thumbnail_keeps_the_shape_and_drops_the_comment():
    image = noise((640, 320))
    image.info["comment"] = b"taken at home"
    content = preprocess.thumbnail(image)
    assert Image.open(io.BytesIO(content)).size == (160, 80)
    assert b"home" not in content


def test_random_views_are_seeded_and_cover_much_of_the_image():
    views = [preprocess.random_view(noise((100, 100)), np.random.default_rng(i % 20)) for i in range(21)]
    assert views[0] == views[20] != views[1]
    assert all(4800 <= view.width * view.height <= 10_000 for view in views)
