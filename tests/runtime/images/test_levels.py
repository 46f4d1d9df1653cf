import io

import av
import numpy as np
import pytest
import tifffile
from PIL import Image

from fewclip.base.errors import FewclipError, FewclipWarning
from fewclip.runtime.images.depth import check_levels
from fewclip.runtime.images.image import Region, open_image, source_name
from fewclip.runtime.images.levels import measure_levels
from fewclip.runtime.streams import video
from tests.runtime.images.test_images import GREY, RGB, encode, orientation, pam, png16, pnm

pytestmark = pytest.mark.filterwarnings("error::fewclip.base.errors.FewclipWarning")


def spread(picture, low, high):
    return np.round(low + picture / 255 * (high - low)).astype(np.uint16)


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def shown(image, levels, picture):
    expected = np.dstack([picture] * 3) if picture.ndim == 2 else picture
    return np.array_equal(open_image(image, levels), expected)


def first_frame(path, samples, layout):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 10, width=96, height=64, pix_fmt=layout)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(samples, layout)) + stream.encode())
    with av.open(str(path)) as container:
        return video.Frame(0, 0, next(container.decode()), 1)


SOURCES = {
    "png": png16,
    "pgm": pnm,
    "pam": pam,
    "tiff": tiff,
    "float tiff": lambda samples: tiff(
        samples.astype(np.float64), photometric="rgb" if samples.ndim == 3 else None
    ),
    "array": lambda samples: samples,
    "big-endian array": lambda samples: samples.astype(">u2"),
    "pillow": lambda samples: Image.open(io.BytesIO(png16(samples))),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("picture", [GREY, RGB], ids=["grey", "rgb"])
def test_a_thermal_frame_gives_its_picture_however_it_comes(source, picture):
    samples = spread(picture, 51241, 52181)
    assert measure_levels([SOURCES[source](samples)]) == (51241, 52181)
    assert shown(SOURCES[source](samples), (51241, 52181), picture)


@pytest.mark.parametrize("source", SOURCES)
def test_a_dark_frame_stays_dark_beside_bright_examples(source):
    levels = measure_levels([SOURCES[source](spread(GREY, *span)) for span in ((90, 3000), (60, 700))])
    assert levels == (0, 4095)
    assert shown(SOURCES[source](spread(GREY // 5, 0, 4095)), levels, GREY // 5)


@pytest.mark.parametrize(
    ("layout", "picture", "white"),
    [("gray16le", GREY, 65535), ("gray12le", GREY, 4095), ("gray10le", GREY, 1023), ("gbrp12le", RGB, 4095)],
)
def test_a_deep_video_frame_keeps_its_samples(layout, picture, white, tmp_path):
    frame = first_frame(tmp_path / "a.mkv", spread(picture, 300, 900), layout)
    assert shown(frame.image(), (300, 900), picture)
    assert shown(frame.as_file()[1], (300, 900), picture)
    frame = first_frame(tmp_path / "b.mkv", spread(picture // 5, 0, white), layout)
    assert shown(frame.image(), None, picture // 5)


def test_a_range_leaves_8_bit_images_alone():
    images = [RGB, encode(RGB, "PNG"), encode(RGB, "TIFF"), encode(RGB, "PPM"), Image.fromarray(RGB)]
    assert measure_levels([*images, encode(RGB, "JPEG"), b"not an image", "missing.png"]) is None
    assert all(shown(image, (100, 200), RGB) for image in images)
    assert shown(GREY, (100, 200), GREY)


def test_stuck_pixels_do_not_set_the_range_and_a_hot_spot_does():
    samples = spread(GREY, 7000, 7400)
    samples[30, 30], samples[40, 40], samples[20] = 0, 65535, 60000
    assert measure_levels([samples]) == pytest.approx((7000, 7400), abs=8)
    samples[50:52, 50:52] = 9000
    assert measure_levels([samples]) == pytest.approx((7000, 9000), abs=8)


def test_a_scale_that_is_known_is_kept():
    assert measure_levels([GREY.astype(np.uint16) // 9 * 257]) == (0, 65535)
    assert measure_levels([pnm(spread(GREY, 10, 900), 1000)]) == (0, 1000)
    assert measure_levels([tiff(GREY.astype(np.float32) / 300)]) == (0, 1)
    assert measure_levels([tiff(GREY.astype(np.int16) - 100)]) == (-100, 155)


def test_flat_examples_give_a_usable_range_or_none():
    flat = [measure_levels([np.full((4, 4), value, np.uint16)]) for value in (0, 5000)]
    assert flat == [None, (0, 16383)]


@pytest.mark.parametrize(
    "other", [pnm(spread(GREY, 0, 4095), 4095), tiff(GREY.astype(np.float32) / 255)], ids=["12", "f"]
)
def test_examples_on_different_scales_are_named(other, tmp_path):
    (tmp_path / "other").write_bytes(other)
    with pytest.warns(FewclipWarning, match="other and <array> are on different scales"):
        assert measure_levels([spread(GREY, 0, 65535), tmp_path / "other"]) is None


def test_warnings_name_the_photo(tmp_path):
    (tmp_path / "7.png").write_bytes(png16(spread(GREY, 51241, 52181)))
    with pytest.warns(FewclipWarning, match=r"7\.png lies mostly outside the range 0,4095"):
        open_image(tmp_path / "7.png", (0, 4095))
    with pytest.warns(FewclipWarning, match=r"7\.png is nearly flat.*--range"):
        open_image(tmp_path / "7.png")


def test_any_numbers_are_read_with_a_range():
    celsius = (GREY / 255 * 60 - 20).astype(np.float32)
    assert shown(celsius, (-20, 40), GREY)
    assert shown(GREY.astype(np.int64) + 2**31, (2**31, 2**31 + 255), GREY)


def test_a_range_is_checked():
    assert check_levels(None) is None
    assert check_levels(" -20, 4095") == check_levels(np.array([-20, 4095])) == (-20, 4095)
    for bad in ("4095", "12", "a,b", (5, 5), (9, 1), (0, np.inf), (np.nan, 1), (1, 2, 3), 7, b"12"):
        with pytest.raises(FewclipError, match="LOW,HIGH"):
            check_levels(bad)


def test_a_region_is_an_image_of_its_own(tmp_path):
    (tmp_path / "a.png").write_bytes(encode(np.rot90(RGB), "PNG", exif=orientation(6)))
    region = Region(tmp_path / "a.png", (0.25, 0.5, 0.5, 0.25))
    assert shown(region, None, RGB[32:48, 24:72])
    assert source_name(region) == f"{tmp_path / 'a.png'}#xywh=percent:25,50,50,25"
    samples = spread(GREY, 7000, 7400)
    part = samples[32:48, 24:72]
    assert measure_levels([Region(samples, region.box)]) == (part.min(), part.max())


@pytest.mark.parametrize("turn", [1, 6])
def test_a_jpeg_is_decoded_no_smaller_than_asked(turn):
    large = Image.fromarray(RGB).resize((960, 640))
    data = encode(large.rotate(90, expand=True) if turn == 6 else large, "JPEG", exif=orientation(turn))
    sizes = [open_image(data, least=least).size for least in (None, (240, 160), (241, 20), (2000, 2000))]
    assert sizes == [(960, 640), (240, 160), (480, 320), (960, 640)]
    assert np.abs(np.asarray(open_image(data, least=(240, 160)), int) - large.reduce(4)).mean() < 2
    assert open_image(Region(data, (0, 0, 0.5, 0.5)), least=(240, 160)).size == (240, 160)
