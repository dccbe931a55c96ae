"""A depth is read at its true value. OpenCV writes the files, or they are put together byte by byte."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from lightning_coral.nbv import Capture

STEPS = np.array([[2255, 0, 10, 4095], [2573, 256, 1, 2313]], np.uint16)  # 10, 2573 and 2313 are white space's bytes


def read(path, **options):
    return Capture.from_image(path, np.eye(3), np.eye(4), **options).depth


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_files_that_opencv_writes(tmp_path, suffix):
    cv2.imwrite(str(path := tmp_path / f"depth.{suffix}"), STEPS)
    np.testing.assert_allclose(read(path), STEPS / 1000)
    path.write_bytes(path.read_bytes()[:-1] if suffix == "pgm" else path.read_bytes()[:50])
    with pytest.raises((ValueError, OSError), match=path.name):
        read(path)


@pytest.mark.parametrize("dtype", [">u2", "<i4"])
def test_other_integers_in_a_tiff(tmp_path, dtype):
    Image.fromarray(STEPS.astype(dtype)).save(tmp_path / "depth.tif")
    np.testing.assert_allclose(read(tmp_path / "depth.tif"), STEPS / 1000)


@pytest.mark.parametrize("maxval", [4095, 10_000, 65535])
@pytest.mark.parametrize(("magic", "newline"), [("P2", "\n"), ("P5", "\n"), ("P5", "\r\n")])
def test_a_pgm_is_not_stretched_to_its_greatest_value(tmp_path, magic, newline, maxval):
    steps = np.roll(STEPS, -2)
    body = steps.astype(">u2").tobytes() if magic == "P5" else " ".join(map(str, steps.flat)).encode()
    header = newline.join([magic, "# 16 bits, 1000 a metre", "4 2", str(maxval), ""])
    (tmp_path / "depth.pgm").write_bytes(header.encode() + body)
    np.testing.assert_allclose(read(tmp_path / "depth.pgm"), steps / 1000)


@pytest.mark.parametrize("bits", [12, 16])
def test_a_jpeg_2000_is_not_stretched_to_16_bits(tmp_path, bits):
    # The codec stores values less half their range, so a 16-bit file becomes a 12-bit one by a change of its header.
    Image.fromarray(STEPS + np.uint16(2**15 - 2 ** (bits - 1))).save(path := tmp_path / "depth.j2k")
    data = bytearray(path.read_bytes())
    data[42] = bits - 1
    path.write_bytes(data)
    np.testing.assert_allclose(read(path), STEPS / 1000)


def test_scale_and_marks(tmp_path):
    Image.fromarray(np.array([[5000, 0, 2047]], np.uint16)).save(path := tmp_path / "depth.png")
    assert read(path, scale=1 / 5000, missing=[2047]).tolist() == [[1, 0, 0]]
    with pytest.raises(ValueError, match="give 1 / 1000"):
        read(path, scale=1000)


@pytest.mark.parametrize(
    ("name", "mode", "options", "message"),
    [
        ("preview.png", "RGB", {}, "no 16-bit depth image"),
        ("preview.pgm", "L", {}, "no 16-bit depth image"),
        ("metres.tif", "F", {}, "Give its array of lengths"),
        ("stack.tif", "I;16", {"save_all": True, "append_images": [Image.new("I;16", (4, 4))]}, "holds 2 images"),
    ],
)
def test_other_images_are_refused(tmp_path, name, mode, options, message):
    Image.new(mode, (4, 4)).save(tmp_path / name, **options)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / name)


def test_files_that_would_be_misread_are_refused(tmp_path):
    (tmp_path / "swapped.pgm").write_bytes(b"P5 4 2 4095 " + STEPS.astype("<u2").tobytes())
    with pytest.raises(ValueError, match="bytes are swapped"):
        read(tmp_path / "swapped.pgm")
    cards = {"SIMPLE": "T", "BITPIX": 16, "NAXIS": 2, "NAXIS1": 4, "NAXIS2": 2}
    header = "".join(f"{name:8}= {value:>20}".ljust(80) for name, value in cards.items()) + "END"
    (tmp_path / "depth.fits").write_bytes(header.ljust(2880).encode() + STEPS.astype(">i2").tobytes().ljust(2880))
    with pytest.raises(ValueError, match="Save it as PNG"):
        read(tmp_path / "depth.fits")
    body = zlib.compress(STEPS.astype(">i2").tobytes())
    tags = {256: 4, 257: 2, 258: 16, 259: 8, 262: 1, 273: 110, 279: len(body), 339: 2}  # deflated, signed 4x2
    directory = b"".join(struct.pack(">HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    (tmp_path / "depth.tif").write_bytes(b"MM" + struct.pack(">HIH", 42, 8, len(tags)) + directory + bytes(4) + body)
    with pytest.raises(ValueError, match="big-endian, signed"):
        read(tmp_path / "depth.tif")


def test_a_file_that_is_no_image_is_refused_with_the_remedy(tmp_path):
    np.save(tmp_path / "depth.npy", STEPS)
    with pytest.raises(ValueError, match=r"depth\.npy is no PNG.* give them to `Capture`"):
        read(tmp_path / "depth.npy")
