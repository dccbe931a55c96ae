import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread
from processes import QUIET, leaderboard, metrics, run
from small_scenes import SMALL
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from tiny_module import TINY_MODULE

from lightning_coral import JEDI
from lightning_coral.cli import compare

GUIDE = Path(__file__).parents[2] / "docs/hydra.md"


@pytest.fixture
def ranked(monkeypatch, capsys):
    """Run `coral-compare` in this process, and return its rows and what it printed."""

    def rank(folder, *settings):
        monkeypatch.setattr(sys, "argv", ["coral", f"runs={folder}", "hydra/hydra_logging=none", *settings])
        compare.main()
        return leaderboard(folder), capsys.readouterr().out

    return rank


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    settings = ["+model.lr=0.05,0.3,1e30", "seed=0,1", "objective=val/jedi", "hydra.sweep.dir=."]
    run("coral-train", "-m", *TINY_MODULE, *settings, cwd=folder, fails=True)
    return folder


def write_run(folder, settings, accuracy, scenes="abc", epsilon=0.0):
    metric = JEDI(epsilon=epsilon)
    metric.update({"accuracy": [accuracy] * len(scenes)}, list(scenes), "=phase")
    metric.cells().save(folder / "jedi_cells/val_jedi.json")
    (folder / "run.json").write_text(json.dumps({"settings": settings, "overrides": []}))
    (folder / "metrics.json").write_text(json.dumps({"val/jedi": accuracy}))


