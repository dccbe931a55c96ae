"""Heads and losses go wherever `nn.Linear` goes: through casts, averages, the meta device and TorchScript."""

import copy
import pickle

import pytest
import torch
import torch.distributed.checkpoint as dcp
from lightning.fabric.utilities.load import _lazy_load
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.testing import assert_close

from lightning_coral import CoralHead, CoralLoss, CornLoss, CrpsLoss, MixtureHead

K = 6
X = torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
Y = (1000 + X[:, 0].exp()) * (X[:, 1] > 0)
both_heads = pytest.mark.parametrize("kind", [CoralHead, MixtureHead])


class Model(nn.Module):
    def __init__(self, head=MixtureHead, loss=CrpsLoss):
        super().__init__()
        self.head, self.loss = head(4, K), loss(K, class_weights=[1, 2, 3, 4, 5, 6], threshold_weights="width")

    def forward(self, x):
        return self.head(x)

    def start(self, target=Y):
        self.head.init_from_binner(self.loss.fit_binner(target))
        self.loss.calibrate(self(X), target)
        return self

    def step(self):
        self.loss(self(X), Y).backward()
        torch.optim.SGD(self.parameters(), 0.1).step()
        return self


def loaded(state):
    model = Model()
    model.load_state_dict(state)
    return model


def assert_same_bins(one, other):
    assert one.loss.binner.to_dict() == other.loss.binner.to_dict()
    assert torch.equal(one.loss.threshold_weights, other.loss.threshold_weights)


@both_heads
def test_the_state_is_tensors_of_the_same_shapes_fitted_or_not(kind):
    new, fitted = (
        {key: value.clone().shape for key, value in m.state_dict().items()} for m in (Model(kind), Model(kind).start())
    )
    assert new == fitted


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.float8_e4m3fn])
def test_casting_the_whole_state_keeps_the_bins_and_the_calibration(dtype):
    model = Model().start()
    restored = loaded({key: value.to(dtype) for key, value in model.state_dict().items()})
    assert_same_bins(restored, model)
    assert restored.head.is_started and restored.loss.calibration.equals(model.loss.calibration)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_averaging_checkpoints_keeps_the_bins_and_drops_their_calibrations(dtype):
    models = [Model().start().step() for _ in range(3)]
    models[0].loss.calibrate(models[0](X), Y)
    states = [model.state_dict() for model in models]
    soup = loaded(
        {key: sum(w * s[key].to(dtype) for w, s in zip((0.6, 0.3, 0.1), states, strict=True)) for key in states[0]}
    )
    assert_same_bins(soup, models[0])
    assert soup.head.is_started and soup.loss.calibration is None


def test_averaging_different_bins_is_refused():
    one, other = Model().start().state_dict(), Model().start(Y * 3).state_dict()
    with pytest.raises(ValueError, match="average of different bins"):
        loaded({key: (one[key] + other[key]) / 2 for key in one})


def test_a_moving_average_of_the_buffers_keeps_the_bins():
    model = Model().start()
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True)
    for _ in range(5):
        average.update_parameters(model.step())
    assert_same_bins(loaded(average.module.state_dict()), model)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_loads_into_a_new_model(tmp_path):
    model, state = Model().start(), Model().state_dict()
    dcp.save(model.state_dict(), checkpoint_id=tmp_path)
    dcp.load(state, checkpoint_id=tmp_path)
    assert_close(loaded(state).loss.decode(loaded(state)(X)).interval(0.8), model.loss.decode(model(X)).interval(0.8))


def tensor_by_tensor(model, new):
    for theirs, ours in zip(*([*each.parameters(), *each.buffers()] for each in (new, model)), strict=True):
        theirs.detach().copy_(ours)
    return new


def from_the_meta_device(model, new):
    return tensor_by_tensor(model, on_meta(type(new.head)).to_empty(device="cpu"))


def assigned(model, new):
    new = on_meta(type(new.head))
    new.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    return new


def on_meta(kind):
    with torch.device("meta"):
        return Model(kind)


def averaged(model, new, **options):
    average = AveragedModel(new, **options)
    for _ in range(3):
        average.update_parameters(model)
    return average.module


@both_heads
@pytest.mark.parametrize(
    "duplicate",
    [
        tensor_by_tensor,
        from_the_meta_device,
        assigned,
        averaged,
        lambda model, new: averaged(model, new, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True),
        lambda model, new: copy.deepcopy(model),
        lambda model, new: pickle.loads(pickle.dumps(model)),
    ],
)
def test_every_way_of_copying_a_linear_layer_gives_the_same_predictions(kind, duplicate):
    model = Model(kind).start().step()
    model.loss.calibrate(model(X), Y)
    other = duplicate(model, Model(kind))
    assert other.head.is_started
    assert_close(other.loss.decode(other(X)).interval(0.8), model.loss.decode(model(X)).interval(0.8))


