"""No run overwrites another's results, ignores a setting, or exits with 0 when it did not finish."""

import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from processes import BIN, QUIET, metrics, run, running
from small_scenes import SMALL, write_shapes
from tiny_module import TINY_MODULE

from lightning_coral import JEDICells
from lightning_coral.cli.folders import new_folder
from lightning_coral.cli.paths import quote_paths

CHECKPOINT = "+callbacks.checkpoint._target_=lightning.pytorch.callbacks.ModelCheckpoint"


def train(*settings, **options):
    flags = [setting for setting in settings if setting == "-m"]
    return run("coral-train", *flags, *TINY_MODULE, *settings[len(flags) :], **options)


def results(folder):
    """The bytes of a run's files, without Hydra's."""
    paths = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".log"]
    files = {path.relative_to(folder): path.read_bytes() for path in paths}
    return {path: content for path, content in files.items() if not path.parts[0].startswith((".", "earlier"))}


def test_racing_runs_get_a_folder_each(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(new_folder, [str(tmp_path / "day/second")] * 16))
    assert len(set(folders)) == 16 and all(Path(folder).is_dir() for folder in folders)


@pytest.mark.parametrize(("root", "mode", "job"), [("outputs", [], ""), ("multirun", ["-m"], "0")])
def test_a_run_leaves_the_folder_of_its_second_to_whoever_has_it(root, mode, job, tmp_path):
    (tmp_path / "frozen.py").write_text(
        "import datetime, hydra.core.utils, lightning_coral.cli.train\n"
        "hydra.core.utils.datetime = type('', (), {'now': lambda: datetime.datetime(2030, 1, 2, 3, 4, 5)})\n"
        "lightning_coral.cli.train.main()"
    )
    (taken := tmp_path / root / "2030-01-02/03-04-05").mkdir(parents=True)
    run(tmp_path / "frozen.py", *mode, *TINY_MODULE, cwd=tmp_path)
    assert {path.name for path in taken.parent.iterdir()} == {"03-04-05", "03-04-05-1"}
    assert not list(taken.iterdir()) and metrics(taken.with_name("03-04-05-1") / job)["val/jedi"] > 0


def test_a_folder_in_use_is_refused(tmp_path):
    with running(BIN / "coral-train", *TINY_MODULE, "+model.gate=gate", "hydra.run.dir=run", cwd=tmp_path) as first:
        while not (tmp_path / "gate").exists() and first.is_alive():
            time.sleep(0.01)
        assert "Another run is writing" in train("seed=1", "hydra.run.dir=run", cwd=tmp_path, fails=True)
        (tmp_path / "gate").unlink()
        first.join()
    assert first.exitcode == 0 and OmegaConf.load(tmp_path / "run/config.yaml").seed == 0


def test_a_reused_folder_keeps_earlier_results_and_resumes_from_the_printed_path(tmp_path):
    folder = tmp_path / "my run (1)"
    settings = [f"hydra.run.dir={folder.name}"]
    train(*settings, cwd=tmp_path)
    (folder / "binner.json").write_text("stale")
    first = results(folder)
    train(*settings, "+model.typo=1", cwd=tmp_path, fails=True)
    assert results(folder) == first

    (folder / "notes.txt").write_text("mine")
    output = train(*settings, "seed=1", cwd=tmp_path)
    assert results(folder / "earlier-1") == first and metrics(folder) != metrics(folder / "earlier-1")
    assert (folder / "notes.txt").exists() and not (folder / "binner.json").exists()

    checkpoint = Path(re.search("Checkpoint: +(.*)", output)[1])
    assert "=" in checkpoint.name
    second = checkpoint.read_bytes()
    resuming = [*settings, "seed=1", f"ckpt_path={checkpoint}", "trainer.max_epochs=3"]
    assert "would go on with model.lr=0.1" in train(*resuming, "+model.lr=0.5", cwd=tmp_path, fails=True)
    train(*resuming, cwd=tmp_path)
    assert (folder / "earlier-2/checkpoints" / checkpoint.name).read_bytes() == second
    assert metrics(folder)["val/jedi"] > metrics(folder / "earlier-2")["val/jedi"]