def test_the_guides_three_commands_lead_to_a_checkpoint(tmp_path):
    block = re.search(r"## From a sweep to a checkpoint.*?```sh\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL)[1]
    train, rank, evaluate = (shlex.split(line, comments=True) for line in block.splitlines())
    small = [*SMALL, "data.generated=4", "data.train_states=4", "data.val_states=2", "trainer.max_epochs=1", QUIET]
    run(*(part.replace("seed=0,1,2", "seed=0,1") for part in train), *small, cwd=tmp_path)
    run(*rank, cwd=tmp_path)
    run(*evaluate, "rollout.starts=1", "rollout.views=2", "hydra.run.dir=eval", QUIET, cwd=tmp_path)
    rows = leaderboard(tmp_path / "sweep")
    assert set(rows) == {"ordinal=coral", "ordinal=mixture"} and {row["seeds"] for row in rows.values()} == {"2"}
    winner = tmp_path / next(iter(rows.values()))["checkpoint"]
    assert metrics(tmp_path / "eval")["test/jedi"] == metrics(winner.parents[1])["test/jedi"]


def test_seeds_are_pooled_and_unfinished_runs_are_listed(sweep, ranked):
    rows, output = ranked(sweep)
    assert {name: row["verdict"] for name, row in rows.items()} == {
        "model.lr=0.3": "best",
        "model.lr=0.05": "behind",
        "model.lr=1e+30 (4)": "unfinished",
        "model.lr=1e+30 (5)": "unfinished",
    }
    best, scores = rows["model.lr=0.3"], {job: metrics(sweep / job)["val/jedi"] for job in "23"}
    assert float(best["lower"]) < float(best["jedi"]) == pytest.approx(sum(scores.values()) / 2)
    [checkpoint] = (sweep / max(scores, key=scores.get) / "checkpoints").iterdir()
    assert (sweep / "winner.ckpt").read_bytes() == checkpoint.read_bytes()
    assert f"{float(best['jedi']):.3f} [" in output and "(5): unfinished" in output
    assert imread(sweep / "leaderboard.png").std() > 0.05


@pytest.mark.parametrize("fault", ["cut off", "one bit", "replaced", "gone", "another table", "no scores"])
def test_a_winner_is_never_damaged_or_stale(sweep, ranked, tmp_path, fault):
    shutil.copytree(sweep, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("winner.ckpt", "earlier-*"))
    checkpoint = Path(ranked(tmp_path)[0]["model.lr=0.3"]["checkpoint"])
    whole = checkpoint.read_bytes()
    if fault == "no scores":
        with pytest.raises(SystemExit):
            ranked(tmp_path, "score=val/typo")
        assert not (tmp_path / "leaderboard.csv").exists()
    else:
        flipped, other = whole[:500] + bytes([whole[500] ^ 1]) + whole[501:], next(sweep.glob("0/checkpoints/*"))
        contents = {"cut off": whole[:-100], "one bit": flipped, "replaced": other.read_bytes()}
        checkpoint.write_bytes(contents.get(fault, whole))
        if fault == "gone":
            checkpoint.unlink()
        if fault == "another table":
            write_run(tmp_path / "other", {}, 0.5)
        assert "No checkpoint is chosen" in ranked(tmp_path)[1]
    assert not (tmp_path / "winner.ckpt").exists() and (tmp_path / "earlier-1/winner.ckpt").read_bytes() == whole


@pytest.mark.parametrize(("score", "reason"), [("val/value_mae", "lower is better"), ("val/jdi", "but val/jedi")])
def test_an_error_or_a_mistyped_name_is_not_ranked(ranked, tmp_path, capsys, score, reason):
    write_run(tmp_path, {}, 0.5)
    (tmp_path / "metrics.json").write_text(json.dumps({"val/jedi": 0.5, "val/value_mae": 0.2}))
    with pytest.raises(SystemExit, match="No run can be ranked"):
        ranked(tmp_path, f"score={score}")
    assert reason in capsys.readouterr().out


def test_the_hparams_tab_gets_the_settings_and_the_objective(sweep):
    events = EventAccumulator(str(sweep / "3")).Reload()
    content = events.PluginTagToContent(metadata.PLUGIN_NAME)[metadata.SESSION_START_INFO_TAG]
    row = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (row["model.lr"].number_value, row["seed"].number_value, row["model"].string_value) == (0.3, 1, "custom")
    assert events.Scalars("objective")[-1].value == pytest.approx(metrics(sweep / "3")["val/jedi"])


def test_runs_with_only_a_final_score_are_ranked_over_their_seeds(sweep, ranked, tmp_path):
    """As an earlier release left them."""
    shutil.copytree(sweep, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("jedi_cells", "run.json"))
    rows, output = ranked(tmp_path)
    best = rows["model.lr=0.3"]
    assert (best["rank"], best["seeds"], best["bottleneck"]) == ("1", "2", "") and best["checkpoint"]
    assert float(best["lower"]) < float(best["jedi"]) and "from the seeds alone" in output


def test_runs_that_cannot_be_compared_get_tables_of_their_own(ranked, tmp_path):
    write_run(tmp_path / "0", {"k": 1, "ordinal": "coral"}, 0.5)
    write_run(tmp_path / "0/earlier-1", {"k": 1, "ordinal": "coral"}, 0.4)
    write_run(tmp_path / "1", {"k": 2, "ordinal": "corn"}, 0.6)
    write_run(tmp_path / "2", {"k": 3}, 0.9, scenes="abd")
    write_run(tmp_path / "3", {"k": 4}, 0.9, epsilon=0.1)
    for seed, scenes in enumerate(["ab", "bc"]):
        write_run(tmp_path / f"split{seed}", {"k": 5, "seed": seed}, 0.7 + seed / 10, scenes)
    write_run(tmp_path / "damaged", {"k": 6}, 0.9)
    (tmp_path / "damaged/metrics.json").write_text("{")
    rows, output = ranked(tmp_path)
    assert "(damaged): unreadable: Expecting" in output
    assert [(name, row["table"], row["seeds"]) for name, row in rows.items()] == [
        ("k=2 ordinal=corn", "1", "1"),
        ("k=1 ordinal=coral", "1", "1"),
        ("k=1 ordinal=coral (0/earlier-1)", "1", "1"),
        ("k=3", "2", "1"),
        ("k=4", "3", "1"),
        ("k=5", "4", "2"),
        ("unknown settings (damaged)", "", ""),
    ]
    for words in ("other scenes", "epsilon 0.1", "accuracy cannot be compared", "No checkpoint is chosen"):
        assert words in output


def test_no_winner_is_chosen_by_a_value_that_depends_on_the_classes(ranked, tmp_path):
    write_run(tmp_path / "0", {"model.num_classes": 3}, 0.9)
    write_run(tmp_path / "1", {"model.num_classes": 30}, 0.5)
    assert "No checkpoint is chosen. The runs cannot be compared by accuracy" in ranked(tmp_path)[1]


def test_a_run_whose_release_lost_its_best_scores_is_not_ranked_by_its_last_epoch(ranked, tmp_path):
    best = {"callbacks.best._target_": "lightning.pytorch.callbacks.ModelCheckpoint", "callbacks.best.monitor": "x"}
    write_run(tmp_path / "0", {"k": 0}, 0.5)
    write_run(tmp_path / "1", best | {"k": 1, "ckpt_path": "last.ckpt"}, 0.9)
    first, second = ranked(tmp_path)[0].values()
    assert first["jedi"] == "0.5"
    assert "resume it once more" in second["verdict"]


def test_only_our_own_new_options_at_their_defaults_are_overlooked(ranked, tmp_path):
    old = {"model._target_": "my.Model", "data._target_": "lightning_coral.nbv.SceneData"}
    write_run(tmp_path / "0", old | {"seed": 0}, 0.5)
    write_run(tmp_path / "1", old | {"seed": 1, "data.rig.frame_step": 1}, 0.5)
    write_run(tmp_path / "2", old | {"seed": 2, "model.dropout": 0.1}, 0.4)
    rows, _ = ranked(tmp_path)
    assert {name: row["seeds"] for name, row in rows.items()} == {"same settings": "2", "model.dropout=0.1": "1"}


def test_names_stay_text(ranked, tmp_path):
    write_run(tmp_path / "0", {"@x": r"$\nonsense{$"}, 0.5)
    write_run(tmp_path / "1", {"@x": "a,\nb"}, 0.4)
    rows, _ = ranked(tmp_path)
    assert list(rows) == [r"'@x=$\nonsense{$", r"""'@x="a,\nb" """.strip()]
    assert {row["worst_phase"] for row in rows.values()} == {"'=phase"}
