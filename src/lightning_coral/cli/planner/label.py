"""`coral-label`: fill the label cache. Under `torchrun` or `srun`, each rank takes its share of the scenes."""

import os

from omegaconf import DictConfig

from lightning_coral.cli.command import command
from lightning_coral.cli.instantiate import build
from lightning_coral.cli.paths import anchor_paths
from lightning_coral.cli.planner.extensions import SCENE_PATHS
from lightning_coral.cli.planner.skipped import SKIPPED, record_skipped
from lightning_coral.cli.results import has_own_folder, run_folder


@command("label")
def main(config: DictConfig) -> None:
    anchor_paths(config, *SCENE_PATHS)
    rank, world_size = _rank_and_world_size()
    data = build(config, "data")
    # Whoever gives only test meshes has no use for the generated scenes yet.
    pool = [] if data.test_sources and config.data.meshes is None else data.pool
    share = (pool + data.test_sources)[rank::world_size]
    skipped = data.cache.fill(share, progress=rank == 0)
    who = f"Rank {rank}: " if world_size > 1 else ""
    print(f"{who}{len(share) - len(skipped)} of {len(share)} scenes are labelled in {data.cache.folder}")
    if world_size > 1 and rank == 0:
        print(f"The other scenes are left to ranks 1 to {world_size - 1}.")
    if skipped:
        print(f"{who}Skipped: {list(skipped)}")
    if has_own_folder():
        name = SKIPPED if world_size == 1 else f"skipped-{rank}.json"
        path = run_folder() / name
        path.unlink(missing_ok=True)
        record_skipped(path, skipped)
    if world_size == 1 and len(skipped) == len(share):
        raise ValueError("No mesh is usable; the reasons are above.")


def _rank_and_world_size() -> tuple[int, int]:
    for rank, world_size in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_NTASKS")):  # torchrun may run under SLURM
        if rank in os.environ and world_size in os.environ:
            return int(os.environ[rank]), int(os.environ[world_size])
    return 0, 1


if __name__ == "__main__":
    main()
