"""The base of this library's callbacks."""

import lightning.pytorch
import pytorch_lightning


class Callback(lightning.pytorch.Callback, pytorch_lightning.Callback):  # type: ignore[misc]
    """A callback of both of Lightning's packages, each of which checks for its own class."""
