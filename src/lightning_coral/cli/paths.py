"""Paths among the settings: they are typed as in any shell, and start from where the command was typed."""

import os
import re
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import OverrideParseException
from hydra.utils import to_absolute_path
from omegaconf import DictConfig, OmegaConf

from lightning_coral.cli.settings import as_literal

_UNQUOTED_OVERRIDE = re.compile(r"""(\+*\w[\w.]*)=([^'"\[{].*)""")


def quote_paths(arguments: list[str]) -> list[str]:
    """Quote the paths that Hydra's grammar refuses, such as `ckpt_path=epoch=4-step=45.ckpt`."""
    is_sweep = "-m" in arguments or "--multirun" in arguments
    return [_quote(argument, is_sweep=is_sweep) for argument in arguments]


def _quote(argument: str, *, is_sweep: bool) -> str:
    match = _UNQUOTED_OVERRIDE.fullmatch(argument)
    if not match or _is_override(argument):
        return argument
    key, value = match.groups()
    paths = value.split(",") if is_sweep else [value]
    # Unlike `Path`'s methods, these functions take any text.
    all_exist = all(map(os.path.exists, map(os.path.expanduser, paths)))
    if not key.endswith(("path", "dir", "runs")) and not all_exist:
        return argument
    quoted = [QuotedString(path, Quote.single).with_quotes() for path in paths]
    return f"{key}={','.join(quoted)}"


def _is_override(argument: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([argument])
    except OverrideParseException:
        return False
    return True


def anchor_paths(config: DictConfig, *keys: str) -> None:
    """With `hydra.job.chdir`, let these relative paths start from the original folder, unless they lead somewhere."""
    if not HydraConfig.get().job.chdir:
        return
    for key in keys:
        value = OmegaConf.select(config, key)
        if not isinstance(value, str | int | float):
            continue
        path = Path(str(value)).expanduser()
        if not path.exists():
            OmegaConf.update(config, key, as_literal(to_absolute_path(str(path))))
