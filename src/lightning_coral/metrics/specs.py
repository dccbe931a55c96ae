"""What JEDI knows about each metric: its direction and its best and worst values."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from importlib.resources import files
from typing import Any

_SIDES = {"higher": [1], "lower": [-1], "target": [1, -1]}  # the sign of best - worst, for each worst value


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
        direction: `"higher"` if higher values are better, `"lower"` if lower ones are, and `"target"` if the best value
            lies between two bad ones, as an interval's coverage does.
        best: The value at which the desirability reaches 1.
        worst: The value at which the desirability falls to 0. For `"target"` it is a pair: one below `best`, and one
            above.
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
        >>> spec = MetricSpec("bias", "target", best=0, worst=(-1, 4))
        >>> [compute_jedi({"bias": value}, specs={"bias": spec}).score for value in (-0.5, 0.0, 2.0)]
        [0.5, 1.0, 0.5]
    """

    name: str
    direction: str
    best: float
    worst: float | tuple[float, float]
    theoretical: bool = False
    description: str = ""

    def __post_init__(self) -> None:
        if self.direction not in _SIDES:
            hint = 'Use "higher" or "lower", or "target" for a best value between two bad ones.'
            raise MetricError(f"{self.name!r} has direction {self.direction!r}.", hint=hint)
        if isinstance(self.worst, Sequence):  # a config gives a list
            object.__setattr__(self, "worst", tuple(self.worst))
        spans = [self.best - worst for worst in worst_values(self)]
        signs = [math.copysign(1, span) for span in spans]
        if signs != _SIDES[self.direction] or not all(0 < abs(span) < math.inf for span in spans):
            order = "between the two values of" if self.direction == "target" else f"{self.direction} than"
            raise MetricError(
                f"{self.name!r} has direction {self.direction!r}, but best={self.best} and worst={self.worst}.",
                hint=f"Give finite bounds, with `best` {order} `worst`.",
            )


def worst_values(spec: MetricSpec) -> tuple[float, ...]:
    """The one or two values at which the desirability is 0."""
    return spec.worst if isinstance(spec.worst, tuple) else (spec.worst,)


# The plain mapping comes first, or LightningCLI would read it as a MetricSpec and demand its name.
Specs = Mapping[str, Mapping[str, Any] | MetricSpec | None]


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

# These stay outside the registry, so that a program may register its own scale under such a common name.
_OWN_SPECS = {
    name: MetricSpec(name, "higher", best=1.0, worst=0.0, theoretical=True)
    for name in ("accuracy", "kappa", "rri", "skill", "spearman", "top3_hit")
} | {"coverage_80": MetricSpec("coverage_80", "target", best=0.8, worst=(0.0, 1.0), theoretical=True)}


def bare_name(logged_name: str) -> str:
    """A logged name without its stage, loss and loader: "kappa" for "val/age/kappa/dataloader_idx_0"."""
    without_loader = re.sub(r"/dataloader_idx_\d+$", "", logged_name)
    return re.sub(r"^(train|val|test)/(.*/)?", "", without_loader)


def _known_spec(name: str) -> MetricSpec | None:
    if name in _REGISTRY:
        return _REGISTRY[name]
    if own := _OWN_SPECS.get(bare_name(str(name))):
        return replace(own, name=name)
    return None


def has_spec(name: str) -> bool:
    """Return whether a metric has a spec, either built in or added by `register_spec`.

    Args:
        name: The metric's name, such as `"absrel"`.
    """
    return _known_spec(name) is not None


def get_spec(name: str) -> MetricSpec:
    """Return the registered spec of a metric.

    Those of the RPX benchmark's metrics are built in. So are those of this package's values that have natural bounds,
    under bare names such as `"spearman"` and logged ones such as `"val/spearman"`.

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
        spec: The spec to register under `spec.name`. Registering an equal one again does nothing. It may replace
            the built-in spec of one of this package's values, but not one of RPX's.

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
    if spec := overrides.get(name) or _known_spec(name):
        return spec
    similar = get_close_matches(str(name), _REGISTRY | _OWN_SPECS)
    message = f"No spec for the metric {name!r}"
    if known := list(dict.fromkeys([*overrides, *similar])):
        message += f"; there are specs for {known}"
    raise MetricError(f"{message}.", hint="Give its direction, best and worst in `specs=`, or call `register_spec`.")


def parse_specs(specs: Specs | None) -> dict[str, MetricSpec]:
    """Turn plain mappings, as Hydra gives them, into specs. None stands for the name's registered spec."""
    if not isinstance(specs, Mapping | None):
        raise MetricError(f"`specs` is a {type(specs).__name__}.", hint="Give a mapping of metric name to spec.")
    parsed = {}
    for name, spec in (specs or {}).items():
        if spec is None:
            spec = get_spec(name)
        try:
            parsed[name] = spec if isinstance(spec, MetricSpec) else MetricSpec(**{"name": name, **spec})
        except TypeError as error:
            raise MetricError(
                f"Cannot read the spec of {name!r}: {spec!r}.",
                hint="Write it like {direction: lower, best: 0, worst: 3}.",
            ) from error
    return parsed
