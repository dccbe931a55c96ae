"""The commands, settings and logged names that a392d76's docs show still work, after CHANGELOG.md's upgrade steps."""

import json
import shlex
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from hydra.core.override_parser.overrides_parser import OverridesParser
from processes import QUIET, metrics, run
from released.documented import config_keys, logged_names

DOCUMENTED = Path(__file__).parent / "a392d76/documented"
COMMANDS = (DOCUMENTED / "commands.txt").read_text().splitlines()

# Each upgrade step is what a command had, and what to write instead.
UPGRADES: dict[str, str] = {}


def upgraded(command):
    for old, new in UPGRADES.items():
        command = command.replace(old, new)
    return shlex.split(command)


def first_job(override):
    """The override as one job of a sweep gets it."""
    parsed = OverridesParser.create().parse_override(override)
    if not parsed.is_sweep_override():
        return override
    value = parsed.value().start if parsed.is_interval_sweep() else next(parsed.sweep_string_iterator())
    return f"{parsed.get_key_element()}={value}"


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_finds_its_options_and_keys(command):
    name, *arguments = upgraded(command)
    overrides = [first_job(argument) for argument in arguments if "=" in argument and not argument.startswith("hydra")]
    if "--config-dir" in arguments:  # the experiment is the user's own
        overrides = ["experiment=custom", *overrides[1:]]
    with initialize_config_module("lightning_coral.conf", version_base="1.3"):
        assert compose(name.removeprefix("coral-"), overrides)


def test_the_recommended_command_trains_a_users_module(tmp_path):
    (command,) = [command for command in COMMANDS if "my.Model" in command]
    run(*upgraded(command.replace("=my.", "=released.my.")), QUIET, "hydra.run.dir=run", cwd=tmp_path)
    found = metrics(tmp_path / "run")
    assert found["test/spearman"] > 0.8
    assert found["test/calibrated_coverage_80"] == pytest.approx(0.8, abs=0.04)


def test_the_settings():
    for config, keys in json.loads((DOCUMENTED / "settings.json").read_text()).items():
        assert set(keys) <= set(config_keys(config))


def test_the_logged_names(main_job):
    """The counts of the classes have become one histogram."""
    names = (DOCUMENTED / "logged_by_run.txt").read_text().split()
    assert {name for name in names if not name.startswith("warmup/class_count_")} <= set(logged_names(main_job.folder))
