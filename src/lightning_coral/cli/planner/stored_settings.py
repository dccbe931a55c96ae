"""The `data.*` settings that a view scorer's checkpoint carries."""

from typing import Any

from omegaconf import DictConfig, OmegaConf

from lightning_coral.cli.settings import as_literal, changed_keys, experiment_file, leaves, overridden_keys


def adopt_data_settings(config: DictConfig, checkpoint: dict[str, Any]) -> None:
    """Default to the data that the checkpoint was trained with, wherever the user says nothing else."""
    given = overridden_keys() | changed_keys(config, "data")
    if experiment := experiment_file():  # it may also ask for what happens to be the default
        given |= {key for key, _ in leaves(OmegaConf.load(experiment))}
    if "data" in given:  # a config of the user's own
        return
    if given & {"data.meshes", "data.test_meshes"}:
        given |= {"data.meshes", "data.test_meshes"}
    given |= {"data.cache_dir", "data.num_workers"}  # these belong to the machine
    hyperparameters = checkpoint.get("datamodule_hyper_parameters", {})
    stored = {name: value for name, value in hyperparameters.items() if name in config.data}
    for key, value in leaves(stored, "data"):
        if key not in given:
            OmegaConf.update(config, key, as_literal(value))
