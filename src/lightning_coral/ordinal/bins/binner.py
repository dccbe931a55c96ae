"""The bins that turn a continuous target into ordered classes."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_coral.arrays import to_tensor
from lightning_coral.files import RemotePath, StrPath, atomic_write, parse_path, write_new
from lightning_coral.ordinal.bins.collect import OnProgress, collect, sorted_samples
from lightning_coral.ordinal.bins.fit_data import FitData, read_fit_data
from lightning_coral.ordinal.bins.schemes import Bins, check_bins, check_num_classes, describe_classes

VECTORS = ("edges", "bin_means", "bin_stds", "bin_counts", "midpoints", "classes")
_FACTS = ("span", "whole", "relative_to")


def ordinal_labels_to_levels(labels: Tensor, *, num_classes: int) -> Tensor:
    """Turn class labels into the K-1 binary targets of ordinal regression.

    Args:
        labels: The classes, from 0 to K-1, of shape `[...]`.
        num_classes: The number of classes K, at least 2.

    Returns:
        A float32 tensor of shape `[..., K-1]`, whose entry k is 1 where label > k and 0 elsewhere.

    Example:
        >>> ordinal_labels_to_levels(torch.tensor(2), num_classes=4)
        tensor([1., 1., 0.])
    """
    check_num_classes(num_classes)
    return (labels.unsqueeze(-1) > torch.arange(num_classes - 1, device=labels.device)).float()


@dataclass(eq=False)
class RriOrdinalBinner:
    """Cuts a continuous target, RRI or any other, into K ordered classes.

    Class k holds the values with `edges[k-1] < value <= edges[k]`; the first and the last class are open-ended. Make a
    binner with `fit_from_iterable` or `load`, or give the edges yourself. It keeps CPU float32 copies of all vectors.
    Using an unfitted binner raises `RuntimeError`.

    The interface and the files are those of ARIA-NBV's binner.

    Args:
        num_classes: The number of classes K. The default of 0 makes an unfitted binner.
        edges: The K-1 boundaries between the classes, which must not descend.
        midpoints: K class centres, to use instead of those that `class_midpoints` derives from the edges.
        bin_means: The mean of the samples in each of the K classes, from which expected values are computed.
        bin_stds: The population standard deviation in each of the K classes, which shapes predicted quantiles.
        bin_counts: The number of samples in each of the K classes, from which the priors are computed.
        classes: For a rating, the one value that each of the K classes stands for. A loss's `classes=` sets it.
        span: The least and the largest sample, beyond which a target counts as out of range.
        whole: Whether all targets were whole numbers. Predicted quantiles are then whole numbers too.
        relative_to: Which of "offset" and "scale" the targets were standardised with. A loss refuses others.

    Example:
        >>> binner = RriOrdinalBinner.fit_from_iterable([torch.arange(9.0)], num_classes=4)
        >>> binner.edges, binner.transform(torch.tensor([2.0, 2.5, 99.0]))
        (tensor([2., 4., 6.]), tensor([0, 1, 3]))
    """

    num_classes: int = 0
    edges: Tensor = field(default_factory=lambda: torch.empty(0, device="cpu"))
    midpoints: Tensor | None = None
    bin_means: Tensor | None = None
    bin_stds: Tensor | None = None
    bin_counts: Tensor | None = None
    classes: Tensor | None = None
    span: tuple[float, float] | None = None
    whole: bool = False
    relative_to: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._check_facts()
        for name in VECTORS:
            if (values := getattr(self, name)) is not None:
                setattr(self, name, _as_vector(name, values))
        if (self.edges.diff() < 0).any():
            raise ValueError(f"`edges` must not descend, got {self.edges.tolist()}.")
        if self.is_fitted:
            check_sizes(self)

    @property
    def is_fitted(self) -> bool:
        """Whether the binner can be used: it has K >= 2 classes and K-1 edges."""
        return self.num_classes >= 2 and len(self.edges) == self.num_classes - 1

    def transform(self, rri: Tensor) -> Tensor:
        """Assign each value to its class. A value on an edge takes the lower class.

        Args:
            rri: N target values, in any shape. They are rounded to float32 first.

        Returns:
            Flat int64 labels from 0 to K-1, of shape `[N]`, on the device of the values.

        Raises:
            ValueError: If a value is NaN, infinite, or masked in a NumPy masked array.
        """
        self._require_fitted()
        if np.ma.is_masked(rri):
            raise ValueError("A masked value has no class. Give the array's valid values alone, with `.compressed()`.")
        values = to_tensor(rri).detach().reshape(-1)
        if not values.isfinite().all():
            raise ValueError("Cannot bin NaN or inf. Remove or mask the invalid values first.")
        return torch.bucketize(values.float().contiguous(), self.edges.to(values.device))

    def labels_to_levels(self, labels: Tensor) -> Tensor:
        """Turn class labels into the K-1 binary targets of ordinal regression.

        Args:
            labels: The classes, from 0 to K-1, of shape `[...]`.

        Returns:
            A float32 tensor of shape `[..., K-1]`, whose entry k is 1 where label > k and 0 elsewhere.
        """
        self._require_fitted()
        return ordinal_labels_to_levels(labels, num_classes=self.num_classes)

    def rri_to_levels(self, rri: Tensor) -> Tensor:
        """Turn target values into binary targets, by `transform` and then `labels_to_levels`.

        Args:
            rri: N finite target values, in any shape.

        Returns:
            A float32 tensor of shape `[N, K-1]`, whose entry k is 1 where the value lies above edge k.
        """
        return self.labels_to_levels(self.transform(rri))

    def class_midpoints(self) -> Tensor:
        """Return the centre of each class, of shape `[K]`.

        These are the stored `midpoints`, if there are any. Otherwise an inner class is centred between its edges, and
        an end class lies beyond its edge by half the width of its neighbour.

        Raises:
            ValueError: If there are only two classes and no stored midpoints.
        """
        self._require_fitted()
        if self.midpoints is not None:
            return self.midpoints.clone()
        if self.num_classes < 3:
            raise ValueError("Extrapolating midpoints needs at least 3 classes. Give `midpoints`, or use `bin_means`.")
        half_gaps = self.edges.diff() / 2
        return torch.cat([self.edges[:1] - half_gaps[0], self.edges[:-1] + half_gaps, self.edges[-1:] + half_gaps[-1]])

    def class_priors(self) -> Tensor:
        """Return each class's share of the samples, of shape `[K]`. Without counts, the shares are equal."""
        self._require_fitted()
        counts = self.bin_counts
        if counts is None or not counts.any():
            counts = torch.ones_like(self.edges[0]).expand(self.num_classes)
        return counts / counts.sum()

    def threshold_priors(self) -> Tensor:
        """Return the prior probability of label > k for each threshold k, of shape `[K-1]`."""
        return self.class_priors().flip(0).cumsum(0).flip(0)[1:].clamp(max=1)

    def expected_from_probs(self, probs: Tensor) -> Tensor:
        """Compute the expected target under a distribution over the classes.

        Each class stands for its entry in `bin_means` or, without those, for its midpoint.

        Args:
            probs: The class probabilities, of shape `[..., K]`.

        Returns:
            The expected values in the target's units, of shape `[...]`.
        """
        self._require_fitted()
        if probs.shape[-1:] != (self.num_classes,):
            raise ValueError(f"`probs` must have shape [..., {self.num_classes}], got {list(probs.shape)}.")
        return (probs * class_centres(self).to(probs.device)).sum(-1)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set as plain numbers and lists, which `from_dict` reads back."""
        self._require_fitted()
        vectors = {name: values.tolist() for name in VECTORS if (values := getattr(self, name)) is not None}
        facts = {"span": list(self.span or ()), "whole": self.whole, "relative_to": list(self.relative_to)}
        return {"num_classes": int(self.num_classes)} | vectors | {name: fact for name, fact in facts.items() if fact}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Rebuild a binner from the dict that `to_dict` returned.

        Args:
            data: A mapping with `num_classes` and `edges`, and optionally the constructor's other arguments.
                Other keys are ignored.

        Returns:
            A fitted binner.

        Raises:
            ValueError: If a field is missing or invalid. The message names it.
        """
        if not isinstance(data, Mapping):
            raise ValueError(f"A binner is a mapping with `num_classes` and `edges`, got a {type(data).__name__}.")
        for name in ("num_classes", "edges"):
            if data.get(name) is None:
                raise ValueError(f"`{name}` is missing; found {list(data)}.")
        num_classes = data["num_classes"]
        if isinstance(num_classes, float) and num_classes.is_integer():
            num_classes = int(num_classes)
        check_num_classes(num_classes)
        binner = cls(num_classes, **{name: data[name] for name in VECTORS + _FACTS if data.get(name) is not None})
        check_sizes(binner)
        return binner

    def save(self, path: StrPath, *, overwrite: bool = False) -> Path | str:
        """Write the binner to a JSON file, atomically.

        Args:
            path: The file to write, as a local path or an fsspec URL.
            overwrite: Whether to replace an existing file. If false, an existing `b.json` stays, and the new file is
                named `b-1.json`, `b-2.json` and so on.

        Returns:
            The resolved `Path` of the file that was written or, if that is remote, its URL as a string.
        """
        text = json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n"
        target = parse_path(path).resolve()
        if overwrite:
            with atomic_write(target) as file:
                file.write(text.encode())
        else:
            target = write_new(target, text.encode())
        return target.url if isinstance(target, RemotePath) else target

    @classmethod
    def load(cls, path: StrPath) -> "RriOrdinalBinner":  # with `Self`, LightningCLI would not accept this method
        """Read a binner from a JSON file.

        Args:
            path: The local path or fsspec URL of a file written by `save` or by ARIA-NBV.

        Returns:
            A fitted binner, whose edges are bit for bit those that were saved.

        Raises:
            ValueError: If the file does not hold a valid binner.
        """
        content = parse_path(path).read_bytes()
        try:
            return cls.from_dict(json.loads(content))
        except ValueError as error:
            raise ValueError(f"{path} is not a valid binner JSON file: {error}") from error

    @staticmethod
    def load_fit_data(path: StrPath) -> Tensor:
        """Read the samples that a fit has stored, including those in the journal of one that was killed.

        Args:
            path: The file that was given as `fit_data_path` to `fit_from_iterable` or `BinnerWarmup`.

        Returns:
            The finite samples, as a flat float32 tensor.
        """
        chunks, _ = read_fit_data(parse_path(path).resolve())
        return torch.cat([torch.empty(0, dtype=torch.float32), *chunks])

    @classmethod
    def fit_from_iterable(
        cls,
        iterable: Iterable[Tensor | tuple[Tensor, Any]],
        *,
        num_classes: int = 15,
        bins: Bins = "quantile",
        target_items: int | None = None,
        max_skips: int = 0,
        fit_data_path: StrPath | None = None,
        resume: bool = False,
        save_every: int = 1,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """Fit a binner whose edges are the exact k/K quantiles of the given values.

        Values are rounded to float32, and non-finite ones are dropped. An item with a value left is a *success*, and
        one without is a *skip*. Where ties would leave a class empty, a frequent value gets a class to itself and the
        rest is split evenly, so the edges always increase strictly.

        Args:
            iterable: The items, each a tensor or array of any shape, or a `(tensor, metadata)` pair. Remove the values
                of invalid candidates first, or hide them in a NumPy masked array.
            num_classes: The number of classes K, at least 2.
            bins: How the edges are chosen: "quantile", "tails", "uniform", "log", or a list of K-1 edges. See
                `OrdinalLoss`.
            target_items: The number of successes at which to stop, without pulling a further item. With None, the whole
                iterable is read.
            max_skips: The number of skips at which to give up with an error. With 0 there is no limit.
            fit_data_path: A local file or an fsspec URL in which to keep the samples. It is complete at the end and
                after any exception.
            resume: Whether to start from the samples in `fit_data_path`, whose items count as successes. The iterable
                is not fast-forwarded; an empty one refits the stored samples.
            save_every: The number of successes after which new samples are written, and so survive `kill -9`. With 0 or
                less they are written only at the end. A remote file also waits until the successes have doubled.
            on_progress: A function that is called after each item with the number of successes, the number of skips,
                the item's finite values (None for a skip) and its metadata.

        Returns:
            A fitted binner, with each class's mean, standard deviation and count.

        Raises:
            RuntimeError: If no value is finite, `max_skips` is reached, or the items run out before `target_items`.
            FileExistsError: If `fit_data_path` exists and `resume` is false.
        """
        check_num_classes(num_classes)
        bins = check_bins(bins, num_classes)
        if target_items is not None and target_items < 1:
            raise ValueError(f"`target_items` must be at least 1, or None for all, got {target_items}.")
        if resume and fit_data_path is None:
            raise ValueError("`resume=True` needs the `fit_data_path` to resume from.")
        if fit_data_path is not None and not resume and parse_path(fit_data_path).exists():
            raise FileExistsError(f"{fit_data_path} exists. Pass resume=True to go on from it, or give another path.")
        items = [iterable] if isinstance(iterable, Tensor | np.ndarray) and iterable.ndim < 2 else iterable
        with FitData(fit_data_path) as data:
            limits = {"max_skips": max_skips, "save_every": save_every}
            collect(items, data, target_items=target_items, on_progress=on_progress, **limits)
        return cls(num_classes, **describe_classes(sorted_samples(data.chunks), num_classes, bins))

    def _check_facts(self) -> None:
        if self.span is not None:
            ends = _as_vector("span", self.span).tolist()
            if len(ends) != 2 or ends[0] > ends[1]:
                raise ValueError(f"`span` must be the least and the largest sample, got {self.span!r}.")
            self.span = ends[0], ends[1]
        if not isinstance(self.whole, bool):
            raise ValueError(f"`whole` must be true or false, got {self.whole!r}.")
        given = self.relative_to if isinstance(self.relative_to, list | tuple) else [self.relative_to]
        if any(name not in ("offset", "scale") for name in given):
            raise ValueError(f'`relative_to` may list "offset" and "scale", got {self.relative_to!r}.')
        self.relative_to = tuple(sorted(set(given)))

    def _require_fitted(self) -> None:
        if not self.is_fitted:
            raise RuntimeError("The binner is not fitted. Make one with `fit_from_iterable` or `load`.")


def check_sizes(binner: RriOrdinalBinner) -> None:
    """Refuse a vector of the wrong length, and a negative deviation or count."""
    for name in VECTORS:
        if (values := getattr(binner, name)) is None:
            continue
        if len(values) != binner.num_classes - (name == "edges"):
            raise ValueError(
                f"`{name}` has {len(values)} values, but num_classes={binner.num_classes}. "
                "K classes take the K-1 inner edges, and K of each statistic."
            )
        if name in ("bin_stds", "bin_counts") and (values < 0).any():
            raise ValueError(f"`{name}` must not be negative, got {values.tolist()}.")


def class_centres(binner: RriOrdinalBinner) -> Tensor:
    """The value that stands for each class: its mean or, without means, its midpoint."""
    return binner.class_midpoints() if binner.bin_means is None else binner.bin_means


def _as_vector(name: str, values: Any) -> Tensor:
    try:
        vector = to_tensor(values).detach().cpu().float().clone()
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise ValueError(f"`{name}` must be a list of numbers, got {values!r}.") from error
    if vector.ndim != 1 or not vector.isfinite().all():
        raise ValueError(f"`{name}` must be a flat list of finite numbers, got {vector.tolist()}.")
    return vector
