"""`coral-compare`: rank the runs under a folder by JEDI."""

import shutil
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from lightning_coral.cli.command import command
from lightning_coral.cli.leaderboard.names import pool_runs
from lightning_coral.cli.leaderboard.plot import save_plot
from lightning_coral.cli.leaderboard.ranking import Table, rank_pools
from lightning_coral.cli.leaderboard.runs import read_runs
from lightning_coral.cli.leaderboard.text import spreadsheet, terminal_lines
from lightning_coral.cli.results import run_folder
from lightning_coral.cli.settings import overridden_keys
from lightning_coral.files import atomic_write


@command("compare")
def main(config: DictConfig) -> None:
    if config.runs is None:
        raise ValueError("Give the folder that holds the runs: runs=multirun.")
    if not isinstance(config.confidence, float) or not 0 < config.confidence < 1:
        raise ValueError(f"`confidence` must be a number between 0 and 1, such as 0.95, got {config.confidence!r}.")
    root, score = Path(str(config.runs)).expanduser(), str(config.score)
    if not (runs := read_runs(root, score)):
        raise ValueError(f"There is no run under {root.absolute()}. Give a folder that coral-train wrote to, or above.")
    pools = pool_runs(runs, root)
    tables = rank_pools(pools, config.confidence, root)
    unranked = {name: run for name, (run, *_) in pools.items() if run.problem}

    for number, table in enumerate(tables, 1):
        print("", *[f"Table {number}"] * (len(tables) > 1), *terminal_lines(table, score, config.confidence), sep="\n")
    if unranked:
        print("\nNot ranked:", *(f"  {name}: {run.problem}" for name, run in unranked.items()), sep="\n")
    if not tables:
        raise ValueError(
            f"No run can be ranked by {score}. Train with callbacks=[ordinal,jedi_monitor], or name another value "
            "from 0 (worst) to 1 (best) in metrics.json with score=NAME."
        )

    has_own_folder = "hydra.run.dir" in overridden_keys(list(HydraConfig.get().overrides.hydra))
    folder = run_folder() if has_own_folder else root
    with atomic_write(folder / "leaderboard.csv") as file:
        file.write(spreadsheet(tables, unranked).encode(errors="backslashreplace"))
    save_plot(tables, score, config.confidence, folder / "leaderboard.png")
    print(f"\nLeaderboard:  {folder / 'leaderboard.csv'} and leaderboard.png")
    _copy_winner(tables, folder / "winner.ckpt")


def _copy_winner(tables: list[Table], path: Path) -> None:
    """Copy the checkpoint, since a link would lead to another model once the run's folder is used again."""
    if len(tables) == 1 and (checkpoint := tables[0].best_run(tables[0].standings[0].name).checkpoint):
        with checkpoint.open("rb") as source, atomic_write(path) as file:
            shutil.copyfileobj(source, file)
        print(f"Checkpoint:   {checkpoint}\nCopied to:    {path}")
    else:
        reason = "the tables cannot be compared" if len(tables) > 1 else "the best run has no checkpoint"
        print(f"No checkpoint is chosen, because {reason}." + f" {path} is from an earlier comparison." * path.exists())


if __name__ == "__main__":
    main()
