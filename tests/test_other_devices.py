"""What Apple's MPS and CUDA graphs need, checked on a CPU."""

from pathlib import Path

import pytest
import torch
from callbacks.harness import RowModel, fit, row_loader, series, trainer
from callbacks.references import logged
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lightning_coral import (
    BinnerWarmup,
    CoralLoss,
    CornLoss,
    CrpsLoss,
    IntervalCalibration,
    OrdinalMonitor,
    OrdinalPrediction,
    coral_loss,
)
from lightning_coral.callbacks import loss_calls

MPS_OPERATORS = set(Path(__file__).with_name("mps_operators.txt").read_text().rpartition("---")[2].split())
ACCELERATOR = torch.device("cpu", 0)
ANSWERS = {torch.Tensor.device.__get__: ACCELERATOR, torch.Tensor.is_cpu.__get__: False}
ROWS = series(300)
ROWS |= {"weight": ROWS["x"][..., 2].abs(), "censored": ROWS["x"][..., 1] > 1.5, "mask": ROWS["x"][..., 1] > -2}


class Device(TorchDispatchMode):
    """Follows the tensors that would lie on an accelerator, and notes the operators and dtypes that touch them."""

    def __init__(self):
        super().__init__()
        self.storages, self.used = {}, set()

    def hold(self, tensors):
        self.storages |= {id(x.untyped_storage()): x.untyped_storage() for x in tensors}

    def holds(self, tensor):
        return id(tensor.untyped_storage()) in self.storages

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        inputs, outputs = ([x for x in tree_leaves(side) if torch.is_tensor(x)] for side in ((args, kwargs), result))
        if any(map(self.holds, inputs)):
            self.hold(outputs)
            name = operator.overloadpacket.__name__
            self.used.add(name if name in MPS_OPERATORS else operator.__name__)
            self.used |= {f"{operator} in float64" for x in inputs + outputs if x.dtype == torch.float64 and x.ndim}
        return result


class Moves(TorchFunctionMode):
    """Lets tensors tell that they are on the device, be made there, and move to it and back."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in ANSWERS and self.device.holds(args[0]):
            return ANSWERS[function]
        result, given = function(*args, **(kwargs or {})), [*args[1:], *(kwargs or {}).values()]
        places = [x.device if torch.is_tensor(x) and not self.device.holds(x) else x for x in given]
        places = [ACCELERATOR if torch.is_tensor(x) else x for x in places] if function is torch.Tensor.to else given
        places = [str(x) for x in places if isinstance(x, str | torch.device)]
        if str(ACCELERATOR) in places and torch.is_tensor(result):
            self.device.hold([result := result.clone()])
        elif function is torch.Tensor.cpu or (function is torch.Tensor.to and "cpu" in places):
            self.device.storages.pop(id((result := result.clone()).untyped_storage()), None)
        return result


@pytest.mark.parametrize("kind", [CrpsLoss, CoralLoss, CornLoss])
def test_training_validation_and_prediction_use_only_what_mps_has(kind, monkeypatch):
    module, device = RowModel(), Device()
    module.loss = kind(num_groups=2, class_weights="balanced", bounds=(-1e5, None))
    module.loss.fit_binner(ROWS["y"].round(), offset=ROWS["offset"], scale=ROWS["scale"])
    module.head, step = module.loss.make_head(3), module.step
    module.step = lambda batch: device.hold(batch.values()) or step(batch)
    module.configure_optimizers = lambda: torch.optim.SGD(module.parameters(), 0.01)
    monkeypatch.setattr(loss_calls, "_EXACT_PER_CALL", 300)  # so that the first batch is sampled, and the last is not
    device.hold(module.parameters())
    with device, Moves(device):
        data, callbacks = row_loader(ROWS), (BinnerWarmup(), OrdinalMonitor(), IntervalCalibration())
        fit(data, *callbacks, module=module, val=data, inference_mode=False, num_sanity_val_steps=0)
        rows = {name: column.clone() for name, column in ROWS.items()}
        device.hold(rows.values())
        coral_loss(module(rows["x"]), rows["group"], class_weights=[1] * module.loss.num_classes).backward()
        plain = module.predict_step(rows)[:5]
        for prediction in (plain, plain.calibrated(), OrdinalPrediction.average([plain, plain])):
            distribution = prediction.distribution()
            results = prediction.value, prediction.probs, prediction.label, prediction.cdf(1), *prediction.interval(0.8)
            assert all(map(device.holds, (*results, distribution.log_prob(distribution.sample()))))
    assert len(device.used) > 50 and not device.used - MPS_OPERATORS, " ".join(sorted(device.used - MPS_OPERATORS))


def reusing_buffers(graph, example_inputs):
    """A compiler that writes each call's results over the last one's, as CUDA graphs do."""
    buffers = []

    def run(*inputs):
        results = graph(*inputs)
        buffers[:] = buffers or [result.detach().clone() for result in results]
        return [buffer.copy_(result) for buffer, result in zip(buffers, results, strict=True)]

    return run


def test_a_compiler_that_reuses_its_buffers_changes_no_value():
    outcomes = []
    for backend in (None, reusing_buffers):
        torch.compiler.reset()
        module, run = RowModel(), trainer(OrdinalMonitor(), IntervalCalibration())
        module.loss.fit_binner(ROWS["y"], offset=ROWS["offset"], scale=ROWS["scale"])
        module.step = torch.compile(module.step, backend=backend, fullgraph=True) if backend else module.step
        run.validate(module, row_loader(ROWS, 50), verbose=False)
        outcomes.append((logged(run, "val/"), module.predict_step(ROWS).interval(0.8)))
    torch.testing.assert_close(*outcomes)
