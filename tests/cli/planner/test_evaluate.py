import csv
import shutil
from pathlib import Path

import pytest
from matplotlib.image import imread
from processes import QUIET, metrics, run
from small_scenes import SMALL, shape


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_bare_command_repeats_the_test_and_plans(main_job):
    settings = [f"ckpt_path={main_job.checkpoint}", "rollout.starts=2", "hydra.run.dir=eval"]
    output = run("coral-eval", *settings, QUIET, cwd=main_job.cwd)
    folder = main_job.cwd / "eval"
    found, trained = metrics(folder), metrics(main_job.folder)
    assert all(found[name] == trained[name] for name in ("test/rri", "test/rri_best", "test/spearman"))
    at_five = [row for row in rows(folder / "rollout.csv") if row["views"] == "5"]
    assert {row["planner"] for row in at_five} == {"scorer", "heuristic", "random", "farthest", "coverage", "oracle"}
    for row in at_five:
        assert float(row["error"]) == pytest.approx(found[f"rollout/error_at_5/{row['planner']}"])
        assert 0 < float(row["lower"]) <= float(row["error"]) <= float(row["upper"]) < 1
    assert "error after 5 views" in output
    assert all(imread(folder / name).std() > 0.05 for name in ("rollout.png", "scene.png"))


def test_it_does_not_overwrite_a_training_run(main_job):
    before = metrics(main_job.folder)
    output = run("coral-eval", f"ckpt_path={main_job.checkpoint}", "hydra.run.dir=run", cwd=main_job.cwd, fails=True)
    assert "holds a training run" in output and metrics(main_job.folder) == before


def test_one_mesh_with_an_odd_name_is_tested_alone(main_job, tmp_path):
    name = "prix $_$, «ok».stl"
    (tmp_path / "scans").mkdir()
    shape(0).export(tmp_path / "scans" / name)
    settings = [f"ckpt_path={main_job.checkpoint}", "data.test_meshes=scans", "rollout.starts=1", "hydra.run.dir=eval"]
    run("coral-eval", *settings, QUIET, cwd=tmp_path)
    assert {row["scene"] for row in rows(tmp_path / "eval/rollout_scenes.csv")} == {name}
    assert len(list((tmp_path / ".label-cache").iterdir())) == 1


def test_the_example_network_trains_on_raw_states_and_plans(tmp_path):
    shutil.copy(Path(__file__).parents[3] / "scripts/examples/point_scorer.py", tmp_path)
    target, settings = "model._target_=point_scorer.PointScorer", [*SMALL, "data.generated=9", QUIET]
    run("coral-train", "model=network", target, *settings, "hydra.run.dir=run", cwd=tmp_path)
    evaluation = ["ckpt_path=run/checkpoints/last.ckpt", "rollout.starts=1", "rollout.views=3", "hydra.run.dir=eval"]
    assert f"add {target}" in run("coral-eval", *evaluation, cwd=tmp_path, fails=True)
    assert "error after 3 views" in run("coral-eval", target, *evaluation, cwd=tmp_path)
    found = metrics(tmp_path / "eval")
    assert found["test/rri"] == metrics(tmp_path / "run")["test/rri"] > found["test/rri_random"]
    assert 0 < found["rollout/error_at_3/scorer"] < 1


def test_a_clearance_closes_the_loop(tmp_path):
    shape(0).export(tmp_path / "thing.stl")
    planner = "+planners.far._target_=lightning_coral.nbv.planning.planners.farthest"
    rollout = ["rollout.clearance=0.1", "rollout.max_step=4", "rollout.starts=1", "rollout.views=3"]
    settings = [*SMALL, "data.test_meshes=thing.stl", "data.rig.max_depth=4", planner, *rollout, "hydra.run.dir=eval"]
    assert "least gap" in run("coral-eval", *settings, QUIET, cwd=tmp_path)
    found, names = metrics(tmp_path / "eval"), ["far", "heuristic", "frontier", "random"]
    for name in names:
        assert found[f"rollout/least_gap/{name}"] >= 0.1 and 0 < found[f"rollout/path_at_3/{name}"] <= 8
        assert found[f"rollout/error_at_3/{name}"] < 1
        assert imread(tmp_path / f"eval/rollout_path_{name}.png").std() > 0.05
    assert [row["planner"] for row in rows(tmp_path / "eval/rollout.csv")[::3]] == names
    assert imread(tmp_path / "eval/rollout_distance.png").std() > 0.05
