"""One test for each use of a private Lightning name. If one fails after an upgrade, its name says what to mend."""

import ast
from pathlib import Path

import lightning as L
import pytest
import torch
from callbacks.harness import Scorer, X, Y, fit, fitted, loader, trainer
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from lightning.pytorch.callbacks import EarlyStopping, StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import SequentialSampler

import lightning_coral
from lightning_coral.callbacks import lightning_internals as internals


def seen_in(hook, look, data=None, *callbacks, module=None, **settings):
    """What `look(trainer)` gives when Lightning last calls `hook` in a fit."""
    seen = []
    spy = L.pytorch.callbacks.LambdaCallback(**{hook: lambda trainer, *args: seen.append(look(trainer))})
    fit(data or loader(), *callbacks, spy, module=module or Scorer(fitted()), **settings)
    return seen[-1]


def test_callback_generate_state_key():
    assert internals.state_key(EarlyStopping("x"), monitor="x", mode="min") == EarlyStopping("x").state_key


def test_fit_loop_data_source():
    data = loader()
    assert seen_in("on_fit_start", internals.training_source, data) is data
    assert seen_in("on_fit_start", internals.training_loaders, data) is data


def test_fit_loop_combined_loader():
    data = loader()
    assert seen_in("on_train_start", internals.training_loaders, data).flattened == [data]


def test_fit_loop_total_batch_idx():
    assert not seen_in("on_fit_start", internals.has_trained)
    assert seen_in("on_train_epoch_end", internals.has_trained, limit_train_batches=1)


def test_fit_loop_on_iteration_done():
    loop = (resumed := trainer()).fit_loop
    loop.load_state_dict(loop.state_dict())
    assert loop.is_resuming
    internals.restart_loaders(resumed)
    assert not loop.is_resuming


def test_combined_loader_spec_and_mode():
    nest, mode = internals.unpack_combined_loader(CombinedLoader({"a": loader(), "b": [loader()]}, "max_size"))
    assert (nest([1, 2]), mode) == ({"a": 1, "b": [2]}, "max_size")


@pytest.mark.parametrize("setting", [False, True])
def test_accelerator_connector_use_distributed_sampler(setting):
    assert internals.injects_distributed_sampler(trainer(use_distributed_sampler=setting)) is setting


def test_distributed_sampler_wrapper_sampler():
    sampler = SequentialSampler(Y)
    assert internals.wrapped_sampler(DistributedSamplerWrapper(sampler, num_replicas=2, rank=0)) is sampler
    assert internals.wrapped_sampler(sampler) is None


def test_data_hooks_and_on_before_batch_transfer():
    class Shifting(Scorer):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            return batch[0], batch[1] + 1

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0], batch[1] * 2

    assert not seen_in("on_fit_start", internals.has_transfer_hooks)
    assert seen_in("on_fit_start", internals.has_transfer_hooks, module=Shifting(fitted()))
    batch = seen_in("on_fit_start", lambda run: internals.transfer_batch(run, (X, Y)), module=Shifting(fitted()))
    assert torch.equal(batch[1], (Y + 1) * 2)


@pytest.mark.parametrize(("mode", "count"), [("sequential", 2), ("min_size", 1)])
def test_evaluation_loop_is_sequential(mode, count):
    module, val = Scorer(fitted()), CombinedLoader([loader(), loader()], mode)
    module.validation_step = lambda *args: None
    seen = seen_in("on_validation_epoch_end", lambda run: internals.count_loaders(run, "val"), module=module, val=val)
    assert seen == count


@pytest.mark.parametrize("averaging", [WeightAveraging, lambda: StochasticWeightAveraging(0.01, 1)])
def test_weight_averaging_average_model(averaging):
    module = Scorer(fitted())
    [copy] = seen_in("on_fit_start", internals.averaged_copies, None, averaging(), module=module)
    assert isinstance(copy, Scorer) and copy is not module


@pytest.mark.parametrize(("strategy", "reruns"), [("ddp", True), ("ddp_spawn", False)])
def test_subprocess_script_launcher(strategy, reruns):
    assert internals.reruns_script(trainer(strategy=strategy, devices=2)) is reruns


def test_no_other_module_uses_a_private_name_of_lightnings():
    """Every private attribute that the package reads must be its own, or one of these from other libraries."""
    others = {"_asdict", "_fields", "_make", "_replace", "_target_", "_defaults", "_is_synced", "_update_count"}
    others |= {"_forward_hooks"}  # of torch's modules
    paths = [path for path in Path(lightning_coral.__file__).parent.rglob("*.py") if path != Path(internals.__file__)]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    private = {node.attr for node in attributes if node.attr.startswith("_") and not node.attr.endswith("__")}
    assert private - own <= others
    assert "fit_loop" not in {node.attr for node in attributes}
