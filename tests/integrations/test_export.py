"""A model with its decoding, through `torch.export` and ONNX Runtime."""

import re
from pathlib import Path

import lightning as L
import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lightning_coral import CoralHead, CoralLoss, CornLoss, CrpsLoss, DistributionProbe, MixtureHead

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(500, 4, generator=GENERATOR)
SKEWED = X[:, 0].exp() * (X[:, 1] > -0.5)
RECIPES = {
    "mixture": lambda: (MixtureHead(4), CrpsLoss(), SKEWED),
    "coral": lambda: (CoralHead(4), CoralLoss(), X[:, 0]),
    "corn": lambda: (nn.Linear(4, 14), CornLoss(), SKEWED),
    "rating": lambda: (MixtureHead(4, 3), CoralLoss(classes=[0, 1, 2]), SKEWED.round().clamp(max=2)),
}


class Served(nn.Module):
    def __init__(self, head, loss):
        super().__init__()
        self.head, self.loss = head, loss

    def forward(self, x):
        prediction = self.loss.decode(self.head(x))
        prediction = prediction.uncalibrated() if self.loss.calibration is None else prediction
        quantiles, cdf = prediction.quantile([0.01, 0.5, 0.99]), prediction.cdf([-3.0, 0.0, 1.0, 30.0])
        return prediction.value, quantiles, prediction.quantile(0.3), cdf, *prediction.interval(0.8), prediction.label


@pytest.mark.parametrize("recipe", RECIPES)
def test_onnx_runtime_gives_the_same_numbers_for_any_batch(recipe):
    torch.manual_seed(0)
    head, loss, target = RECIPES[recipe]()
    getattr(head, "init_from_binner", lambda binner: None)(loss.fit_binner(target))
    optimizer = torch.optim.Adam(head.parameters(), 0.03)
    for _ in range(60):
        optimizer.zero_grad()
        loss(head(X), target).backward()
        optimizer.step()
    if recipe != "coral":
        loss.calibrate(head(X), target.roll(1))
    model = Served(head, loss).eval()
    program = torch.export.export(model, (X[:7],), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    session = onnxruntime.InferenceSession(torch.onnx.export(program, verbose=False).model_proto.SerializeToString())
    for x in (X[:1], X):
        expected = [part.detach() for part in model(x)]
        assert_close(list(program.module()(x)), expected, rtol=1e-4, atol=1e-4)
        assert_close(list(map(torch.from_numpy, session.run(None, {"x": x.numpy()}))), expected, rtol=1e-3, atol=1e-3)


def test_an_exported_head_stays_short_of_certainty_far_from_the_data():
    torch.manual_seed(0)
    head, far = MixtureHead(4).eval(), 30 * X
    session = onnxruntime.InferenceSession(
        torch.onnx.export(head, (far,), verbose=False).model_proto.SerializeToString()
    )
    logits = torch.from_numpy(session.run(None, {"features": far.numpy()})[0])
    assert logits.isfinite().all() and logits.max() > 13
    assert_close(logits.sigmoid(), head(far).detach().sigmoid(), rtol=0, atol=1e-2)


class ServedRows(Served):
    def forward(self, x, offset, scale, group):
        prediction = self.loss.decode(self.head(x), offset=offset, scale=scale, group=group)
        calibrated = prediction.calibrated()
        return prediction.value, *prediction.interval(0.8), calibrated.quantile(0.9), calibrated.cdf(5.0)


def test_offsets_scales_groups_and_bounds_are_exported():
    loss, y = CrpsLoss(16, num_groups=2, bounds=(0, None)), (5 * SKEWED).round()
    row = {"offset": X[:, 2].abs(), "scale": X[:, 3].abs() + 0.5, "group": (X[:, 1] > 0).long()}
    loss.fit_binner(y, offset=row["offset"], scale=row["scale"])
    model, inputs = ServedRows(loss.make_head(4), loss).eval(), {"x": X} | row
    loss.calibrate(model.head(X), y, **row)
    row["scale"][:2] = torch.tensor([0, -1])
    shapes = [{0: torch.export.Dim("batch")}] * 4
    program = torch.export.export(model, tuple(x[:7] for x in inputs.values()), dynamic_shapes=shapes)
    session = onnxruntime.InferenceSession(torch.onnx.export(program, verbose=False).model_proto.SerializeToString())
    served = session.run(None, {name: x.numpy() for name, x in inputs.items()})
    expected = [part.detach() for part in model(**inputs)]
    assert_close(list(map(torch.from_numpy, served)), expected, rtol=1e-3, atol=1e-3, equal_nan=True)


class Plain(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 16), nn.SiLU(), nn.Linear(16, 1))

    def forward(self, x):
        return self.net(x)

    def validation_step(self, batch):
        self(batch[0])


class ServedProbe(nn.Module):
    def __init__(self, wrapped):
        super().__init__()
        self.wrapped = wrapped

    def forward(self, x):
        prediction = self.wrapped(x)
        return prediction.value, *prediction.interval(0.9)


def test_a_model_with_its_probe_is_exported_with_an_interval():
    torch.manual_seed(0)
    model, y = Plain(), SKEWED + X[:, 2]
    probe = DistributionProbe().fit(model, [(X[:300], y[:300])], [(X[300:], y[300:])])
    program = torch.export.export(
        ServedProbe(probe.wrap(model)).eval(), (X[:7],), dynamic_shapes=[{0: torch.export.Dim("batch")}]
    )
    session = onnxruntime.InferenceSession(torch.onnx.export(program, verbose=False).model_proto.SerializeToString())
    for x in (X[:1], X):
        prediction = probe.predict(model, [x])
        served = list(map(torch.from_numpy, session.run(None, {"x": x.numpy()})))
        assert_close(served, [prediction.value, *prediction.interval(0.9)], rtol=1e-3, atol=1e-3)


def test_the_manuals_example_serves_the_readmes_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    names = {"__name__": "manual"}
    readme, manual = (
        re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / page).read_text("utf-8"), re.DOTALL)
        for page in ("README.md", "docs/deployment.md")
    )
    exec(readme[0].partition("model = Regressor()")[0] + readme[1] + manual[0], names)
    served = [torch.from_numpy(names[name]) for name in ("mean", "quantiles", "below_3", "lower", "upper")]
    assert_close(served, [part.detach() for part in names["served"](names["x"][:100])], rtol=1e-3, atol=1e-3)
