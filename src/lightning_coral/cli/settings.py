"""What the user set, on the command line or in an experiment file."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

# Where and how a run reports or stores its results, and the two settings that are shorthand for some of `callbacks`.
_WITHOUT_EFFECT = """
    target keep_best objective callbacks.*.dirpath callbacks.*.enable_version_counter
    data.cache_dir data.memory_gb data.num_workers data.persistent_workers data.pin_memory data.prefetch_factor
    trainer.default_root_dir trainer.enable_model_summary trainer.enable_progress_bar trainer.log_every_n_steps
    trainer.logger trainer.logger.*
""".split()  # noqa: SIM905
_ORDINAL_REFERENCE = re.compile(r"\bordinal(?:\.\w+)*(?=[,}])")  # as in ${ordinal.loss} or ${oc.select:ordinal.x,1}


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted keys and the values in nested mappings. Interpolations stay as they are written."""
    if isinstance(value, DictConfig):
        value = OmegaConf.to_container(value)
    if isinstance(value, dict):
        for name, part in value.items():
            yield from leaves(part, f"{key}.{name}" if key else str(name))
    else:
        yield key, value


def task_overrides() -> list[str]:
    """This job's overrides as they were typed, without those of `hydra.*`."""
    return cast(list[str], OmegaConf.to_container(HydraConfig.get().overrides.task))


def overridden_keys(overrides: list[str] | None = None) -> set[str]:
    """The keys and groups that overrides set, by default those of this job."""
    if overrides is None:
        overrides = task_overrides()
    parsed = OverridesParser.create().parse_overrides(overrides)
    return {key for override in parsed for key, _ in leaves(override.value(), override.key_or_group)}


def changed_keys(config: DictConfig, group: str) -> set[str]:
    """The keys under `group` that differ from the packaged option that was chosen, whichever file changed them."""
    choice = HydraConfig.get().runtime.choices.get(group)
    option = files("lightning_coral.conf") / group / f"{choice}.yaml"
    if not option.is_file():
        return set()
    packaged = dict(leaves(OmegaConf.create(option.read_text("utf-8")), group))
    return {key for key, value in leaves(config[group], group) if key not in packaged or packaged[key] != value}


def experiment_file() -> Path | None:
    """The file of the chosen experiment, if it lies in a config folder of the user's."""
    runtime = HydraConfig.get().runtime
    name = str(runtime.choices.get("experiment")).removesuffix(".yaml")
    for source in runtime.config_sources:
        path = Path(runtime.cwd, source.path, f"experiment/{name}.yaml")
        if source.schema == "file" and path.is_file():
            return path
    return None


def run_settings(config: DictConfig, choices: Any) -> dict[str, Any]:
    """What tells a run from others: the chosen options of the config groups, and the config by dotted keys.

    A value that follows from another, or from the run's folder, stays an interpolation, and so is equal in all runs.
    """
    settings = dict(choices)
    for key, value in leaves(config):
        settings[key] = value
        if "${oc.env:" in str(value):
            settings[key] = OmegaConf.select(config, key)
    return {key: value for key, value in settings.items() if not key.startswith(("hydra/", "extensions."))}


def uses_ordinal(settings: dict[str, Any]) -> bool:
    """Whether any other setting refers to the group `ordinal`."""
    return bool(ordinal_references(settings))


def ordinal_references(settings: dict[str, Any]) -> set[str]:
    """The keys in the group `ordinal` to which other settings refer."""
    others = [value for key, value in settings.items() if not key.startswith("ordinal.")]
    return set(_ORDINAL_REFERENCE.findall(str(others)))


def without_unused_ordinal(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings, less the group `ordinal` if the module builds its own head and loss."""
    if "ordinal.name" not in settings or uses_ordinal(settings):
        return settings
    return {key: value for key, value in settings.items() if key.partition(".")[0] != "ordinal"}


def has_effect(key: str) -> bool:
    """Whether a setting can change a run's scores."""
    return not any(fnmatchcase(key, pattern) for pattern in _WITHOUT_EFFECT)


def is_scale(key: str) -> bool:
    """Whether a setting looks like one of JEDI's."""
    return bool({"specs", "epsilon", "weights"} & set(key.split(".")))


def as_literal(value: Any) -> Any:
    """A value that a config takes as it is, even if it is a text that looks like an interpolation."""
    return value.replace("${", r"\${") if isinstance(value, str) else value
