"""A job as a Hydra application whose user's mistakes end in a short message."""

import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from functools import wraps

import hydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig

Job = Callable[[DictConfig], None]


def command(config_name: str) -> Callable[[Job], Callable[[], None]]:
    """Like `hydra.main`, on one of our configs."""
    _silence_lightning()  # on import, which is all that a spawned rank repeats

    def decorate(job: Job) -> Callable[[], None]:
        application = hydra.main("pkg://lightning_coral.conf", config_name, version_base="1.3")(_with_short_errors(job))

        def main() -> None:
            try:
                application()
            except SystemExit as stop:  # Hydra names a key that does not exist, but not those that do.
                section = getattr(getattr(stop.__context__, "__cause__", None), "parent_node", None)
                if isinstance(section, DictConfig):
                    print(f"The keys there are {list(section)}.", file=sys.stderr)
                raise

        return main

    return decorate


def _silence_lightning() -> None:
    """Drop Lightning's adverts, and the deprecation warnings that its own code draws from other packages."""
    for logger in map(
        logging.getLogger, ("lightning.pytorch.utilities.rank_zero", "pytorch_lightning.utilities.rank_zero")
    ):
        logger.addFilter(lambda record: "Tip:" not in record.getMessage())
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"(pytorch_)?lightning\.")


def _with_short_errors(job: Job) -> Job:
    """End with the message alone if this library refuses something. A fault in other code keeps its traceback."""

    @wraps(job)
    def run(config: DictConfig) -> None:
        try:
            job(config)
        except (ValueError, OSError, RuntimeError, InstantiationException) as error:
            cause = error.__cause__ or error if isinstance(error, InstantiationException) else error
            *_, (frame, _) = traceback.walk_tb(cause.__traceback__)
            if os.environ.get("HYDRA_FULL_ERROR") or not frame.f_globals["__name__"].startswith("lightning_coral."):
                raise
            sys.exit(f"Error: {cause}")

    return run
