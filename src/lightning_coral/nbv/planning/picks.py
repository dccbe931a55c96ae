"""What the monitors in `conf/callbacks/planners.yaml` need to test planners without a scorer, and users' planners."""

from typing import Any

import torch
from lightning.pytorch import LightningModule

from lightning_coral import RRI, MetricMonitor
from lightning_coral.nbv.data.states import States
from lightning_coral.nbv.planning.planners import Planner, checked_scores
from lightning_coral.nbv.scorer.network import true_outputs


class NoScorer(LightningModule):
    """Stands in for the network in a test of planners alone."""

    def test_step(self, batch: dict[str, Any], batch_idx: int) -> dict[str, Any]:
        return true_outputs(batch)


def pick_monitor(name: str, planner: Planner, states: States) -> MetricMonitor:
    """Logs `test/rri_<name>` for one more planner, which runs in the main thread and in the meshes' coordinates."""

    def scores(step: dict[str, Any]) -> torch.Tensor:
        found = torch.zeros(step["batch"]["valid"].shape)
        for row, state in zip(found.numpy(), map(states.__getitem__, step["batch"]["index"].tolist()), strict=True):
            if state.valid.any():
                seen = state.labels.observe(state.captured, state.candidates[state.valid], state.rng)
                row[state.valid] = checked_scores(name, planner, seen)
        return found.to(step["batch"]["valid"].device)

    inputs = {"before": "outputs.before", "after": "outputs.after", "mask": "batch.valid", "scores": scores}
    return MetricMonitor(f"rri_{name}", RRI(), inputs, stages=["test"])
