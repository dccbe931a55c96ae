"""The words and numbers of the text formats."""

import io
from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from lightning_coral.geometry.mesh_formats.checks import UnusableFileError, damaged


def split_rows(data: bytes) -> Iterator[list[str]]:
    """The words of each line that has any, without `#` comments."""
    data = data.rstrip(b"\0\x1a")  # C and DOS programs may write their end marks
    if b"\0" in data:
        raise UnusableFileError("has zero bytes in its text. It is damaged, or is in UTF-16. Export it again as UTF-8.")
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors="replace")  # only names and comments are not ASCII
    return (words for line in lines if (words := line.partition("#")[0].split()))


def parse_numbers(rows: Iterable[list[str]]) -> tuple[np.ndarray, np.ndarray]:
    """All the words as one float64 array, and the `len(rows) + 1` places in it at which rows start and end."""
    numbers = array("d")
    bounds = array("q", [0])
    for row in rows:
        try:
            numbers.extend(map(float, row))
        except ValueError:
            raise bad_row(row) from None
        bounds.append(len(numbers))
    return np.asarray(numbers), np.asarray(bounds)


def bad_row(row: list[str]) -> UnusableFileError:
    """The error for a line whose numbers are missing or cannot be read."""
    text = " ".join(row)[:80]
    hint = " (write decimal points, and put spaces between numbers)" if "," in text else ""
    return damaged(f"the line {text!r} lacks the numbers that belong there{hint}")
