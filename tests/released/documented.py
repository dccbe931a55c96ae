"""Copying what a release's user docs show: programs, commands, settings, names and logged names."""

import inspect
import json
import re
from importlib import import_module
from pathlib import Path

from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ROOT = Path(__file__).parents[2]
NOT_FOR_USERS = {"architecture.md", "benchmarks.md"}
PACKAGES = ["lightning_coral", "lightning_coral.geometry", "lightning_coral.nbv", "lightning_coral.cli"]
CONFIGS = ["train experiment=scanning", "train callbacks=[jedi,jedi_monitor]", "eval", "compare"]
HOOK = re.compile(r"on_\w+|setup|(load_)?state_dict")  # Lightning calls these, and users do not
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def write(folder, runs):
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    texts = {page.stem.lower(): page.read_text("utf-8") for page in pages if page.name not in NOT_FOR_USERS}
    folder.mkdir()
    for name, text in texts.items():
        programs = [code for language, code in BLOCK.findall(text) if language == "python"]
        if programs:
            (folder / f"{name}.txt").write_text("# %%\n".join(programs))

    everything = "\n".join(texts.values())
    (folder / "commands.txt").write_text("\n".join(commands(everything)) + "\n")
    (folder / "names.txt").write_text("\n".join(names(everything)) + "\n")
    (folder / "settings.json").write_text(json.dumps(settings(everything), indent=1) + "\n")
    for run in runs:
        (folder / f"logged_by_{run.name}.txt").write_text("\n".join(logged_names(run)) + "\n")


def commands(text):
    """Each of our commands in a code block, on one line."""
    blocks = "".join(code for _, code in BLOCK.findall(text))
    lines = re.sub(r" *\\\n *", " ", blocks)
    return [found.strip() for found in re.findall(r"coral-(?:train|eval|label|compare)[^#\n]*", lines)]


def as_code(text):
    """All that the text shows as code, in blocks or within a line."""
    blocks = [block for _, block in BLOCK.findall(text)]
    return " ".join(blocks + re.findall(r"`([^`]+)`", BLOCK.sub("", text)))


def settings(text):
    """The keys of each config that the docs show as code."""
    words = set(re.findall(r"[\w.]+", as_code(text)))
    return {config: sorted(words & set(config_keys(config))) for config in CONFIGS}


def config_keys(config):
    name, *overrides = config.split()
    with initialize_config_module("lightning_coral.conf", version_base="1.3"):
        return list(_keys(OmegaConf.to_container(compose(name, overrides))))


def names(text):
    """Each exported name and member that the docs show as code, followed by those of its arguments that they show."""
    words = set(re.findall(r"\w+", as_code(text)))
    for dotted_name, value in sorted(exported().items()):
        if words.issuperset(dotted_name.split(".")[-2:]):
            yield " ".join([dotted_name, *(name for name in arguments(value) if name in words and name != "self")])


def exported():
    """Every exported object by its dotted name, and the public members that our classes define."""
    found = {}
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            value = getattr(package, name)
            found[f"{package.__name__}.{name}"] = value
            for base in getattr(value, "__mro__", ()):
                if base.__module__.startswith("lightning_coral"):
                    members = [member for member in vars(base) if member[0] != "_" and not HOOK.fullmatch(member)]
                    found |= {f"{package.__name__}.{name}.{member}": getattr(value, member) for member in members}
    return found


def arguments(value):
    try:
        return list(inspect.signature(value).parameters)
    except (TypeError, ValueError):
        return []


def logged_names(folder):
    tags = EventAccumulator(str(folder)).Reload().Tags()
    return sorted(tags["scalars"] + tags["images"])


def _keys(node, prefix=""):
    for key, value in node.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")
