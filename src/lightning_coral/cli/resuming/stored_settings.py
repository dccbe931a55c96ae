"""The settings in which a resumed run must follow its checkpoint."""

from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from lightning_coral.cli.resuming.origin import OPTIMIZER_KEY, stored_origin
from lightning_coral.cli.settings import experiment_file, leaves, overridden_keys, uses_ordinal


def adopt_stored_settings(config: DictConfig) -> None:
    """Go on with the checkpoint's kind of head and loss, and refuse settings that its optimizer would replace."""
    checkpoint = torch.load(config.ckpt_path, map_location="meta", weights_only=True)
    settings = dict(leaves(dict(checkpoint.get("hyper_parameters", {})), "model"))
    if origin := stored_origin(checkpoint, config.ckpt_path):
        settings |= origin.settings
    _adopt_ordinal(config, settings)
    _check_optimizer(config, settings)


def _adopt_ordinal(config: DictConfig, stored: dict[str, Any]) -> None:
    name = stored.get("ordinal.name", config.ordinal.name)
    if name == config.ordinal.name or not uses_ordinal(stored):
        return
    typed_keys = overridden_keys()
    experiment = experiment_file()
    if "ordinal" in typed_keys or (experiment and "/ordinal:" in experiment.read_text("utf-8-sig")):
        raise ValueError(f"ckpt_path was trained with ordinal={name}, and its weights fit no other. Set that.")

    settings = stored | {key: value for key, value in leaves(config) if key in typed_keys}
    config.ordinal = {}
    for key, value in settings.items():
        if key.startswith("ordinal."):
            OmegaConf.update(config, key, value, force_add=True)
    choices: Any = HydraConfig.get().runtime.choices
    with read_write(choices), open_dict(choices):
        choices.ordinal = name


def _check_optimizer(config: DictConfig, stored: dict[str, Any]) -> None:
    keys = [key for key in sorted(overridden_keys()) if OPTIMIZER_KEY.fullmatch(key) and key in stored]
    given = dict(leaves(config))
    if ignored := [key for key in keys if stored[key] not in (given.get(key), OmegaConf.select(config, key))]:
        kept = " ".join(f"{key}={stored[key]}" for key in ignored)
        raise ValueError(
            f"ckpt_path restores the optimizer, so training would go on with {kept}. Leave out {', '.join(ignored)}. "
            "To train on with other values, start a new run whose module loads the checkpoint's weights."
        )
