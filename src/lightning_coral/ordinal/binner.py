"""Quantile bins that turn a continuous target into ordered classes."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_coral.files import StrPath, atomic_write, write_new
from lightning_coral.ordinal.collect import OnProgress, collect
from lightning_coral.ordinal.edges import fit_classes
from lightning_coral.ordinal.fit_data import FitData, read_fit_data

_STORED = ("edges", "bin_means", "bin_stds", "bin_counts")


def check_num_classes(num_classes: int) -> None:
    if not isinstance(num_classes, int | np.integer) or num_classes < 2:
        raise ValueError(f"`num_classes` must be an integer of at least 2, got {num_classes!r}.")


def ordinal_labels_to_levels(labels: Tensor, *, num_classes: int) -> Tensor:
    """Labels `[...]` to float32 levels `[..., K-1]`, which are 1 where label > k.

    >>> ordinal_labels_to_levels(torch.tensor(2), num_classes=4)
    tensor([1., 1., 0.])
    """
    check_num_classes(num_classes)
    return (labels.unsqueeze(-1) > torch.arange(num_classes - 1, device=labels.device)).float()


@dataclass(eq=False)
class RriOrdinalBinner:
    """K classes of any continuous target: K-1 edges and K of each statistic, as CPU float32 tensors.

    The interface and the files are those of ARIA-NBV's binner.

    >>> binner = RriOrdinalBinner.fit_from_iterable([torch.arange(9.0)], num_classes=4)
    >>> binner.edges, binner.transform(torch.tensor([2.0, 2.5, 99.0]))
    (tensor([2., 4., 6.]), tensor([0, 1, 3]))
    """

    num_classes: int = 0
    edges: Tensor = field(default_factory=lambda: torch.empty(0))
    midpoints: Tensor | None = None
    bin_means: Tensor | None = None
    bin_stds: Tensor | None = None
    bin_counts: Tensor | None = None

    def __post_init__(self) -> None:
        for name in ("midpoints", *_STORED):
            if (values := getattr(self, name)) is not None:
                setattr(self, name, _as_vector(name, values))
        if (self.edges.diff() < 0).any():
            raise ValueError(f"`edges` must not descend, got {self.edges.tolist()}.")
        if self.is_fitted:
            check_sizes(self)

    @property
    def is_fitted(self) -> bool:
        return self.num_classes >= 2 and len(self.edges) == self.num_classes - 1

    def transform(self, rri: Tensor) -> Tensor:
        """Values of any shape to flat int64 labels. A value on an edge takes the lower class."""
        self._require_fitted()
        values = torch.as_tensor(rri).detach().reshape(-1)
        if not values.isfinite().all():
            raise ValueError("Cannot bin NaN or inf. Remove or mask the invalid values first.")
        return torch.bucketize(values.float().contiguous(), self.edges.to(values.device))

    def labels_to_levels(self, labels: Tensor) -> Tensor:
        """Labels `[...]` to float32 `[..., K-1]`, 1 where label > k."""
        self._require_fitted()
        return ordinal_labels_to_levels(labels, num_classes=self.num_classes)

    def rri_to_levels(self, rri: Tensor) -> Tensor:
        """Values of any shape to levels `[N, K-1]`."""
        return self.labels_to_levels(self.transform(rri))

    def class_midpoints(self) -> Tensor:
        """The stored midpoints, else the mean of adjacent edges, each end half the neighbouring gap further out."""
        self._require_fitted()
        if self.midpoints is not None:
            return self.midpoints.clone()
        if self.num_classes < 3:
            raise ValueError("Extrapolating midpoints needs at least 3 classes. Give `midpoints`, or use `bin_means`.")
        half_gaps = self.edges.diff() / 2
        return torch.cat([self.edges[:1] - half_gaps[0], self.edges[:-1] + half_gaps, self.edges[-1:] + half_gaps[-1]])

    def class_priors(self) -> Tensor:
        """The share of each class; uniform without counts."""
        self._require_fitted()
        counts = self.bin_counts
        if counts is None or not counts.any():
            counts = torch.ones_like(self.edges[0]).expand(self.num_classes)
        return counts / counts.sum()

    def threshold_priors(self) -> Tensor:
        """The K-1 values of P(y > k)."""
        return self.class_priors().flip(0).cumsum(0).flip(0)[1:].clamp(max=1)

    def expected_from_probs(self, probs: Tensor) -> Tensor:
        """Class probabilities `[..., K]` to the expected target `[...]`, by bin means, else by midpoints."""
        self._require_fitted()
        if probs.shape[-1:] != (self.num_classes,):
            raise ValueError(f"`probs` must have shape [..., {self.num_classes}], got {list(probs.shape)}.")
        centres = self.class_midpoints() if self.bin_means is None else self.bin_means
        return (probs * centres.to(probs.device)).sum(-1)

    def to_dict(self) -> dict[str, Any]:
        """Plain numbers and lists. Midpoints are included only if they were given."""
        self._require_fitted()
        tensors = {name: getattr(self, name) for name in (*_STORED, "midpoints")}
        return {"num_classes": int(self.num_classes)} | {k: v.tolist() for k, v in tensors.items() if v is not None}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The reverse of `to_dict`. A bad payload raises a `ValueError` that names the field."""
        if not isinstance(data, Mapping):
            raise ValueError(f"A binner is a mapping with `num_classes` and `edges`, got a {type(data).__name__}.")
        for name in ("num_classes", "edges"):
            if data.get(name) is None:
                raise ValueError(f"`{name}` is missing; found {list(data)}.")
        num_classes = data["num_classes"]
        if isinstance(num_classes, float) and num_classes.is_integer():
            num_classes = int(num_classes)
        check_num_classes(num_classes)
        vectors = {name: data[name] for name in (*_STORED, "midpoints") if data.get(name) is not None}
        binner = cls(num_classes, **vectors)
        check_sizes(binner)
        return binner

    def save(self, path: StrPath, *, overwrite: bool = False) -> Path:
        """Write JSON atomically and return the resolved path. If `b.json` exists, the file is `b-1.json`, ..."""
        text = json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n"
        path = Path(path).expanduser().resolve()
        if not overwrite:
            return write_new(path, text.encode())
        with atomic_write(path) as file:
            file.write(text.encode())
        return path

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a file written by `save` or by ARIA-NBV. The edges come back bit for bit."""
        try:
            return cls.from_dict(json.loads(Path(path).expanduser().read_bytes()))
        except ValueError as error:
            raise ValueError(f"{path} is not a valid binner JSON file: {error}") from error

    @staticmethod
    def load_fit_data(path: StrPath) -> Tensor:
        """The finite samples in a fit-data file, as a flat float32 tensor."""
        chunks, _ = read_fit_data(Path(path).expanduser().resolve())
        return torch.cat([torch.empty(0, dtype=torch.float32), *chunks])

    @classmethod
    def fit_from_iterable(
        cls,
        iterable: Iterable[Tensor | tuple[Tensor, Any]],
        *,
        num_classes: int = 15,
        target_items: int | None = None,
        max_skips: int = 0,
        fit_data_path: StrPath | None = None,
        resume: bool = False,
        save_every: int = 1,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """Fit exact quantile edges to tensors or `(tensor, metadata)` pairs, dropping non-finite values.

        An item with a finite value is a success; one without is a skip.

        Args:
            iterable: The items. Remove invalid candidates first.
            num_classes: K.
            target_items: Stop at this many successes, without pulling a further item. Running out is an error.
            max_skips: This many skips are an error; 0 is no limit.
            fit_data_path: Where to keep the samples. The file is complete at the end and after any exception.
            resume: Start from the samples in `fit_data_path`. The iterable is not fast-forwarded.
            save_every: Make the samples safe from `kill -9` every so many successes; 0 or less, only at the end.
            on_progress: Called after each item with `(successes, skips, finite values or None, metadata)`.
        """
        check_num_classes(num_classes)
        if target_items is not None and target_items < 1:
            raise ValueError(f"`target_items` must be at least 1, or None for all, got {target_items}.")
        if resume and fit_data_path is None:
            raise ValueError("`resume=True` needs the `fit_data_path` to resume from.")
        if fit_data_path is not None and not resume and Path(fit_data_path).expanduser().exists():
            raise FileExistsError(f"{fit_data_path} exists. Pass resume=True to go on from it, or give another path.")
        items = [iterable] if isinstance(iterable, Tensor | np.ndarray) and iterable.ndim < 2 else iterable
        with FitData(fit_data_path) as data:
            limits = {"max_skips": max_skips, "save_every": save_every}
            collect(items, data, target_items=target_items, on_progress=on_progress, **limits)
        if not any(map(len, data.chunks)):
            raise RuntimeError("There is no finite value to fit the binner on. Check the targets and their mask.")
        edges, *statistics = map(torch.from_numpy, fit_classes(_drain(data.chunks), num_classes))
        return cls(num_classes, edges, None, *statistics)

    def _require_fitted(self) -> None:
        if not self.is_fitted:
            raise RuntimeError("The binner is not fitted. Make one with `fit_from_iterable` or `load`.")


def check_sizes(binner: RriOrdinalBinner) -> None:
    """Refuse a vector of the wrong length, and a negative deviation or count."""
    for name in (*_STORED, "midpoints"):
        if (values := getattr(binner, name)) is None:
            continue
        if len(values) != binner.num_classes - (name == "edges"):
            raise ValueError(
                f"`{name}` has {len(values)} values, but num_classes={binner.num_classes}. "
                "K classes take the K-1 inner edges, and K of each statistic."
            )
        if name in ("bin_stds", "bin_counts") and (values < 0).any():
            raise ValueError(f"`{name}` must not be negative, got {values.tolist()}.")


def _drain(chunks: list[Tensor]) -> np.ndarray:
    """Concatenate, freeing each chunk on the way, so that the samples are never held twice."""
    if len(chunks) == 1:
        return chunks.pop().numpy()
    stop = sum(map(len, chunks))
    samples = np.empty(stop, dtype=np.float32)
    while chunks:
        start = stop - len(chunks[-1])
        samples[start:stop], stop = chunks.pop().numpy(), start
    return samples


def _as_vector(name: str, values: Any) -> Tensor:
    try:
        vector = torch.as_tensor(values, dtype=torch.float32, device="cpu").detach().clone()
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise ValueError(f"`{name}` must be a list of numbers, got {values!r}.") from error
    if vector.ndim != 1 or not vector.isfinite().all():
        raise ValueError(f"`{name}` must be a flat list of finite numbers, got {vector.tolist()}.")
    return vector
