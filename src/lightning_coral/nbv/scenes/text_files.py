"""Text files of poses, intrinsics and time stamps."""

import re
from pathlib import Path

import numpy as np

_SEPARATORS = str.maketrans(",;[]", "    ")
_WINDOWS_NOT_FINITE = re.compile(r"1\.#(INF|IND|QNAN)\d*|nan\(\w*\)")  # as Microsoft's compilers print them


def read_lines(path: Path) -> list[str]:
    """The lines that are neither empty nor `#` comments, without space round them."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except FileNotFoundError:
        raise FileNotFoundError(f"{path.parent} lacks {path.name}. Add it.") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not text in UTF-8. Save it in that encoding.") from None
    return [text for line in lines if (text := line.strip()) and not text.startswith("#")]


def read_numbers(path: Path) -> np.ndarray:
    """The matrix in a text file."""
    return parse_numbers(read_lines(path), path)


def parse_numbers(lines: list[str], path: Path) -> np.ndarray:
    """The matrix in lines of the file `path`, whose numbers are parted by spaces, commas, semicolons or brackets."""
    lines = [_WINDOWS_NOT_FINITE.sub("nan", line).translate(_SEPARATORS) for line in lines]
    if not any(map(str.strip, lines)):
        return np.empty((0, 0))
    try:
        return np.loadtxt(lines, ndmin=2)
    except ValueError as error:
        cause = str(error).partition("; use `usecols`")[0]
        raise ValueError(f"{path} must hold rows of numbers with decimal points, and nothing else: {cause}") from None
