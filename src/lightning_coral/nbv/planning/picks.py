"""The RRI of what planners pick in the test states, one step at a time."""

from collections.abc import Mapping

import torch

from lightning_coral import RRI
from lightning_coral.nbv.data.states import States
from lightning_coral.nbv.planning.planners import Planner, checked_scores


def picked_rris(planners: Mapping[str, Planner], states: States) -> dict[str, float]:
    """The mean true RRI of each planner's pick, and that of the "best" and of a "random" valid candidate."""
    means = {name: RRI() for name in (*planners, "best", "random")}
    for state in (states[index] for index in range(len(states))):
        if not len(candidates := state.candidates[state.valid]):
            continue
        result = state.labels.score(state.captured, candidates, states.weighting)
        scores = {"best": result.rri, "random": torch.zeros(len(candidates))}
        for name in (name for name in planners if name != "random"):
            observation = state.labels.observe(state.captured, candidates, state.rng)
            scores[name] = torch.from_numpy(checked_scores(name, planners[name], observation))
        for name, mean in means.items():
            mean.update(result.pm_dist_before, result.pm_dist_after, scores=scores[name])
    return {name: float(mean.compute()) for name, mean in means.items()}
