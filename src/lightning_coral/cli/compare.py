"""`coral-compare`: rank the runs under a folder by JEDI."""

from pathlib import Path

from omegaconf import DictConfig

from lightning_coral.archives import check_archive
from lightning_coral.cli.command import command
from lightning_coral.cli.folders import copy_file, earlier_folder
from lightning_coral.cli.leaderboard.names import pool_runs
from lightning_coral.cli.leaderboard.plot import save_plot
from lightning_coral.cli.leaderboard.ranking import Table, rank_pools
from lightning_coral.cli.leaderboard.resumed import as_unbroken
from lightning_coral.cli.leaderboard.runs import Run, read_runs
from lightning_coral.cli.leaderboard.text import spreadsheet, terminal_lines
from lightning_coral.cli.results import has_own_folder, run_folder, sha256
from lightning_coral.files import atomic_write

_FILES = ("leaderboard.csv", "leaderboard.png", "winner.ckpt")


@command("compare")
def main(config: DictConfig) -> None:
    if config.runs is None:
        raise ValueError("Give the folder that holds the runs: runs=multirun.")
    if not isinstance(config.confidence, float) or not 0 < config.confidence < 1:
        raise ValueError(f"`confidence` must be a number between 0 and 1, such as 0.95, got {config.confidence!r}.")
    root = Path(str(config.runs)).expanduser()
    score = str(config.score)
    folder = run_folder() if has_own_folder() else root

    runs = as_unbroken(read_runs(root, score))
    if not runs:
        _set_aside(folder, *_FILES)
        raise ValueError(f"There is no run under {root.absolute()}. Give a folder that coral-train wrote to, or above.")
    pools = pool_runs(runs, root)
    tables = rank_pools(pools, config.confidence, root)
    unranked = {name: run for name, (run, *_) in pools.items() if run.problem}

    _print_leaderboard(tables, unranked, score, config.confidence)
    if not tables:
        _set_aside(folder, *_FILES)
        raise ValueError(
            f"No run can be ranked by {score}. Train with callbacks=[ordinal,calibration,jedi_monitor], or name "
            "another value from 0 (worst) to 1 (best) in metrics.json with score=NAME."
        )

    with atomic_write(folder / "leaderboard.csv") as file:
        file.write(spreadsheet(tables, unranked).encode(errors="backslashreplace"))
    save_plot(tables, score, config.confidence, folder / "leaderboard.png")
    print(f"\nLeaderboard:  {folder / 'leaderboard.csv'} and leaderboard.png")
    _copy_winner(tables, folder / "winner.ckpt")


def _print_leaderboard(tables: list[Table], unranked: dict[str, Run], score: str, confidence: float) -> None:
    for number, table in enumerate(tables, 1):
        print()
        if len(tables) > 1:
            print(f"Table {number}")
        print(*terminal_lines(table, score, confidence), sep="\n")
    if unranked:
        print("\nNot ranked:")
    for name, run in unranked.items():
        print(f"  {name}: {run.problem}")


def _copy_winner(tables: list[Table], path: Path) -> None:
    """Copy the checkpoint, since a link would lead to another model once the run's folder is used again."""
    try:
        checkpoint = _winning_checkpoint(tables)
    except (OSError, ValueError) as error:
        print(f"No checkpoint is chosen. {error}")
        _set_aside(path.parent, path.name)
    else:
        copy_file(checkpoint, path)
        print(f"Checkpoint:   {checkpoint}\nCopied to:    {path}")


def _winning_checkpoint(tables: list[Table]) -> Path:
    """The file that earned the best score, or an error that says why there is none."""
    if len(tables) > 1:
        raise ValueError("The tables cannot be compared.")
    [table] = tables
    if table.incomparable_values:
        raise ValueError(f"The runs cannot be compared by {', '.join(table.incomparable_values)}.")
    run = table.best_run(table.standings[0].name)
    if run.checkpoint is None:
        raise ValueError(f"The best run, in {run.folder}, has none.")
    check_archive(run.checkpoint)
    if run.checkpoint_sha256 and run.checkpoint_sha256 != sha256(run.checkpoint):
        raise ValueError(f"{run.checkpoint} has been replaced since the best run wrote it.")
    return run.checkpoint


def _set_aside(folder: Path, *names: str) -> None:
    """An earlier comparison's files must not pass for this one's, but its winner may be the only copy."""
    paths = [folder / name for name in names if (folder / name).exists()]
    if not paths:
        return
    earlier = earlier_folder(folder)
    for path in paths:
        kept = path.rename(earlier / path.name)
        print(f"The earlier {path.name} is kept as {kept}.")


if __name__ == "__main__":
    main()