@both_heads
def test_a_copy_from_before_the_start_that_got_only_the_parameters_is_refused(kind):
    model = Model(kind)
    follower = copy.deepcopy(model).eval()
    trained = nn.utils.parameters_to_vector(model.start().step().parameters())
    nn.utils.vector_to_parameters(trained, follower.parameters())
    with pytest.raises(RuntimeError, match="Copy the buffers too"):
        follower(X)


@pytest.mark.parametrize(
    ("saved", "built", "message"),
    [
        (CrpsLoss(K, bounds=(0, None)), CrpsLoss(K), r"bounds=\(0, None\)"),
        (CrpsLoss(K), CrpsLoss(K, bounds=(0, None)), r"bounds=\(None, None\)"),
        (CornLoss(K), CoralLoss(K), "that of CornLoss"),
        (CrpsLoss(K, num_groups=2), CrpsLoss(K, num_groups=3), "num_groups=2"),
        (CrpsLoss(K, num_groups=2), CrpsLoss(K), "num_groups=2"),
        (CrpsLoss(K), CrpsLoss(K + 1), f"num_classes={K}"),
    ],
)
def test_a_loss_that_was_built_otherwise_refuses_the_state(saved, built, message):
    saved.fit_binner(Y)
    with pytest.raises(ValueError, match=message):
        built.load_state_dict(saved.state_dict())
    assert not built.binner.is_fitted


@both_heads
def test_a_start_on_the_meta_device_does_not_count(kind):
    with torch.device("meta"):
        model = Model(kind)
        model.head.init_from_binner(model.loss.fit_binner(Y))
    with pytest.raises(RuntimeError, match="never initialised"):
        model.to_empty(device="cpu")(X)


@both_heads
def test_a_lazily_loaded_state_as_fsdp_reads_it(kind, tmp_path):
    model, restored = Model(kind).start().step(), Model(kind)
    torch.save(model.state_dict(), tmp_path / "state.pt")
    restored.load_state_dict(_lazy_load(tmp_path / "state.pt"))
    assert_same_bins(restored, model)
    assert restored.head.is_started


@both_heads
def test_a_copy_that_has_trained_is_left_alone_by_its_originals_start(kind):
    template = Model(kind)
    trained = copy.deepcopy(template)
    trained.loss.fit_binner(Y)
    before = trained.step()(X)
    template.start()
    assert torch.equal(trained(X), before) and torch.equal(pickle.loads(pickle.dumps(trained))(X), before)


@both_heads
@pytest.mark.parametrize("compiled", [False, True])
def test_a_head_is_started_by_its_bins_or_by_training_and_not_by_its_values(kind, compiled):
    head = kind(4, K)
    for parameter in head.parameters():
        nn.init.normal_(parameter)
    head(X)
    assert not head.is_started and Model(kind).start().head.is_started
    (torch.compile(head, fullgraph=True, backend="eager") if compiled else head)(X).sum().backward()
    assert head.is_started
    head.reset_parameters()
    assert not head.is_started


@both_heads
@pytest.mark.parametrize("loss", [CoralLoss, CornLoss, CrpsLoss])
def test_a_model_from_the_meta_device_trains_once_it_is_started(kind, loss):
    with torch.device("meta"):
        model = Model(kind, loss)
    for tensor in model.to_empty(device="cpu").state_dict(keep_vars=True).values():
        tensor.data.fill_(torch.nan)
    with pytest.raises(RuntimeError, match="never initialised"):
        model(X)
    assert torch.equal(model.start().step()(X), Model(kind, loss).start().step()(X))


@both_heads
def test_reset_parameters_gives_a_usable_model_and_keeps_the_bins(kind):
    model = Model(kind).start().to_empty(device="cpu")
    model.apply(lambda module: getattr(module, "reset_parameters", lambda: None)())
    assert model.loss(model(X), Y).isfinite()


@both_heads
@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
def test_a_module_that_holds_a_head_and_a_loss_can_be_scripted(kind):
    model = Model(kind).start().step()
    assert_close(torch.jit.script(model)(X), model(X))


@both_heads
def test_a_copy_for_another_target_is_saved_as_not_started(kind):
    model = Model(kind)
    other, restored = copy.deepcopy(model), Model(kind)
    model.start().step()
    restored.load_state_dict(other.state_dict())
    assert not restored.head.is_started
