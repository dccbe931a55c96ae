"""The Markdown tables of `table_accuracy.py`'s results."""

import numpy as np
from table_methods import DLORDINAL, MSE, OURS, PEERS, QUANTILES, RECIPE
from tables import RATINGS, TABLES

LIGHTGBM = "LightGBM"
HEADLINES = {"mae": ("MAE", MSE), "rmse": ("RMSE", MSE), "crps": ("CRPS", QUANTILES)}
POINT_METHODS = (MSE, "L1 regression", LIGHTGBM)  # they predict no distribution, so they have no CRPS to compare


def mean_over_seeds(results: list[dict], split: str, method: str, table: str, measure: str) -> float:
    values = [run[split][measure] for run in results if (run["method"], run["table"]) == (method, table)]
    return np.mean(values) if values else np.nan


def ratios(results: list[dict], split: str, method: str, measure: str) -> np.ndarray:
    """For each table, the method's error over that of the measure's reference."""
    reference = HEADLINES[measure.removesuffix("_rounded")][1]
    if measure.startswith("crps") and method in POINT_METHODS:
        return np.full(len(TABLES), np.nan)
    errors = [[mean_over_seeds(results, split, m, table, measure) for table in TABLES] for m in (method, reference)]
    return np.divide(*errors)


def geometric_mean(values: np.ndarray) -> float:
    return np.exp(np.log(values).mean())


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row).replace("nan", ""), "|")


def print_report(results: list[dict], split: str) -> None:
    def value(method, table, measure, part=split):
        return mean_over_seeds(results, part, method, table, measure)

    measures = [*HEADLINES, "mae_rounded", "crps_rounded"]
    rows = [
        [method, *(f"{geometric_mean(ratios(results, split, method, measure)):.3f}" for measure in measures)]
        for method in (*OURS, *PEERS, LIGHTGBM)
    ]
    print_table(["method", "MAE", "RMSE", "CRPS", "MAE, rounded", "CRPS, rounded"], rows)

    def lowest(methods, table, measure, part=split):
        return min(methods, key=lambda method: np.nan_to_num(value(method, table, measure, part), nan=np.inf))

    rows = []
    for table in TABLES:
        peers = [*PEERS, lowest(DLORDINAL, table, "crps", "valid")] if table in RATINGS else PEERS
        row = [table, *(number(value(RECIPE, table, measure)) for measure in HEADLINES)]
        for measure in ("crps", "crps_rounded"):
            best = lowest(peers, table, measure)
            row.append(f"{value(RECIPE, table, measure) / value(best, table, measure):.3f} ({best})")
        rows.append(row + [f"{value(RECIPE, table, m) / value(LIGHTGBM, table, m):.2f}" for m in ("mae", "rmse")])
    header = ["table", "MAE", "RMSE", "CRPS", "CRPS over the best peer's", "the same, rounded"]
    print_table([*header, "MAE over LightGBM's", "RMSE over LightGBM's"], rows)

    pairs = [(table, method) for table in RATINGS for method in (RECIPE, lowest(DLORDINAL, table, "crps", "valid"))]
    rows = [
        [table, method, *(f"{value(method, table, measure):.3f}" for measure in HEADLINES)] for table, method in pairs
    ]
    print_table(["table", "method", "MAE", "RMSE", "CRPS"], rows)

    if split == "test":
        rows = [[table] for table in TABLES]
        for row, confidence in ((row, confidence) for row in rows for confidence in (0.8, 0.9)):
            coverage, width = (
                [value(method, row[0], f"{measure}_{confidence}") for method in (RECIPE, QUANTILES)]
                for measure in ("coverage", "width")
            )
            row += [f"{coverage[0]:.1%} ({coverage[1]:.1%})", f"{number(width[0])} ({number(width[1])})"]
        print_table(["table", "80%: coverage", "80%: width", "90%: coverage", "90%: width"], rows)
