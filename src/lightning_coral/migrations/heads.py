"""The heads of earlier releases, in checkpoints and in pickles."""

from enum import Enum
from typing import Any

import torch

Stage = Enum("Stage", ["EMPTY", "NEW", "FOLLOWING", "TRAINING", "STARTED"])  # as a392d76 pickled it


def add_record_of_start(state_dict: dict[str, Any], prefix: str) -> None:
    """06335a0 kept no record. Its head has been started if a step has moved a parameter that begins at zero."""
    stored: list[Any] = [state_dict.get(prefix + name) for name in ("score_bias", "log_scale", "log_gaps")]
    if prefix + "_extra_state" not in state_dict and all(part is not None for part in stored):
        has_moved = any(torch.any(part) for part in stored)
        state_dict[prefix + "_extra_state"] = torch.tensor([float(has_moved)], device="cpu")


def upgrade_pickled_head(head: Any) -> None:
    """Move the record of the start, and the damping, from attributes into the buffer."""
    if "_extra_state" in head._buffers:
        return
    old = vars(head)
    is_started = old.pop("is_started", False) or old.pop("_stage", None) in (Stage.TRAINING, Stage.STARTED)
    damping = old.pop("damping", 1)
    old.pop("max_damping", None)
    old.pop("_copies", None)

    start = head.get_buffer(head._START)
    head.register_buffer("_extra_state", start.new_zeros(1))
    head._set_start(start, is_started=is_started, damping=damping)
