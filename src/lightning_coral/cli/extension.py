"""How a model or a data set adds to `coral-train`."""

from lightning.pytorch import Callback
from omegaconf import DictConfig


class Extension:
    """Additions to `coral-train`. Subclass it, and name the class with `+extensions.mine._target_=my.Extension`."""

    results: tuple[str, ...] = ()
    """Patterns of the files that it writes to the run folder. They are set aside when the folder is used again."""

    def prepare(self, config: DictConfig) -> None:
        """Check or change the settings, on every rank, before anything is built from them.

        Args:
            config: The job's whole config.
        """

    def callbacks(self) -> list[Callback]:
        """Callbacks to add to the Trainer. Unlike those in the config, they do not count among the run's settings."""
        return []

    def table(self, metrics: dict[str, float]) -> list[str]:
        """The lines to print after the run, in place of the plain list of values.

        Args:
            metrics: The content of `metrics.json`.
        """
        return []
