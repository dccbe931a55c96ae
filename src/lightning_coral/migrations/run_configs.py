"""The configs in the run folders of earlier releases."""

from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

# What `coral-train` has gained since 06335a0, with the values that do what the earlier releases did.
_LATER_KEYS: dict[str, Any] = {"objective": None, "extensions": {}, "target": None, "keep_best": False}
_MOVED_SCORES = {
    "batch.features.farthest": "batch.baselines.farthest",
    "batch.features.coverage": "batch.baselines.coverage",
}
_TODAYS_MAX_DAMPING = 4


def upgrade_config(config: DictConfig) -> None:
    """Turn a config of `coral-train` into today's, in place. One of today's stays as it is."""
    is_earlier = "keep_best" not in config
    with open_dict(config):
        for key, value in _LATER_KEYS.items():
            config.setdefault(key, value)
    _drop_max_damping(config, whatever_its_value=is_earlier)
    _select_baselines(config)


def _drop_max_damping(config: DictConfig, *, whatever_its_value: bool) -> None:
    """a392d76's `MixtureHead` had this argument. A resolved config also has the head among the model's arguments."""
    for group in ("ordinal", "model"):
        for _, node in config[group].items_ex(resolve=False):
            if not isinstance(node, DictConfig) or node.get("_target_") != "lightning_coral.MixtureHead":
                continue
            if whatever_its_value or node.get("max_damping") == _TODAYS_MAX_DAMPING:
                with open_dict(node):
                    node.pop("max_damping", None)


def _select_baselines(config: DictConfig) -> None:
    """06335a0 read two baselines' scores from the view scorer's features."""
    for name in config.callbacks:
        key = f"callbacks.{name}.inputs.scores"
        scores = OmegaConf.select(config, key)
        if isinstance(scores, str) and scores in _MOVED_SCORES:
            OmegaConf.update(config, key, _MOVED_SCORES[scores])
