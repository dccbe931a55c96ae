"""The rows that the JEDI metric keeps, and their form as a run of int64 words.

A record holds the rows of one update. It has a JSON block with the metrics' names and whether there are scenes, a JSON
block with the number of rows and the distinct labels, and then one word for each row of each column: the phases' codes,
the scenes' codes if there are any, and the bits of each metric's values. A JSON block starts with its length in words.
"""

import json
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
    labels = [rows.phases] if rows.scenes is None else [rows.phases, rows.scenes]
    blocks = _pack_json(rows.layout()) + _pack_json([len(rows.phases.codes), *(part.names for part in labels)])
    values = [column.view(np.int64) for column in rows.columns.values()]
    return np.concatenate([np.frombuffer(blocks, np.int64), *(part.codes for part in labels), *values])


def unpack_rows(words: np.ndarray) -> Iterator[Rows]:
    """Yield the rows of each record."""
    at = 0
    while (at := _skip_padding(words, at)) < len(words):
        (metrics, has_scenes), at = _unpack_json(words, at)
        (n_rows, *names), at = _unpack_json(words, at)
        table = words[at : at + (len(names) + len(metrics)) * n_rows].reshape(-1, n_rows)
        at += table.size
        values = table[len(names) :].view(np.float64)
        columns = {name: values[index] for index, name in enumerate(metrics)}
        yield Rows(columns, Labels(names[1], table[1]) if has_scenes else None, Labels(names[0], table[0]))


def first_layout(words: np.ndarray) -> Layout | None:
    """Return the layout of the first record, if there is one, without reading its labels."""
    at = _skip_padding(words, 0)
    return Layout(*_unpack_json(words, at)[0]) if at < len(words) else None


def _skip_padding(words: np.ndarray, at: int) -> int:
    if at == len(words) or words[at]:
        return at
    is_set = words[at:] != 0
    return at + int(is_set.argmax()) if is_set.any() else len(words)


def _pack_json(value: Any) -> bytes:
    text = json.dumps(value).encode()
    n_words = -(-len(text) // 8)
    return np.int64(n_words).tobytes() + text.ljust(8 * n_words)


def _unpack_json(words: np.ndarray, at: int) -> tuple[Any, int]:
    end = at + 1 + words.item(at)
    return json.loads(words[at + 1 : end].tobytes().decode()), end
