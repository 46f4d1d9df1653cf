import io
import os
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageCms

from fewclip.base.errors import FewclipError, FewclipWarning
from fewclip.base.limits import MAX_FILE_BYTES, MAX_PIXELS
from fewclip.runtime.images.image import is_image, open_image, source_name

pytestmark = pytest.mark.filterwarnings("error::fewclip.base.errors.FewclipWarning")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")

# Smooth enough for lossy formats, and different under every flip and turn.
_Y, _X = np.mgrid[:64, :96]
RGB = np.dstack([_X * 255 // 95, _Y * 255 // 63, 255 - (_X + _Y)]).astype(np.uint8)
GREY = ((2 * _X + _Y) * 255 // 253).astype(np.uint8)
STORED = {
    1: RGB,
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.transpose(1, 0, 2),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(RGB, -1),
}


def encode(image, kind, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def assert_shows(source, expected, mean_error=0):
    image = open_image(source)
    expected = np.dstack([expected] * 3) if expected.ndim == 2 else expected
    assert (image.mode, image.size) == ("RGB", expected.shape[1::-1])
    assert np.abs(np.asarray(image, int) - expected).mean() <= mean_error


def orientation(value):
    exif = Image.Exif()
    exif[274] = value
    return exif.tobytes()


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, bits, colour_type, rows):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", zlib.compress(rows, 1)) + png_chunk(b"IEND", b"")
    )


def png16(samples):
    height, width, channels = np.atleast_3d(samples).shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    return png(width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], rows)


def tiff(samples, dtype, deflate=False, extra=None):
    """A one-strip TIFF in the sample type and byte order of `dtype`, most of which Pillow cannot write."""
    order, dtype = dtype[0], np.dtype(dtype)
    height, width, channels = np.atleast_3d(samples).shape
    data = samples.astype(dtype).tobytes()
    data = zlib.compress(data) if deflate else data
    data += b"\0" * (len(data) % 2)
    tags = {256: width, 257: height, 258: dtype.itemsize * 8, 259: 8 if deflate else 1, 273: 8, 277: channels}
    tags |= {262: 2 if channels == 3 else 1, 278: height, 279: len(data), 339: " uif".index(dtype.kind)}
    tags |= extra or {}
    entries = b"".join(struct.pack(f"{order}HHII", tag, 4, 1, value) for tag, value in sorted(tags.items()))
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def pnm(samples, maxval=65535):
    height, width = samples.shape[:2]
    return b"P%d %d %d %d\n" % (samples.ndim + 3, width, height, maxval) + samples.astype(">u2").tobytes()


def pam(samples, maxval=65535):
    height, width, depth = np.atleast_3d(samples).shape
    header = f"P7\nWIDTH {width}\nHEIGHT {height}\nDEPTH {depth}\nMAXVAL {maxval}\nENDHDR\n"
    return header.encode() + samples.astype(">u2" if maxval > 255 else "u1").tobytes()


def heic(pixels, turn=1):
    """One HEVC frame in a HEIF container that, like a phone's, states the turn both as boxes and in EXIF."""
    av = pytest.importorskip("av")
    height, width = pixels.shape[:2]
    movie = io.BytesIO()
    with av.open(movie, "w", format="mp4") as container:
        options = {"x265-params": "log-level=none:pools=none:frame-threads=1:qp=8:range=full"}
        stream = container.add_stream("libx265", options=options, width=width, height=height)
        planes = Image.fromarray(pixels).convert("YCbCr").split()
        yuv = planes[0].tobytes() + planes[1].reduce(2).tobytes() + planes[2].reduce(2).tobytes()
        frame = av.VideoFrame.from_ndarray(np.frombuffer(yuv, np.uint8).reshape(-1, width), "yuv420p")
        (packet,) = stream.encode(frame) + stream.encode()
        packet.pts = packet.dts = 0  # x265 gives a lone frame an arbitrary time, which the muxer may refuse.
        container.mux(packet)
    movie = movie.getvalue()

    def box(kind, *parts):
        return struct.pack(">I", 8 + sum(map(len, parts))) + kind + b"".join(parts)

    def body(kind):
        at = movie.rindex(kind)
        return movie[at + 4 : at - 4 + int.from_bytes(movie[at - 4 : at], "big")]

    quarters, mirror = {
        2: (0, 1),
        3: (2, None),
        4: (0, 0),
        5: (3, 1),
        6: (3, None),
        7: (3, 0),
        8: (1, None),
    }.get(turn, (0, None))
    properties = [box(b"hvcC", body(b"hvcC")), box(b"ispe", struct.pack(">III", 0, width, height))]
    properties += [box(b"irot", bytes([quarters]))] + (
        [] if mirror is None else [box(b"imir", bytes([mirror]))]
    )
    links = struct.pack(">IIHB", 0, 1, 1, len(properties)) + bytes(range(0x81, 0x81 + len(properties)))
    coded, exif = body(b"mdat"), struct.pack(">I", 6) + orientation(turn)

    def head(start):
        places = struct.pack(
            ">HHHIIHHHII", 1, 0, 1, start, len(coded), 2, 0, 1, start + len(coded), len(exif)
        )
        items = [
            box(b"infe", struct.pack(">IHH4sx", 2 << 24, n, 0, k)) for n, k in ((1, b"hvc1"), (2, b"Exif"))
        ]
        return box(b"ftyp", b"heic\0\0\0\0mif1heic") + box(
            b"meta",
            bytes(4),
            box(b"hdlr", bytes(8), b"pict", bytes(13)),
            box(b"pitm", struct.pack(">IH", 0, 1)),
            box(b"iloc", struct.pack(">IBBH", 0, 0x44, 0, 2), places),
            box(b"iinf", struct.pack(">IH", 0, 2), *items),
            box(b"iref", bytes(4), box(b"cdsc", struct.pack(">HHH", 2, 1, 1))),
            box(b"iprp", box(b"ipco", *properties), box(b"ipma", links)),
        )

    return head(len(head(0)) + 8) + box(b"mdat", coded, exif)


def srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def run_python(code, *arguments, memory=None):
    cap = f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({memory}, {memory}))\n" if memory else ""
    start = "import sys\nfrom fewclip.runtime.images.image import open_image\n"
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", cap + start + code, *map(str, arguments)]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP", "PPM", "JPEG2000", "JPEG", "WEBP", "AVIF", "GIF"])
def test_a_format_is_read_whatever_its_extension(kind, tmp_path):
    path = tmp_path / "photo.JPG"
    path.write_bytes(encode(RGB, kind))
    for source in (path, str(path), path.read_bytes()):
        assert_shows(source, RGB, 5 if kind in ("JPEG", "WEBP", "AVIF", "GIF") else 0)