def test_a_checkpoint_with_a_fixed_path_is_not_lost(tmp_path):
    settings = [CHECKPOINT, "+callbacks.checkpoint={filename:last,dirpath:models,enable_version_counter:false}"]
    train("-m", *settings, "+model.lr=0.1,0.2", cwd=tmp_path)
    train(*settings, "+model.lr=0.3", cwd=tmp_path)
    rates = {
        path.relative_to(tmp_path / "models").as_posix(): torch.load(path, weights_only=True)["hyper_parameters"]["lr"]
        for path in tmp_path.rglob("*.ckpt")
    }
    assert rates == {"earlier-1/last.ckpt": 0.1, "last-v1.ckpt": 0.2, "last.ckpt": 0.3}


@pytest.mark.parametrize(
    ("typed", "quoted"),
    [
        (["ckpt_path=a=1,b=2.ckpt"], ["ckpt_path='a=1,b=2.ckpt'"]),
        (["-m", "ckpt_path=a=1.ckpt,b=2.ckpt"], ["-m", "ckpt_path='a=1.ckpt','b=2.ckpt'"]),
        (["data.meshes=l'été"], [r"data.meshes='l\'été'"]),
        (["ckpt_path='a=1'", r"ckpt_path=a\=1", "ckpt_path=null", "model.lr=range(1", "--config-dir=é"], None),
    ],
)
def test_only_paths_that_hydra_would_refuse_are_quoted(typed, quoted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("l'été").mkdir()
    assert quote_paths(typed) == (quoted or typed)


@pytest.mark.parametrize("stage", ["train", "test"])
def test_sigterm_ends_the_whole_sweep_with_its_status(stage, tmp_path):
    settings = [*TINY_MODULE, f"+model.terminate={stage}", "seed=0,1", "hydra.sweep.dir=sweep"]
    with running(BIN / "coral-train", "-m", *settings, cwd=tmp_path) as process:
        process.stdout.read()
        process.join()
    assert process.exitcode == 143
    assert not (tmp_path / "sweep/0/metrics.json").exists() and not (tmp_path / "sweep/1").exists()


def test_sigterm_to_a_forked_rank_fails_the_run(tmp_path):
    settings = ["trainer=ddp_cpu", "trainer.strategy=ddp_fork", "+model.terminate=train"]
    assert "SIGTERM" in train(*settings, cwd=tmp_path, fails=True) and not list(tmp_path.rglob("metrics.json"))


def test_a_failed_job_does_not_end_a_sweep(tmp_path):
    output = train("-m", "+model.lr=abc,0.1", "objective=val/typo,null", "hydra.sweep.dir=.", cwd=tmp_path, fails=True)
    assert "3 of 4 jobs failed" in output and metrics(tmp_path / "3")["val/jedi"] > 0
    assert "objective=val/typo was not logged" in output and "Traceback" in output  # for the fault in the user's code


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs the device that is always full")
@pytest.mark.parametrize("file", ["run/.hydra/config.yaml", "log/metrics.csv"])
def test_a_full_disk_is_named(file, tmp_path):
    (tmp_path / "full.py").write_text(
        "import lightning, torch\n"
        "class Save(lightning.Callback):\n"
        "    def on_train_end(self, *_): torch.save(torch.zeros(100_000), open('log/metrics.csv', 'wb', 0))"
    )
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).symlink_to("/dev/full")
    output = train("+trainer.callbacks=[{_target_:full.Save}]", "hydra.run.dir=run", cwd=tmp_path, fails=True)
    assert "The disk is full" in output and "hydra.run.dir" in output and "Traceback" not in output


