"""Which scenes train, validate and test."""

from typing import TypeVar

import numpy as np

T = TypeVar("T")
_FOLDS = 6


def split_scenes(scenes: list[T], split: int, *, with_test: bool) -> tuple[list[T], list[T], list[T]]:
    """Training, validation and test scenes, the last two a sixth each. Splits 0 to 4 validate on the same sixth."""
    if len(scenes) < 2 + with_test:
        raise ValueError(
            f"Splitting needs at least {2 + with_test} usable scenes with different content, and there are "
            f"{len(scenes)}. Add some or, to test on all of them, give them as `test_meshes`."
        )
    order = np.random.default_rng(split // (_FOLDS - 1)).permutation(len(scenes))
    folds = [[scenes[i] for i in fold] for fold in np.array_split(order, min(_FOLDS, len(scenes)))]
    validation = folds.pop()
    test = folds.pop(split % len(folds)) if with_test else []
    return [scene for fold in folds for scene in fold], validation, test
