"""`coral-predict`: write a trained run's predictions for new rows to a CSV file."""

import re
import sys

from omegaconf import DictConfig

from lightning_coral.callbacks.monitors.interval_statistics import as_confidences
from lightning_coral.cli.command import command
from lightning_coral.cli.paths import anchor_paths
from lightning_coral.cli.predicting.rows import predict_rows
from lightning_coral.cli.predicting.stored_run import open_run
from lightning_coral.cli.predicting.table import as_csv
from lightning_coral.files import parse_path, write_new

_SETTING_OF_THE_RUN = re.compile(r"\+?((?:data|model|callbacks)\.[\w.]+=.*)", re.DOTALL)


def main() -> None:
    """Run the command. The run's settings are not among Hydra's defaults, so their overrides need its `++`."""
    for index, argument in enumerate(sys.argv):
        if match := _SETTING_OF_THE_RUN.fullmatch(argument):
            sys.argv[index] = f"++{match[1]}"
    _predict()


@command("predict")
def _predict(config: DictConfig) -> None:
    confidences = as_confidences(config.confidences)
    anchor_paths(config, "run")
    wanted = parse_path(str(config.output_path))

    prediction = predict_rows(open_run(config), config.accelerator)
    written = write_new(wanted, as_csv(prediction, confidences))
    print(f"Predictions:  {written} ({len(prediction):,} rows)")


if __name__ == "__main__":
    main()
