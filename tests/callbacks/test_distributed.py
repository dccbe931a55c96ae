"""Two real gloo processes."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from callbacks.harness import Scorer, X, Y, assert_fitted_on
from callbacks.rank_cases import CASES
from callbacks.references import ordinal_scalars
from processes import run, running

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with ThreadPoolExecutor() as readers, ExitStack() as stack:
        ranks = [stack.enter_context(running(HERE / "rank_cases.py", folder, LOCAL_RANK=str(rank))) for rank in (0, 1)]
        outputs = list(readers.map(lambda process: process.stdout.read(), ranks))
    files = [folder / f"failures{rank}.json" for rank in (0, 1)]
    assert all(file.exists() for file in files), outputs
    return [(json.loads(file.read_text()), output[-2000:]) for file, output in zip(files, outputs, strict=True)]


@pytest.mark.parametrize("name", CASES)
def test_on_both_ranks(name, failures):
    for rank, (by_case, output) in enumerate(failures):
        assert name in by_case, f"Rank {rank} ended early:\n{output}"
        assert by_case[name] is None, f"On rank {rank}:\n{by_case[name]}"


def test_spawned_ranks_hand_the_binner_back(tmp_path):
    run(HERE / "launched_fit.py", "ddp_spawn", -1)
    module = Scorer.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True)
    assert_fitted_on(module.loss, Y)
    expected = ordinal_scalars(module.loss.binner, module(X[:42]), Y[:42])
    expected |= {"jedi": 1 - expected["value_mae"] / 20, "cells": 1 - Y[:42].mean().item() / 20}
    logged = json.loads((tmp_path / "logged.json").read_text())
    assert {name: logged[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_error_on_a_launched_rank_ends_both():
    assert "the share is offline" in run(HERE / "launched_fit.py", "ddp", 12, fails=True)
