"""Reading the public interface off the installed package: signatures, config keys and logged names."""

import inspect
from functools import cached_property
from importlib import import_module
from importlib.resources import files

from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

PACKAGES = [f"lightning_coral{part}" for part in ("", ".callbacks", ".geometry", ".metrics", ".nbv", ".ordinal")]


def exported():
    """Every exported object by its dotted name, and the public methods and properties that our classes define."""
    found = {}
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            found[f"{package.__name__}.{name}"] = value = getattr(package, name)
            ours = [base for base in getattr(value, "__mro__", ()) if base.__module__.startswith("lightning_coral")]
            for member in {member for base in ours for member in vars(base) if not member.startswith("_")}:
                if callable(part := getattr(value, member)) or isinstance(part, property | cached_property):
                    found[f"{package.__name__}.{name}.{member}"] = part
    return dict(sorted(found.items()))


def parameters(value):
    """Each parameter as "KIND name" or "KIND name=default", or None for what is not called."""
    if not callable(value):
        return None
    return [
        f"{p.kind.name} {p.name}" + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(value).parameters.values()
    ]


def config_choices():
    """A command's config and its overrides, for each command and for each option of each group."""
    groups = [group for group in files("lightning_coral.conf").iterdir() if group.is_dir()]
    options = [f"train {group.name}={path.stem}" for group in groups for path in group.glob("*.yaml")]
    return ["train", "label", "eval", "compare", *sorted(options)]


def config_keys(choice):
    name, *overrides = choice.split()
    with initialize_config_module("lightning_coral.conf", version_base="1.3"):
        return sorted(_keys(OmegaConf.to_container(compose(name, overrides))))


def logged_names(folder):
    tags = EventAccumulator(str(folder)).Reload().Tags()
    return sorted(tags["scalars"] + tags["images"])


def _keys(node, prefix=""):
    for key, value in node.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")
