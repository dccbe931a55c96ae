"""Two faults of Hydra 1.3. Only a process that runs one of our commands, or one of their jobs, has them mended."""

import argparse
from typing import Any

from hydra.plugins.config_source import ConfigSource


def mend_hydra() -> None:
    """Let Hydra start on Python 3.14, and find the `# @package` header behind a byte-order mark."""
    parser: Any = argparse.ArgumentParser
    parser._check_help = lambda *_: None  # since 3.14 it refuses a help that is no string, and one of Hydra's is none
    source: Any = ConfigSource
    read_header = source._get_header_dict
    source._get_header_dict = staticmethod(lambda text: read_header(text.removeprefix("\N{BYTE ORDER MARK}")))
