"""A job as a Hydra application that keeps its runs apart, and ends a user's mistake with a short message."""

import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from functools import wraps

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from hydra.utils import get_original_cwd
from omegaconf import DictConfig, OmegaConf

from lightning_coral.cli.checks import check_experiment
from lightning_coral.cli.errors import folder_message, short_message
from lightning_coral.cli.folders import new_folder
from lightning_coral.cli.hydra_fixes import mend_hydra
from lightning_coral.cli.paths import anchor_paths, quote_paths
from lightning_coral.cli.results import held_by_job
from lightning_coral.cli.sweeps import FailedJob, is_sweep, worst_objective

Job = Callable[[DictConfig], float | None]

OmegaConf.register_new_resolver("lightning_coral.new_folder", new_folder, use_cache=True, replace=True)
mend_hydra()  # on import, so that it holds where a launcher unpickles a job and composes its config


def command(config_name: str) -> Callable[[Job], Callable[[], None]]:
    """Like `hydra.main`, on one of our configs. The exit status is 0 only if every job finished."""
    _silence_lightning()  # on import, which is all that a spawned rank repeats

    def decorate(job: Job) -> Callable[[], None]:
        return lambda: _Application(job).run(config_name)

    return decorate


class _Application:
    """One call of a command, with its job or its sweep of jobs."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._full_error = os.environ.get("HYDRA_FULL_ERROR", "")
        self._n_jobs = 0

    def run(self, config_name: str) -> None:
        FailedJob.messages.clear()
        sys.argv[1:] = quote_paths(sys.argv[1:])
        task = wraps(self._job)(lambda config: self._run_job(config))  # Hydra names the job after its module
        try:
            with env_override({"HYDRA_FULL_ERROR": "1"}):  # so that Hydra leaves the errors to us
                hydra.main("pkg://lightning_coral.conf", config_name, version_base="1.3")(task)()
        except Exception as error:
            message = short_message(error)
            if not message and not self._n_jobs:
                message = folder_message(error)
            if self._full_error or not message:
                raise
            sys.exit(message)
        if FailedJob.messages:
            sys.exit(self._describe_failures())

    def _describe_failures(self) -> str:
        total = self._n_jobs or "the"  # jobs in other processes are not counted
        lines = [f"Error: {len(FailedJob.messages)} of {total} jobs failed."]
        lines += [f"Job {number}: {message}" for number, message in sorted(FailedJob.messages.items())]
        return "\n".join(lines)

    def _run_job(self, config: DictConfig) -> float | None:
        self._n_jobs += 1
        if get_original_cwd() not in sys.path:
            sys.path.append(get_original_cwd())  # so that `_target_` finds the user's modules
        try:
            with held_by_job, env_override({"HYDRA_FULL_ERROR": self._full_error}):
                check_experiment(config)
                anchor_paths(config, "ckpt_path", "runs")
                return self._job(config)
        except Exception as error:
            if not is_sweep():
                raise
            message = short_message(error)
            if self._full_error or not message:
                traceback.print_exc()
            else:
                print(message, file=sys.stderr)
            return FailedJob(worst_objective(), HydraConfig.get().job.num, message or repr(error))


def _silence_lightning() -> None:
    """Drop Lightning's adverts, and the deprecation warnings that its own code draws from other packages."""
    for package in ("lightning.pytorch", "pytorch_lightning"):
        logger = logging.getLogger(f"{package}.utilities.rank_zero")
        logger.addFilter(lambda record: "Tip:" not in record.getMessage())
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"(pytorch_)?lightning\.")
