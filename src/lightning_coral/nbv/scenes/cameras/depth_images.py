"""The numbers that a depth image stores. Image libraries take them for shades of grey, and may stretch them."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.TiffImagePlugin import MM, TiffImageFile

from lightning_coral.files import StrPath

_PGM_HEADER = re.compile(rb"P([25])(?:(?:\s|#[^\r\n]*+)++(\d++)){3}(?:\r\n|\s)")
_JPEG2000_BITS = re.compile(rb"\xff\x4f\xff\x51.{38}(.)", re.DOTALL)  # the field Ssiz of the first component


def read_steps(path: StrPath) -> np.ndarray:
    """The integers `[H, W]` in a PNG, TIFF, PGM or JPEG 2000 file of one channel and more than 8 bits."""
    try:
        image = Image.open(path)
    except UnidentifiedImageError:
        remedy = "Copy it again if it is damaged, or else load its lengths yourself and give them to `Capture`."
        raise ValueError(f"{path} is no PNG, TIFF, PGM or JPEG 2000 image. {remedy}") from None
    with image:
        _check_kind(path, image)
        try:
            steps = _read_pgm(path, image.height, image.width) if image.format == "PPM" else np.asarray(image)
        except (OSError, SyntaxError, ValueError) as error:
            raise ValueError(f"{path} is cut off or damaged: {error}. Copy or export it again.") from None
        return _unstretch_jpeg2000(path, steps) if image.format == "JPEG2000" else steps


def _check_kind(path: StrPath, image: Image.Image) -> None:
    if image.mode == "F":
        raise ValueError(f"{path} is no 16-bit depth image: it holds floats. Give its array of lengths to `Capture`.")
    if not image.mode.startswith("I"):
        raise ValueError(f"{path} is no 16-bit depth image: its mode is {image.mode}. Give the raw depth.")
    if image.format not in ("PNG", "TIFF", "PPM", "JPEG2000"):
        raise ValueError(f"{path} is a {image.format} image. Save it as PNG, TIFF, PGM or JPEG 2000.")
    is_big_endian = isinstance(image, TiffImageFile) and image.tag_v2.prefix == MM
    if is_big_endian and image.mode == "I" and image.info["compression"] != "raw":  # Pillow would swap its bytes
        raise ValueError(f"{path} is a compressed TIFF of big-endian, signed values. Save it with unsigned ones.")
    if (count := getattr(image, "n_frames", 1)) > 1:
        raise ValueError(f"{path} holds {count} images. Save each depth image in a file of its own.")


def _read_pgm(path: StrPath, height: int, width: int) -> np.ndarray:
    """Pillow would stretch the values, so that the header's greatest one becomes 65535."""
    data = Path(path).read_bytes()
    if not (header := _PGM_HEADER.match(data)):
        raise ValueError("its header is not four words")
    body = data[header.end() :]
    is_text = header[1] == b"2"
    steps = np.array(re.sub(rb"#.*", b"", body).split(), int) if is_text else np.frombuffer(body, ">u2", len(body) // 2)
    if len(steps) < height * width:
        raise ValueError(f"it has {len(steps):,} of its {width}x{height} pixels")
    steps = steps[: height * width].reshape(height, width)
    if ((steps > int(header[2])) & (steps < 65535)).any():
        raise ValueError(f"it has values above the {int(header[2])} that it states, as when its bytes are swapped")
    return steps


def _unstretch_jpeg2000(path: StrPath, steps: np.ndarray) -> np.ndarray:
    """Pillow shifts values of any precision and sign so that they fill 16 unsigned bits."""
    is_signed, top_bit = divmod(_JPEG2000_BITS.findall(Path(path).read_bytes())[0][0], 128)
    if top_bit > 15:
        raise ValueError(f"{path} has {top_bit + 1} bits a pixel, of which only 16 can be read. Save it as TIFF.")
    return (steps.astype(np.int32) - 2**15 * is_signed) >> (15 - top_bit)
