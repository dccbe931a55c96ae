"""Numbers as hexadecimal digits with a checksum.

Tools feel free to cast or average a model's tensors. Digits are exact even in bfloat16, the average of equal digits
gives them back, and the checksum shows if different ones were averaged.
"""

import zlib

import numpy as np

PER_NUMBER = 8  # a checksum takes as many


def to_digits(numbers: np.ndarray) -> np.ndarray:
    """The digits of the numbers' little-endian float32 bytes, the high one of each byte first."""
    return _digits_of(numbers.astype("<f4").tobytes())


def checksum(digits: np.ndarray) -> np.ndarray:
    """The digits of the CRC-32 of the bytes that `digits` stand for."""
    return _digits_of(zlib.crc32(_bytes_of(digits)).to_bytes(4, "little"))


def from_digits(digits: np.ndarray, stored_checksum: np.ndarray, tolerance: float = 0.5) -> np.ndarray | None:
    """The numbers, or None unless each digit of the stored checksum is within `tolerance` of the right one."""
    if not len(digits) or len(digits) % PER_NUMBER or len(stored_checksum) != PER_NUMBER:
        return None
    is_intact = (np.abs(checksum(digits) - stored_checksum) < tolerance).all()
    return np.frombuffer(_bytes_of(digits), "<f4").copy() if is_intact else None


def _digits_of(data: bytes) -> np.ndarray:
    octets = np.frombuffer(data, np.uint8)
    return np.stack(np.divmod(octets, 16), axis=1).ravel().astype(np.float32)


def _bytes_of(digits: np.ndarray) -> bytes:
    whole = np.nan_to_num(digits).round().clip(0, 15).astype(np.uint8)
    return (16 * whole[::2] + whole[1::2]).tobytes()
