"""Fine-tune a pretrained BERT to predict a score, save it as a Hugging Face model, and load it again.

python hugging_face.py sentence-transformers/all-MiniLM-L6-v2 saved_model
"""

import sys

import lightning as L
import torch
from torch.utils.data import DataLoader, StackDataset
from transformers import AutoTokenizer, BertModel, BertPreTrainedModel

from lightning_coral import BinnerWarmup, CrpsLoss, IntervalCalibration, MixtureHead


class BertForScores(BertPreTrainedModel):
    """The loss is part of the model, so that `save_pretrained` keeps its bins and its calibration."""

    def __init__(self, config):
        super().__init__(config)
        self.bert = BertModel(config, add_pooling_layer=False)
        self.head = MixtureHead(config.hidden_size)
        self.ordinal_loss = CrpsLoss()
        self.post_init()

    def forward(self, input_ids, attention_mask):
        return self.head(self.bert(input_ids, attention_mask).last_hidden_state[:, 0])

    def predict(self, input_ids, attention_mask):
        return self.ordinal_loss.decode(self(input_ids, attention_mask))


class FineTuning(L.LightningModule):
    def __init__(self, model, lr):
        super().__init__()
        self.model, self.lr = model.train(), lr

    def training_step(self, batch):
        return self.model.ordinal_loss(self.model(batch["input_ids"], batch["attention_mask"]), batch["price"])

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), self.lr)


def flats(tokenizer, count):
    """Made-up advertisements, whose price grows with the number of rooms."""
    rooms = torch.randint(1, 7, (count,))
    tokens = tokenizer([f"a flat with {n} rooms" for n in rooms.tolist()], padding=True, return_tensors="pt")
    price = 50_000 * (rooms / 2 + 0.1 * torch.randn(count)).exp()
    return StackDataset(input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"], price=price)


def main(pretrained, folder, lr=5e-5):
    L.seed_everything(0)
    tokenizer, model = AutoTokenizer.from_pretrained(pretrained), BertForScores.from_pretrained(pretrained)
    train, val = (DataLoader(flats(tokenizer, count), batch_size=16) for count in (1600, 200))
    callbacks = [BinnerWarmup(target="price"), IntervalCalibration()]
    trainer = L.Trainer(max_epochs=1, devices=1, callbacks=callbacks, logger=False, enable_checkpointing=False)
    trainer.fit(FineTuning(model, lr), train, val)
    model.save_pretrained(folder)

    tokens = tokenizer(["a flat with 4 rooms"], return_tensors="pt")
    with torch.no_grad():
        prediction = BertForScores.from_pretrained(folder).predict(tokens["input_ids"], tokens["attention_mask"])
    print("Four rooms cost between {:,.0f} and {:,.0f}.".format(*map(float, prediction.interval(0.8))))
    return model


if __name__ == "__main__":
    main(*sys.argv[1:])