@pytest.mark.parametrize("options", [{}, {"icc_profile": srgb_profile()}, {"icc_profile": b"broken"}])
def test_an_ordinary_jpeg_gives_pillows_own_pixels(options):
    data = encode(RGB, "JPEG", **options)
    assert_shows(data, np.asarray(Image.open(io.BytesIO(data)).convert("RGB")))


def test_another_colour_profile_is_applied_once():
    swapped = srgb_profile().replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    data = encode(RGB, "PNG", icc_profile=swapped)
    assert_shows(data, RGB[..., ::-1], 0.5)
    assert_shows(open_image(data), RGB[..., ::-1], 0.5)


@pytest.mark.parametrize("turn", STORED)
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "TIFF-LZW"])
def test_every_orientation_comes_upright_once(kind, turn):
    options = {"compression": "tiff_lzw"} if kind == "TIFF-LZW" else {}
    data = encode(STORED[turn], kind[:4], exif=orientation(turn), **options)
    handed_in = Image.open(io.BytesIO(data))
    for source in (data, handed_in, handed_in, open_image(data)):
        assert_shows(source, RGB, 3)


@pytest.mark.parametrize("turn", STORED)
def test_heic_comes_upright_once(turn):
    assert_shows(heic(STORED[turn], turn), RGB, 3)


