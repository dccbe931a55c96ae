"""The configs in the run folders of earlier releases."""

from omegaconf import DictConfig, OmegaConf, open_dict

# What `coral-train` has gained since 06335a0, with the values that do what the earlier releases did.
_LATER_KEYS = {"objective": None, "extensions": {}, "target": None, "keep_best": False}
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

    # a392d76's `MixtureHead` had this argument. A resolved config has a copy of the head among the model's arguments.
    stored = OmegaConf.to_container(config)
    assert isinstance(stored, dict)
    for group in ("ordinal", "model"):
        for name, node in stored.get(group, {}).items():
            is_mixture_head = isinstance(node, dict) and node.get("_target_") == "lightning_coral.MixtureHead"
            if is_mixture_head and (is_earlier or node.get("max_damping") == _TODAYS_MAX_DAMPING):
                with open_dict(config):
                    config[group][name].pop("max_damping", None)

    # 06335a0 read two baselines' scores from the view scorer's features.
    for name in config.callbacks:
        key = f"callbacks.{name}.inputs.scores"
        scores = OmegaConf.select(config, key)
        if isinstance(scores, str) and scores in _MOVED_SCORES:
            OmegaConf.update(config, key, _MOVED_SCORES[scores])
