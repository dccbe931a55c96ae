"""How well each head starts at a fine-tuning rate: a small pretrained text model prices diamonds from a description.

Prints a Markdown table of the errors as training goes on.
"""

import argparse
import csv
from functools import partial
from pathlib import Path

import torch
from table_accuracy import scores
from table_methods import MSE, OURS, PEERS, RECIPE, Ours
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup

from lightning_coral import CornLoss

CORN = "linear head, CornLoss"
METHODS = OURS | PEERS
METHODS[CORN] = partial(Ours, loss=partial(CornLoss, 50))
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RATE, STEPS, BATCH_SIZE, SCORED_AT, N_HELD_OUT = 5e-5, 300, 16, (50, 100, 300), 1000


def fine_tune(name: str, texts: list[str], price: torch.Tensor, split: str, seed: int) -> list[dict[str, float]]:
    """The held-out errors after each of `SCORED_AT` steps. The head has the same learning rate as the text model."""
    torch.manual_seed(seed)
    valid, test, train = torch.randperm(len(price)).tensor_split([N_HELD_OUT, 2 * N_HELD_OUT])
    batches, held_out = train.split(BATCH_SIZE)[:STEPS], valid if split == "valid" else test
    tokenizer, encoder = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    method = METHODS[name](price[train], encoder.config.hidden_size)
    optimizer = torch.optim.AdamW([*encoder.parameters(), *method.parameters()], lr=RATE, fused=True)
    schedule, errors = get_linear_schedule_with_warmup(optimizer, STEPS // 10, STEPS), []

    def features(rows: torch.Tensor) -> torch.Tensor:
        tokens = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
        return encoder(**tokens).last_hidden_state[:, 0]

    for step, rows in enumerate(batches, start=1):
        encoder.train()
        optimizer.zero_grad()
        method(features(rows), price[rows]).backward()
        optimizer.step()
        schedule.step()
        if step in SCORED_AT:
            encoder.eval()
            with torch.no_grad():
                errors.append(scores(*method.predict(features(held_out)), price[held_out], whole=False))
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds diamonds.csv")
    parser.add_argument("--methods", nargs="+", default=[RECIPE, MSE, CORN], choices=METHODS)
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="choose designs on valid")
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    torch.set_num_threads(1)
    with (args.folder / "diamonds.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    texts = ["{carat} carat {cut} {color} {clarity}".format_map(row) for row in rows]
    price = torch.tensor([float(row["price"]) for row in rows])
    print("| MAE (RMSE) in dollars |", " | ".join(f"{step} steps" for step in SCORED_AT), "|")
    print("| --- " * (len(SCORED_AT) + 1) + "|")
    for name in args.methods:
        runs = [fine_tune(name, texts, price, args.split, seed) for seed in range(args.seeds)]
        means = [[sum(seed[m] for seed in at) / args.seeds for m in ("mae", "rmse")] for at in zip(*runs, strict=True)]
        print(f"| {name} |", " | ".join(f"{mae:.0f} ({rmse:.0f})" for mae, rmse in means), "|", flush=True)


if __name__ == "__main__":
    main()
