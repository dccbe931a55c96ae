"""The planner's entries in a view scorer's checkpoint.

06335a0 had one network, and so did not name its class. It knew a scene by a shorter signature, and stored no digests.
"""

from typing import Any

from lightning_coral.migrations.label_cache import upgrade_shape


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint, with the name of its network's class."""
    return {"view_scorer_class": "lightning_coral.nbv.ViewScorer"} | checkpoint


def upgrade_scene_data(state: dict[str, Any]) -> dict[str, Any]:
    """The state of `SceneData` in today's format."""
    shapes = {name: [upgrade_shape(shape) for shape in state[name]] for name in ("seen", "held_out")}
    return {"digests": []} | state | shapes
