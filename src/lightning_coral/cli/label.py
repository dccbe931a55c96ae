"""`coral-label`: fill the label cache. Under `torchrun`, each rank takes its share of the scenes."""

import os

from omegaconf import DictConfig

from lightning_coral.cli.command import command
from lightning_coral.cli.instantiate import build


@command("label")
def main(config: DictConfig) -> None:
    rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    data = build(config, "data")
    # Whoever gives only test meshes has no use for the generated scenes yet.
    pool = [] if data.test_sources and config.data.meshes is None else data.pool
    share = (pool + data.test_sources)[rank::world_size]
    skipped = data.cache.fill(share, progress=rank == 0)
    who = f"Rank {rank}: " if world_size > 1 else ""
    print(f"{who}{len(share) - len(skipped)} of {len(share)} scenes are labelled in {data.cache.folder}")
    if skipped:
        print(f"{who}Skipped: {list(skipped)}")
    if world_size == 1 and len(skipped) == len(share):
        raise ValueError("No mesh is usable; the reasons are above.")


if __name__ == "__main__":
    main()
