"""A prediction as the text of a CSV file."""

import csv
import io
from collections.abc import Sequence

import numpy as np

from lightning_coral.ordinal import OrdinalPrediction


def as_csv(prediction: OrdinalPrediction, confidences: Sequence[float]) -> bytes:
    """A line for each target: where it is, its mean and median, and the ends of its intervals."""
    values = {"mean": prediction.value, "median": prediction.quantile(0.5)}
    for confidence in confidences:
        percent = f"{100 * confidence:.10g}"
        values[f"lower_{percent}"], values[f"upper_{percent}"] = prediction.interval(confidence)

    row, *further_axes = np.indices(values["mean"].shape)
    columns = {"row": row} | {f"index_{axis}": index for axis, index in enumerate(further_axes, start=1)}
    columns |= {name: tensor.detach().numpy() for name, tensor in values.items()}

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*(column.flat for column in columns.values()), strict=True))
    return text.getvalue().encode()
