"""Calibrated intervals for chemprop's MPNN, which is not changed.

The molecules come with RDKit. Their property is made up from logP, and is noisier for those with a nitrogen atom.
"""

from pathlib import Path

import lightning as L
import numpy as np
from chemprop import data, models, nn
from rdkit import Chem, RDConfig, rdBase
from rdkit.Chem import Crippen

from lightning_coral import DistributionProbe


def load_molecules(count):
    """Training, validation and test sets, in the ratio 2:1:1."""
    random = np.random.default_rng(0)
    lines = Path(RDConfig.RDDataDir, "NCI/first_5K.smi").read_text().splitlines()
    with rdBase.BlockLogs():
        molecules = [Chem.MolFromSmiles(line.split()[0]) for line in random.permutation(lines)[:count]]
    points = []
    for molecule in filter(None, molecules):
        noise = 60 if any(atom.GetSymbol() == "N" for atom in molecule.GetAtoms()) else 10
        value = 300 + 20 * Crippen.MolLogP(molecule) + random.normal(0, noise)
        points.append(data.MoleculeDatapoint(molecule, y=np.array([value])))
    return [data.MoleculeDataset(part) for part in (points[::2], points[1::4], points[3::4])]


def make_loaders(train, val, test):
    """As chemprop's manual has it: the training and validation targets are standardised, and the test's are not."""
    scaler = train.normalize_targets()
    val.normalize_targets(scaler)
    for dataset in (train, val, test):
        dataset.cache = True
    loaders = [data.build_dataloader(dataset, shuffle=dataset is train) for dataset in (train, val, test)]
    return scaler, *loaders


def make_model(scaler, width=300):
    predictor = nn.RegressionFFN(
        input_dim=width, hidden_dim=width, output_transform=nn.UnscaleTransform.from_standard_scaler(scaler)
    )
    return models.MPNN(nn.BondMessagePassing(d_h=width), nn.MeanAggregation(), predictor, batch_norm=True)


def make_probe(trainer, scaler):
    """The probe predicts in the units of its target, so this undoes the standardisation wherever there is one."""

    def real_target(batch):
        return batch.Y if trainer.testing else batch.Y * scaler.scale_.item() + scaler.mean_.item()

    return DistributionProbe(target=real_target)


def main(count=4000, width=300, epochs=10):
    L.seed_everything(0)
    scaler, train, val, test = make_loaders(*load_molecules(count))
    model = make_model(scaler, width)
    trainer = L.Trainer(max_epochs=epochs, devices=1)
    probe = make_probe(trainer, scaler)
    trainer.callbacks.append(probe)
    trainer.fit(model, train, val)

    lower, upper = probe.predict(model, test).interval(0.9)
    y = test.dataset.Y[:, 0]
    print(f"90% intervals hold {np.mean((lower.numpy() <= y) & (y <= upper.numpy())):.0%} of the test molecules.")


if __name__ == "__main__":
    main()
