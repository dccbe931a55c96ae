"""What JEDI knows about each metric: its direction and its best and worst values."""

import csv
import math
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from importlib.resources import files
from typing import Any


class MetricError(ValueError):
    """A metric cannot be scored. `hint` says what to do about it."""

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(f"{message} {hint}" if hint else message)
        self.message = message
        self.hint = hint


@dataclass(frozen=True)
class MetricSpec:
    """The scale of one metric. `direction` is "higher" or "lower" (is better), and must agree with the bounds."""

    name: str
    direction: str
    best: float
    worst: float
    theoretical: bool = False
    description: str = ""

    def __post_init__(self) -> None:
        if self.direction not in ("higher", "lower"):
            raise MetricError(f"{self.name!r} has direction {self.direction!r}.", hint='Use "higher" or "lower".')
        span = self.best - self.worst if self.direction == "higher" else self.worst - self.best
        if not 0 < span < math.inf:
            raise MetricError(
                f"{self.name!r} has direction {self.direction!r}, but best={self.best} and worst={self.worst}.",
                hint=f"Give finite bounds, with `best` {self.direction} than `worst`.",
            )


Specs = Mapping[str, MetricSpec | Mapping[str, Any]]


def _built_in() -> dict[str, MetricSpec]:
    """The bounds that the RPX benchmark fixes for its metrics."""
    rows = csv.DictReader(files(__package__).joinpath("jedi_bounds.csv").read_text("utf-8").splitlines())
    return {
        row["name"]: MetricSpec(
            row["name"], row["direction"], float(row["best"]), float(row["worst"]), row["theoretical"] == "true"
        )
        for row in rows
    }


_REGISTRY = _built_in()


def has_spec(name: str) -> bool:
    """Whether a spec is registered under `name`."""
    return name in _REGISTRY


def get_spec(name: str) -> MetricSpec:
    """The spec registered under `name`."""
    return find_spec(name, {})


def register_spec(spec: MetricSpec) -> MetricSpec:
    """Make `spec` known by its name. The same spec again is fine; a different one under that name is an error."""
    if _REGISTRY.setdefault(spec.name, spec) != spec:
        raise MetricError(
            f"{spec.name!r} is already registered as {_REGISTRY[spec.name]}.",
            hint="Choose another name, or override it for one use with `specs=`.",
        )
    return spec


def find_spec(name: str, overrides: Mapping[str, MetricSpec]) -> MetricSpec:
    """The spec for `name`, from `overrides` or else from the registry."""
    if spec := overrides.get(name) or _REGISTRY.get(name):
        return spec
    known = dict.fromkeys([*overrides, *get_close_matches(str(name), _REGISTRY)])
    raise MetricError(
        f"No spec for the metric {name!r}" + (f"; there are specs for {list(known)}." if known else "."),
        hint="Give its direction, best and worst in `specs=`, or call `register_spec`.",
    )


def parse_specs(specs: Specs | None) -> dict[str, MetricSpec]:
    """Turn plain mappings, as Hydra gives them, into specs."""
    if not isinstance(specs, Mapping | None):
        raise MetricError(f"`specs` is a {type(specs).__name__}.", hint="Give a mapping of metric name to spec.")
    parsed = {}
    for name, spec in (specs or {}).items():
        try:
            parsed[name] = spec if isinstance(spec, MetricSpec) else MetricSpec(**{"name": name, **spec})
        except TypeError as error:
            raise MetricError(
                f"Cannot read the spec of {name!r}: {spec!r}.",
                hint="Write it like {direction: lower, best: 0, worst: 3}.",
            ) from error
    return parsed