def test_a_turned_tiff_that_pillow_would_map_into_memory(tmp_path):
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.tif", exif=orientation(6))
    with Image.open(tmp_path / "a.tif") as image:
        assert_shows(image, GREY)


def test_a_16_bit_frame_keeps_its_orientation():
    wide = np.rot90(GREY).astype(np.uint16) * 257
    assert_shows(encode(wide, "PNG", exif=orientation(6)), GREY)
    assert_shows(tiff(wide, ">u2", extra={274: 6}), GREY)


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", orientation(6)[:18], orientation(0), orientation(99)])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_broken_exif_leaves_the_photo_as_stored(kind, exif):
    assert_shows(encode(RGB, kind, exif=exif), RGB, 3)


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("<u2", 257), (">u2", 257), ("<u2", 256), ("<u4", 0x01010101), ("<i4", 257), (">i4", 257)]
    + [(order + "f4", scale) for order in "<>" for scale in (1 / 255, 1, 257)],
)
def test_deep_grey_gives_the_8_bit_picture(dtype, scale, deflate):
    assert_shows(tiff(GREY.astype(float) * scale, dtype, deflate), GREY)


WRITERS = [
    png16,
    pnm,
    pam,
    lambda s: tiff(s, "<u2"),
    lambda s: tiff(s, ">u2"),
    lambda s: tiff(s, ">u2", True),
]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    "picture", [GREY, RGB, GREY // 20, RGB // 20], ids=["grey", "rgb", "dark", "dark-rgb"]
)
def test_16_bits_of_an_8_bit_picture_give_it_back_however_dark(write, picture):
    assert_shows(write(picture.astype(int) * 257), picture)


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("picture", [GREY, RGB], ids=["grey", "rgb"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_a_camera_frame_in_16_bits_is_scaled_with_a_warning(write, picture, bits):
    for samples in (np.round(picture / 255 * (2**bits - 1)), picture.astype(int) << (bits - 8)):
        with pytest.warns(FewclipWarning, match=f"read as {bits}-bit"):
            assert_shows(write(samples), picture)


def test_12_bit_frames_with_alpha_or_opened_by_pillow_are_scaled_too():
    with pytest.warns(FewclipWarning, match="12-bit"):
        assert_shows(png16(np.dstack([GREY.astype(int) * 16, np.full(GREY.shape, 65535)])), GREY)
        assert_shows(Image.open(io.BytesIO(png16(RGB.astype(int) * 16))), RGB)
        assert_shows(Image.fromarray(GREY.astype(">u2") * 16), GREY)


@pytest.mark.parametrize("picture", [GREY // 8, RGB // 8], ids=["grey", "rgb"])
def test_a_dark_frame_stays_dark_when_its_file_states_the_depth(picture):
    samples = np.round(picture / 255 * 4095)
    for data in (pnm(samples, 4095), pam(samples, 4095), tiff(samples, "<u2", extra={281: 4095})):
        assert_shows(data, picture)


def test_plain_text_netpbm():
    samples = np.round(GREY // 8 / 255 * 4095).astype(int)
    assert_shows(b"P2\n# camera\n96 64 4095\n" + " ".join(map(str, samples.flat)).encode(), GREY // 8)
    assert_shows(b"P1 2 1 1 0", np.array([[0, 255]]))


def test_16_bit_white_is_zero():
    assert_shows(tiff((255 - GREY.astype(int)) * 257, "<u2", extra={262: 0}), GREY)


def test_floats_out_of_range():
    values = np.array([[np.nan, -np.inf, np.inf, -0.01, 0.2, 1.02]], np.float32)
    assert_shows(Image.fromarray(values), np.array([[0, 0, 255, 0, 51, 255]]))
    with pytest.warns(FewclipWarning, match="stretched"):
        assert_shows(tiff(GREY.astype(int) * 10 - 1000, ">i2", True), GREY)


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_cmyk(kind):
    assert_shows(encode(Image.fromarray(RGB).convert("CMYK"), kind), RGB, 2)


def test_transparency_is_shown_on_white():
    expected = np.array([[255, 127, 0]])
    rgba = np.array([[[0, 0, 0, 0], [0, 0, 0, 128], [0, 0, 0, 255]]], np.uint8)
    image = Image.fromarray(rgba)
    palette = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    palette.putpalette([0, 0, 0, 127, 127, 127, 1, 1, 1])
    keyed = np.array([[9, 127, 0]], np.uint8)
    for source in (
        *(encode(image, kind, lossless=True) for kind in ("PNG", "TIFF", "WEBP")),
        pam(rgba, 255),
        image.convert("LA"),
        image.convert("RGBa"),
        image.convert("LA").convert("La"),
        encode(palette, "PNG", transparency=0),
        encode(palette, "GIF", transparency=0),
        encode(keyed, "PNG", transparency=9),
        encode(keyed.astype(np.uint16) * 257, "PNG", transparency=9 * 257),
    ):
        assert_shows(source, expected, 0.4)


@pytest.mark.parametrize("kind", ["GIF", "TIFF", "PNG", "WEBP", "AVIF", "MPO"])
def test_the_first_frame_is_used(kind):
    assert_shows(encode(RGB, kind, save_all=True, append_images=[Image.fromarray(255 - RGB)]), RGB, 5)


def test_the_callers_image_is_left_alone():
    image = Image.open(io.BytesIO(encode(STORED[6], "PNG", exif=orientation(6))))
    open_image(image)
    assert image.getexif()[274] == 6
    assert np.array_equal(image, STORED[6])
    for source in (Image.fromarray(RGB), RGB.copy()):
        open_image(source).paste("red", (0, 0, 96, 64))
        assert np.array_equal(source, RGB)


def test_threads_share_an_image_that_is_not_yet_loaded():
    large = np.tile(RGB, (8, 8, 1))
    image = Image.open(io.BytesIO(encode(large, "PNG")))
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(result, large) for result in pool.map(open_image, [image] * 8))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP", "GIF", "PPM", "WEBP", "AVIF", "HEIC", "PAM"])
@pytest.mark.parametrize("kept", [0.02, 0.7])
def test_a_cut_file_is_named(kind, kept, tmp_path):
    data = heic(RGB) if kind == "HEIC" else pam(RGB, 255) if kind == "PAM" else encode(RGB, kind)
    (tmp_path / "7.jpg").write_bytes(data[: max(20, int(len(data) * kept))])
    with pytest.raises(FewclipError, match=r"7\.jpg is (cut short|damaged)[^\n]*copy it again"):
        open_image(tmp_path / "7.jpg")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.mkdir(), "is a folder"),
        (lambda path: os.mkfifo(path), "is a pipe"),
        (lambda path: path.symlink_to(path), "cannot be read"),
        (lambda path: path.write_text("<html>Not found</html>"), "is not an image"),
        (lambda path: path.write_bytes(encode(RGB, "EPS")), "is not an image"),
    ],
)
def test_what_is_not_an_image_is_named(make, message, tmp_path):
    make(tmp_path / "7.jpg")
    with pytest.raises(FewclipError, match=rf"7\.jpg {message}"):
        open_image(tmp_path / "7.jpg")


def test_a_closed_pillow_image_is_named(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "7.png")
    with Image.open(tmp_path / "7.png") as image:
        pass
    with pytest.raises(FewclipError, match=r"7\.png .*closed"):
        open_image(image)


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        (RGB.transpose(2, 0, 1), r"transpose\(1, 2, 0\)"),
        (np.dstack([RGB, GREY]), "fromarray"),
        (RGB.ravel(), "tobytes"),
        (RGB[None], "one image"),
        (RGB[:0], "not empty"),
        (RGB / 255, r"array \* 255"),
        (RGB.astype(int), r"array\.astype"),
        (RGB / 127.5 - 1, "normalised"),
        (RGB.astype(int) * 16, "give the classifier a range"),
        (RGB * np.nan, "finite"),
        (None, "pass a path"),
    ],
)
def test_a_wrong_value_names_the_fix(value, fix):
    with pytest.raises(FewclipError, match=fix):
        open_image(value)


