"""Our heads and losses inside a Hugging Face model, which is built on the meta device and saved as safetensors."""

import runpy
from pathlib import Path

import lightning as L
import pytest
import torch
from callbacks.harness import fit
from safetensors.torch import load_model, save_model
from torch.testing import assert_close
from transformers import BertConfig, BertModel, BertTokenizer

from lightning_coral import BinnerWarmup, CoralHead, CoralLoss, CrpsLoss, MixtureHead

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "scripts/examples/hugging_face.py")
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "flat", "with", "rooms", *"123456"]
TOKENIZER = BertTokenizer({word: index for index, word in enumerate(WORDS)})


class WithCoral(EXAMPLE["BertForScores"]):
    def __init__(self, config):
        super().__init__(config)
        self.head, self.ordinal_loss = CoralHead(16, 6), CoralLoss(6, class_weights=[1, 1, 1, 1, 1, 2])


@pytest.fixture
def pretrained(tmp_path):
    L.seed_everything(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=len(WORDS), initializer_range=0.2, **sizes)).save_pretrained(tmp_path / "tiny")
    TOKENIZER.save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"


@torch.no_grad()
def predicted(model):
    """The medians and the intervals for one to six rooms."""
    tokens = TOKENIZER([f"a flat with {n} rooms" for n in range(1, 7)], return_tensors="pt")
    prediction = model.eval().predict(tokens["input_ids"], tokens["attention_mask"])
    prediction = prediction.uncalibrated() if model.ordinal_loss.calibration is None else prediction
    return prediction.quantile(0.5), *prediction.interval(0.8)


def test_the_example_learns_and_its_saved_model_keeps_the_head_the_bins_and_the_calibration(pretrained, tmp_path):
    model = EXAMPLE["main"](pretrained, tmp_path / "saved", lr=1e-2)
    assert_close(predicted(model)[0], 50_000 * (torch.arange(1, 7) / 2).exp(), rtol=0.4, atol=0)
    restored, halved = (
        type(model).from_pretrained(tmp_path / "saved", dtype=d) for d in (torch.float32, torch.bfloat16)
    )
    assert_close(predicted(restored), predicted(model))
    assert restored.head.is_started and halved.ordinal_loss.binner.to_dict() == model.ordinal_loss.binner.to_dict()


def test_a_new_coral_head_trains_after_from_pretrained(pretrained, tmp_path):
    model, data = (
        WithCoral.from_pretrained(pretrained),
        torch.utils.data.DataLoader(EXAMPLE["flats"](TOKENIZER, 800), 16),
    )
    fit(data, BinnerWarmup("price"), module=EXAMPLE["FineTuning"](model, 1e-2))
    medians = predicted(model)[0]
    assert medians[-1] > 3 * medians[0] > 0
    model.save_pretrained(tmp_path / "saved")
    assert_close(predicted(WithCoral.from_pretrained(tmp_path / "saved")), predicted(model))


def test_safetensors_keeps_the_bins(tmp_path):
    saved, restored = (torch.nn.ModuleList([MixtureHead(2), CrpsLoss()]) for _ in range(2))
    saved[0].init_from_binner(saved[1].fit_binner(torch.randn(100)))
    save_model(saved, tmp_path / "model.safetensors")
    load_model(restored, tmp_path / "model.safetensors")
    assert restored[1].binner.to_dict() == saved[1].binner.to_dict() and restored[0].is_started
