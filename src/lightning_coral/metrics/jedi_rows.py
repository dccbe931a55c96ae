"""The rows that the JEDI metric keeps, and their form as a run of int64 words.

A record holds the rows of one update. It has a JSON block with the metrics' names and whether there are scenes, a JSON
block with the number of rows and the distinct labels, and then one word for each row of each column: the phases' codes,
the scenes' codes if there are any, and the bits of each metric's values. A JSON block starts with its length in words.
"""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


class Labels(NamedTuple):
    """Row i has the label `names[codes[i]]`."""

    names: list[Any]
    codes: np.ndarray

    def tolist(self) -> list[Any]:
        """Return the label of each row."""
        return list(map(self.names.__getitem__, self.codes.tolist()))


class Layout(NamedTuple):
    """What all the updates of one metric must have in common."""

    metrics: list[str]
    has_scenes: bool


class Rows(NamedTuple):
    """The rows of one `update` call."""

    columns: dict[str, np.ndarray]
    scenes: Labels | None
    phases: Labels

    def layout(self) -> Layout:
        """Return the names of the metrics, and whether there are scenes."""
        return Layout(list(self.columns), self.scenes is not None)


def pack_rows(rows: Rows) -> np.ndarray:
    """Return the rows as one record."""
    labels = [rows.phases]
    if rows.scenes is not None:
        labels.append(rows.scenes)
    n_rows = len(rows.phases.codes)
    header = _pack_json(rows.layout()) + _pack_json([n_rows, *(part.names for part in labels)])
    codes = [part.codes for part in labels]
    values = [column.view(np.int64) for column in rows.columns.values()]
    return np.concatenate([np.frombuffer(header, np.int64), *codes, *values])


def unpack_rows(words: np.ndarray) -> Iterator[Rows]:
    """Yield the rows of each record."""
    at = _skip_padding(words, 0)
    while at < len(words):
        (metrics, has_scenes), at = _unpack_json(words, at)
        (n_rows, *names), at = _unpack_json(words, at)
        n_columns = len(names) + len(metrics)
        table = words[at : at + n_columns * n_rows].reshape(n_columns, n_rows)
        at = _skip_padding(words, at + table.size)

        phases = Labels(names[0], table[0])
        scenes = Labels(names[1], table[1]) if has_scenes else None
        values = table[len(names) :].view(np.float64)
        yield Rows(dict(zip(metrics, values, strict=True)), scenes, phases)


def first_layout(words: np.ndarray) -> Layout | None:
    """Return the layout of the first record, if there is one, without reading its labels."""
    at = _skip_padding(words, 0)
    if at == len(words):
        return None
    layout, _ = _unpack_json(words, at)
    return Layout(*layout)


def _skip_padding(words: np.ndarray, at: int) -> int:
    if at == len(words) or words[at]:
        return at
    is_set = words[at:] != 0
    if not is_set.any():
        return len(words)
    return at + int(is_set.argmax())


def _pack_json(value: Any) -> bytes:
    text = json.dumps(value).encode()
    n_words = math.ceil(len(text) / 8)
    return np.int64(n_words).tobytes() + text.ljust(8 * n_words)


def _unpack_json(words: np.ndarray, at: int) -> tuple[Any, int]:
    end = at + 1 + words.item(at)
    return json.loads(words[at + 1 : end].tobytes().decode()), end