def test_scores_are_those_of_the_checkpoint_that_is_kept(tmp_path):
    """With this learning rate, each epoch is worse than the one before."""
    best = "+callbacks.checkpoint={monitor:val/jedi,mode:max}"
    train(CHECKPOINT, best, "+model.lr=0.95", "hydra.run.dir=.", cwd=tmp_path)
    last, chosen = metrics(tmp_path), json.loads((tmp_path / "checkpoint_metrics.json").read_text())
    assert last["val/jedi"] < chosen["val/jedi"] == pytest.approx(last["test/jedi"])
    assert JEDICells.load(tmp_path / "jedi_cells/val_jedi.json").score.mean() == pytest.approx(chosen["val/jedi"])


def test_a_sweep_runs_on_ranks_that_slurm_started(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    slurm = {"SLURM_NTASKS": "2", "SLURM_JOB_NAME": "sweep", "SLURM_NODEID": "0", "SLURM_NODELIST": "127.0.0.1"}
    slurm["SLURM_NTASKS_PER_NODE"] = "2"
    settings = ["-m", "seed=0,1", "trainer=ddp_cpu", "trainer.strategy=ddp", "hydra.sweep.dir=sweep"]

    def rank(number):
        train(*settings, cwd=tmp_path, SLURM_PROCID=number, SLURM_LOCALID=number, MASTER_PORT=port, **slurm)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(rank, "01"))
    assert [metrics(tmp_path / "sweep" / job)["val/jedi_n_cells"] for job in "01"] == [12, 12]
    assert not list(tmp_path.rglob("earlier-*"))


def test_slurm_tasks_label_their_share_from_a_relative_path_despite_chdir(tmp_path):
    write_shapes(tmp_path / "meshes", 3)
    settings = [*SMALL, "data.meshes=meshes", "hydra.job.chdir=true", "hydra.run.dir=elsewhere"]
    output = run("coral-label", *settings, cwd=tmp_path, SLURM_PROCID="1", SLURM_NTASKS="2")
    assert "Rank 1: 1 of 1" in output and len(list((tmp_path / ".label-cache").glob("*.pt"))) == 1


def test_an_experiment_file_wins_over_the_checkpoint(main_job, tmp_path):
    write_shapes(tmp_path / "scans", 1)
    (tmp_path / "conf/experiment").mkdir(parents=True)
    experiment = "# @package _global_\ndata: {test_meshes: scans, val_states: 8}"  # 8 is also the default
    (tmp_path / "conf/experiment/mine.yaml").write_text(experiment)
    settings = ["--config-dir", "conf", "experiment=mine", f"ckpt_path={main_job.checkpoint}", "hydra.run.dir=run"]
    settings += [f"data.cache_dir={main_job.cwd / '.label-cache'}", "ordinal.num_classes=10", "trainer.max_epochs=4"]
    run("coral-train", *settings, QUIET, cwd=tmp_path)
    data = OmegaConf.load(tmp_path / "run/config.yaml").data
    assert (data.test_meshes, data.val_states, data.generated) == ("scans", 8, 18)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_config_files_as_windows_saves_them(encoding, tmp_path):
    files = {
        "experiment/mine": "# @package _global_\ndefaults: [custom, /extra/rate, _self_]\nseed: 7 # é\n",
        "extra/rate": "# @package model\nlr: 0.25\n",
    }
    for name, text in files.items():
        (path := tmp_path / f"conf/{name}.yaml").parent.mkdir(parents=True)
        path.write_text(text, encoding, newline="\r\n")
    settings = ["--config-dir", "conf", "experiment=mine", *TINY_MODULE[1:], "hydra.run.dir=run"]
    output = run("coral-train", *settings, cwd=tmp_path, fails=encoding == "utf-16")
    if encoding == "utf-16":
        assert "mine.yaml is not in UTF-8" in output and "Traceback" not in output
    else:
        config = OmegaConf.load(tmp_path / "run/config.yaml")
        assert (config.seed, config.model.lr) == (7, 0.25)
