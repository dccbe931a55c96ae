"""The tables of the accuracy benchmarks, split and standardised."""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

TABLES = (
    "bike",
    "concrete",
    "diamonds",
    "fireman",
    "housing",
    "insurance",
    "protein",
    "texas",
    "visits",
    "wages",
    "wine",
)
RATINGS = ("fireman", "wine")
GRADES = {
    "cut": ["Fair", "Good", "Very Good", "Premium", "Ideal"],
    "color": list("JIHGFED"),
    "clarity": ["I1", "SI2", "SI1", "VS2", "VS1", "VVS2", "VVS1", "IF"],
}


class Split(NamedTuple):
    features: Tensor
    target: Tensor

    def rows(self, indices: list[int]) -> tuple[Tensor, Tensor]:
        index = torch.tensor(indices)
        return self.features[index], self.target[index]


def fireman(folder: Path) -> dict[str, Split]:
    """The CORN paper's split; the target is a label from 0 to 15."""
    splits = {name: _read(folder / f"fireman_{name}.csv", "response") for name in ("train", "valid", "test")}
    lowest = splits["train"].target.min()
    return standardised({name: Split(features, target - lowest) for name, (features, target) in splits.items()})


def random_splits(folder: Path, table: str, seed: int) -> dict[str, Split]:
    """A random 70/10/20 split of one of `TABLES`."""
    file = "fireman_train" if table == "fireman" else table
    rows = _read(folder / f"{file}.csv", {"diamonds": "price", "fireman": "response"}.get(table, "target"))
    return split_at_random(*rows, seed)


def split_at_random(features: Tensor, target: Tensor, seed: int) -> dict[str, Split]:
    """70% of the rows for training, 10% for validation and 20% for the test."""
    order = torch.randperm(len(target), generator=torch.Generator().manual_seed(seed))
    parts = order.tensor_split([len(order) * 7 // 10, len(order) * 8 // 10])
    names = ("train", "valid", "test")
    return standardised({name: Split(features[rows], target[rows]) for name, rows in zip(names, parts, strict=True)})


@cache
def _read(path: Path, target: str) -> Split:
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    features = [[_number(name, cell) for name, cell in row.items() if name != target] for row in rows]
    return Split(torch.tensor(features), torch.tensor([float(row[target]) for row in rows]))


def _number(column: str, cell: str) -> float:
    return GRADES[column].index(cell) if column in GRADES else float(cell)


def standardised(splits: dict[str, Split]) -> dict[str, Split]:
    std, mean = torch.std_mean(splits["train"].features, dim=0)
    std = torch.where(std > 0, std, 1)
    return {name: Split((features - mean) / std, target) for name, (features, target) in splits.items()}
