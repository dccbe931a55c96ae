"""How a layer's rows pair with the entries of the target. Shapes alone decide it, and nothing is reshaped to fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from lightning_coral.arrays import to_tensor
from lightning_coral.ordinal.rows import Rows, broadcast_rows, widen

Shape = Sequence[int]


class Sample(NamedTuple):
    """Rows `[...]` with their features `[..., D]`, the model's outputs `[..., O]`, and targets `[..., T]`."""

    features: Tensor
    outputs: Tensor
    target: Tensor
    rows: Rows

    def map(self, function: Any) -> "Sample":
        """Apply `function` to each tensor."""
        return Sample(function(self.features), function(self.outputs), function(self.target), self.rows.map(function))

    def select(self, index: Any) -> "Sample":
        """Some of the rows."""
        return self.map(lambda tensor: tensor[index])

    def valid(self) -> Tensor:
        """Where a target can be learned from, `[..., T]`."""
        return self.rows.valid(self.rows.standardise(self.target))


class Layout(NamedTuple):
    """Where a row's features, outputs and targets lie in their tensors.

    Args:
        axis: The axis that runs through one row: the last, or 1 after a convolution.
        n_features: The number of features D of a row.
        n_outputs: The number of the model's own outputs O for a row.
        n_columns: The number of targets T of a row.
    """

    axis: int
    n_features: int
    n_outputs: int
    n_columns: int

    def inputs(self, features: Tensor, outputs: Tensor | None) -> tuple[Tensor, Tensor]:
        """The features as `[..., D]` and the outputs as `[..., O]`."""
        moved = features.movedim(self.axis, -1)
        n_outputs = 0 if outputs is None else _width(outputs.shape, moved.shape[:-1], self.axis)
        if (moved.shape[-1], n_outputs) != (self.n_features, self.n_outputs):
            raise ValueError(
                f"The probe was fitted on {self.n_features} features and {self.n_outputs} point predictions a row, but "
                f"gets features {list(features.shape)} and {_describe(outputs)}. Give it what it was fitted on."
            )
        return moved, moved[..., :0] if outputs is None else self._row_last(outputs, moved.ndim)

    def sample(self, features: Tensor, outputs: Tensor | None, target: Tensor, row: dict[str, Any]) -> Sample:
        """Everything with the rows' axes first."""
        features, outputs = self.inputs(features, outputs)
        target = self._row_last(widen(target), features.ndim)
        return Sample(features, outputs, target, self.rows(features, row))

    def rows(self, features: Tensor, row: dict[str, Any]) -> Rows:
        """Keywords that broadcast against the target, as `[..., T]` beside features `[..., D]`."""
        shape = list(features.shape[:-1])
        if self.n_columns > 1:
            shape.insert(self.axis % features.ndim, self.n_columns)
        else:
            row = {name: self._without_column(value, features.ndim) for name, value in row.items()}
        rows = broadcast_rows(shape, features.device, **row)
        return rows.map(lambda column: self._row_last(column, features.ndim))

    def restore(self, values: Tensor, n_axes: int) -> Tensor:
        """Put the columns, which follow `n_axes` axes of rows, where the target has them. A single one is dropped."""
        if self.n_columns == 1:
            return values.squeeze(n_axes)
        return values.movedim(n_axes, self.axis % (n_axes + 1))

    def _row_last(self, values: Tensor, ndim: int) -> Tensor:
        return values.movedim(self.axis, -1) if values.ndim == ndim else values.unsqueeze(-1)

    def _without_column(self, value: Any, ndim: int) -> Any:
        return to_tensor(value).squeeze(self.axis) if getattr(value, "ndim", 0) == ndim else value


def find_layout(features: Shape, outputs: Shape | None, target: Shape, axes: Sequence[int] = (-1,)) -> Layout | None:
    """The layout of tensors with these shapes, with the first of `axes` that suits them, or None if none does.

    A row may have several outputs for each target, such as quantiles, but not fewer.
    """
    for axis in axes if len(features) > 1 else ():
        rows = _without(features, axis)
        n_columns = _width(target, rows, axis)
        n_outputs = 0 if outputs is None else _width(outputs, rows, axis)
        if n_columns and n_outputs is not None and n_outputs % n_columns == 0:
            return Layout(axis, features[axis], n_outputs, n_columns)
    return None


def _width(shape: Shape, rows: Shape, axis: int) -> int | None:
    """How many entries a tensor of this shape has for each row, or None if it has other rows."""
    if list(shape) == list(rows):
        return 1
    if len(shape) == len(rows) + 1 and _without(shape, axis) == list(rows):
        return shape[axis]
    return None


def _without(shape: Shape, axis: int) -> list[int]:
    return [length for index, length in enumerate(shape) if index != axis % len(shape)]


def _describe(outputs: Tensor | None) -> str:
    return "no `point`" if outputs is None else f"predictions of shape {list(outputs.shape)}"
