"""The user's module and datamodule, as the config names them."""

from typing import Any

from lightning.pytorch import seed_everything
from omegaconf import DictConfig

from lightning_coral.cli.checks import check_package
from lightning_coral.cli.instantiate import build


def build_model_and_data(config: DictConfig) -> tuple[Any, Any]:
    """The module, and the datamodule or None."""
    has_datamodule = "_target_" in config.data or len(config.data) > 1
    check_package(config, "model")
    if has_datamodule:
        check_package(config, "data")

    seed_everything(config.seed, workers=True, verbose=False)
    model = build(config, "model")
    return model, build(config, "data") if has_datamodule else None
