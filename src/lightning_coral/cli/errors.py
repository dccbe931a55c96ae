"""Short messages for the errors that a user can mend. A fault in other code keeps its traceback."""

import errno
import os
import traceback
from collections.abc import Iterator

from hydra.errors import CompactHydraException, InstantiationException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

MISSING_HEADER = (
    "An experiment file must have `# @package _global_` as its first line, with no `---` or other comment above it."
)
_READS_CONFIGS = "hydra._internal.core_plugins.file_config_source"
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def short_message(error: BaseException) -> str | None:
    """The cause and the remedy, or None if the error needs its traceback."""
    # By its text, because torch wraps this error in another, and a spawned rank sends only the text.
    for reason in _causes(error):
        if any(text in str(reason) for text in _NO_ROOM):
            last_line = str(reason).strip().splitlines()[-1]
            return (
                f"Error: The disk is full: {last_line}. Free some space, or move the results with "
                "hydra.run.dir (hydra.sweep.dir in a sweep)."
            )

    cause = error
    if isinstance(error, InstantiationException) and error.__cause__:
        cause = error.__cause__
    frames = [frame for frame, _ in traceback.walk_tb(cause.__traceback__)]
    modules = [frame.f_globals.get("__name__", "") for frame in frames]
    if isinstance(cause, UnicodeDecodeError) and _READS_CONFIGS in modules:
        path = frames[modules.index(_READS_CONFIGS)].f_locals.get("full_path", "A config file")
        return f"Error: {path} is not in UTF-8. Save it again with that encoding."
    if isinstance(cause, ValueError | OSError | RuntimeError) and modules[-1].startswith("lightning_coral."):
        return f"Error: {cause}"
    if isinstance(error, CompactHydraException):
        return "\n".join(_explain_hydras(error))
    return None


def folder_message(error: BaseException) -> str | None:
    """The message for a run folder that Hydra could not make or write to before the job began."""
    for cause in _causes(error):
        if getattr(cause, "filename", None):
            return f"Error: Cannot start the run: {cause}. Give another hydra.run.dir (hydra.sweep.dir in a sweep)."
    return None


def _explain_hydras(error: CompactHydraException) -> Iterator[str]:
    yield str(error)
    if isinstance(error.__cause__, OmegaConfBaseException):
        yield str(error.__cause__)
        section = error.__cause__.parent_node
        if isinstance(section, DictConfig):
            yield f"The keys there are {list(section)}."
    if "@experiment" in str(error):  # where the groups that a file without the header overrides end up
        yield MISSING_HEADER
    yield "Set HYDRA_FULL_ERROR=1 for a traceback."


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