def test_an_array_view_is_read_as_it_looks():
    assert_shows(RGB[::2, :, ::-1], RGB[::2, :, ::-1])


def test_one_image_is_told_from_many(tmp_path):
    assert all(map(is_image, ["a.jpg", tmp_path, b"", Image.new("L", (1, 1)), RGB, GREY]))
    assert not any(map(is_image, [["a.jpg"], (RGB,), RGB[None], np.array(["a.jpg"]), iter([]), None]))


def test_source_names():
    sources = ["./猫.jpg", "caf\udce9.jpg", b"x", RGB, Image.new("L", (1, 1))]
    assert list(map(source_name, sources)) == [
        "./猫.jpg",
        r"caf\udce9.jpg",
        "<bytes>",
        "<array>",
        "<PIL image>",
    ]


def test_a_jpeg_loads_no_other_decoder(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg")
    result = run_python("open_image(sys.argv[1]); print(*sys.modules)", tmp_path / "a.jpg")
    loaded = set(result.stdout.split())
    assert "PIL.JpegImagePlugin" in loaded
    assert not loaded & {
        "pi_heif",
        "imagecodecs",
        "tifffile",
        "PIL.AvifImagePlugin",
        "PIL.EpsImagePlugin",
        "PIL.ImageCms",
    }


@linux_only
def test_a_file_past_a_limit_is_refused_before_it_is_read(tmp_path):
    (tmp_path / "wide.png").write_bytes(png(50_000, 50_000, 8, 2, bytes(1000)))
    (tmp_path / "wide.tif").write_bytes(tiff(GREY, "<u1", extra={256: 50_000, 257: 50_000}))
    (tmp_path / "wide.pam").write_bytes(pam(GREY).replace(b"WIDTH 96", b"WIDTH 96000000"))
    (tmp_path / "long.jpg").write_bytes(encode(RGB, "JPEG"))
    os.truncate(tmp_path / "long.jpg", MAX_FILE_BYTES + 1)
    code = "for path in sys.argv[1:]:\n try: open_image(path)\n except Exception as error: print(repr(error))"
    lines = run_python(code, *sorted(tmp_path.iterdir()), memory=2**30).stdout.splitlines()
    for line, limit in zip(lines, [MAX_FILE_BYTES, MAX_PIXELS, MAX_PIXELS, MAX_PIXELS], strict=True):
        assert line.startswith("FewclipError") and f"past the limit of {limit:,}" in line


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(
    ("name", "size"), [("a.jpg", (11648, 8736)), ("a.jpg", (16320, 12240)), ("a.tif", (16320, 12240))]
)
def test_photos_of_100_and_200_megapixels_work(name, size, tmp_path):
    Image.new("L", size, 128).save(tmp_path / name, compression="packbits")
    code = "from PIL import Image; limit = Image.MAX_IMAGE_PIXELS; image = open_image(sys.argv[1])\n"
    code += "print(image.size, image.getpixel((-1, -1)), limit == Image.MAX_IMAGE_PIXELS)"
    result = run_python(code, tmp_path / name, memory=2**31)
    assert (result.stdout, result.stderr) == (f"{size} (128, 128, 128) True\n", "")


@pytest.mark.parametrize("seed", range(6))
def test_a_flat_jpeg_with_its_own_codes_and_a_busy_last_corner_is_whole(seed):
    """As a browser writes them: a flat block's code is all zeros, so padding would pass for picture."""
    pixels = np.full((480, 640, 3), (0, 135, 0), np.uint8)
    pixels[-16:, -16:] = np.random.default_rng(seed).integers(0, 255, (16, 16, 3))
    Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG", quality=92, optimize=True)
    assert bytes(128) in content.getvalue()
    assert np.array_equal(open_image(content.getvalue()), Image.open(content))
