"""Training a view scorer further, on other scenes or for another sensor."""

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_coral.files import StrPath
from lightning_coral.nbv.planning.view_planner import ViewPlanner
from lightning_coral.nbv.scenes.rig import LAYOUTS


class StartFrom(Callback):
    """Starts `fit` from a trained planner's weights and bins. A run that is resumed goes on from its own.

    Args:
        planner: "object" or "room" for a pretrained planner, or the path of a view scorer's checkpoint.
    """

    def __init__(self, planner: StrPath) -> None:
        self.planner = planner

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        load = ViewPlanner.pretrained if self.planner in LAYOUTS else ViewPlanner.load
        trained = load(str(self.planner)).scorer
        try:
            pl_module.load_state_dict(trained.state_dict())
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                f"The weights of {self.planner} do not fit this model. Make it a {type(trained).__name__} with "
                f"{dict(trained.hparams)}."
            ) from error
