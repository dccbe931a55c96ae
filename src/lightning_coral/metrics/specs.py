"""What JEDI knows about each metric: its direction and its best and worst values."""

import csv
import math
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from importlib.resources import files
from typing import Any


class MetricError(ValueError):
    """The `ValueError` raised when JEDI cannot score its input, or a spec is invalid.

    Args:
        message: What is wrong. It is kept as the attribute `message`.
        hint: What to do about it. It is kept as the attribute `hint`, and follows the message in `str(error)`.
    """

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(f"{message} {hint}" if hint else message)
        self.message = message
        self.hint = hint


@dataclass(frozen=True)
class MetricSpec:
    """The scale on which JEDI rates one metric, from 0 at `worst` to 1 at `best`.

    Args:
        name: The key under which the metric's values are given.
        direction: `"higher"` if higher values are better, and `"lower"` if lower ones are.
        best: The value at which the desirability reaches 1.
        worst: The value at which the desirability falls to 0.
        theoretical: Whether the bounds follow from the metric's definition rather than from experience. It does not
            affect the score.
        description: A note for readers, which does not affect the score.

    Raises:
        MetricError: If the direction is unknown, or the bounds are equal, not finite or contrary to the direction.

    Example:
        >>> from lightning_coral import compute_jedi
        >>> spec = MetricSpec("mae", "lower", best=0, worst=4)
        >>> compute_jedi({"mae": 1.0}, specs={"mae": spec}).individual
        {'mae': 0.75}
    """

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


# The plain mapping comes first, or LightningCLI would read it as a MetricSpec and demand its name.
Specs = Mapping[str, Mapping[str, Any] | MetricSpec]


def _load_built_in_specs() -> dict[str, MetricSpec]:
    """The bounds that the RPX benchmark fixes for its metrics."""
    rows = csv.DictReader(files(__package__).joinpath("jedi_bounds.csv").read_text("utf-8").splitlines())
    return {
        row["name"]: MetricSpec(
            row["name"], row["direction"], float(row["best"]), float(row["worst"]), row["theoretical"] == "true"
        )
        for row in rows
    }


_REGISTRY = _load_built_in_specs()


def has_spec(name: str) -> bool:
    """Return whether a metric has a spec, either built in or added by `register_spec`.

    Args:
        name: The metric's name, such as `"absrel"`.
    """
    return name in _REGISTRY


def get_spec(name: str) -> MetricSpec:
    """Return the registered spec of a metric. Those of the RPX benchmark's metrics are built in.

    Args:
        name: The metric's name.

    Raises:
        MetricError: If no spec has that name. The message lists similar names.

    Example:
        >>> spec = get_spec("absrel")
        >>> spec.direction, spec.best, spec.worst
        ('lower', 0.0, 0.5)
    """
    return find_spec(name, {})


def register_spec(spec: MetricSpec) -> MetricSpec:
    """Register a spec in this process, so that JEDI can score its metric without `specs=`.

    Args:
        spec: The spec to register under `spec.name`. Registering an equal one again does nothing.

    Returns:
        The spec that was given.

    Raises:
        MetricError: If a different spec already has that name.
    """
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
