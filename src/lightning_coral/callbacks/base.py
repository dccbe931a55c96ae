"""The base of this library's callbacks."""

from typing import TYPE_CHECKING

import lightning.pytorch

if TYPE_CHECKING:  # the hooks are annotated with the classes of `lightning` alone
    from builtins import object as OtherCallback
else:
    from pytorch_lightning import Callback as OtherCallback


class Callback(lightning.pytorch.Callback, OtherCallback):
    """A callback of both of Lightning's packages, each of which checks for its own class."""
