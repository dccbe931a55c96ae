"""The `data.*` settings that a view scorer's checkpoint carries."""

from collections.abc import Iterator
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf


def adopt_data_settings(config: DictConfig, checkpoint: dict[str, Any]) -> None:
    """Default to the data that the checkpoint was trained with, wherever the command line says nothing else."""
    overrides = OverridesParser.create().parse_overrides(list(HydraConfig.get().overrides.task))
    given = {key for override in overrides for key, _ in _leaves(override.key_or_group, override.value())}
    if "data" in given:  # a config of the user's own
        return
    if given & {"data.meshes", "data.test_meshes"}:
        given |= {"data.meshes", "data.test_meshes"}
    given |= {"data.cache_dir", "data.num_workers"}  # these belong to the machine
    stored = {
        name: value for name, value in checkpoint.get("datamodule_hyper_parameters", {}).items() if name in config.data
    }
    for key, value in _leaves("data", stored):
        if key not in given:
            OmegaConf.update(config, key, value.replace("${", r"\${") if isinstance(value, str) else value)


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _leaves(f"{key}.{name}", part)
    else:
        yield key, value
