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
    is_sweep = bool({"-m", "--multirun"} & set(arguments))

    def quote(argument: str) -> str:
        if match := _UNQUOTED_OVERRIDE.fullmatch(argument):
            try:
                OverridesParser.create().parse_overrides([argument])
            except OverrideParseException:
                key, paths = match[1], match[2].split(",") if is_sweep else [match[2]]
                if key.endswith(("path", "dir", "runs")) or all(map(os.path.exists, map(os.path.expanduser, paths))):
                    return f"{key}={','.join(QuotedString(path, Quote.single).with_quotes() for path in paths)}"
        return argument

    return list(map(quote, arguments))


def anchor_paths(config: DictConfig, *keys: str) -> None:
    """With `hydra.job.chdir`, let these relative paths start from the original folder, unless they lead somewhere."""
    for key in keys if HydraConfig.get().job.chdir else ():
        value = OmegaConf.select(config, key)
        if isinstance(value, str | int | float) and not (path := Path(str(value)).expanduser()).exists():
            OmegaConf.update(config, key, as_literal(to_absolute_path(str(path))))
