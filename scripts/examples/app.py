"""Your own Hydra application, with lightning-coral's config groups in its defaults: python app.py"""

import hydra
import lightning as L
from hydra.utils import instantiate


@hydra.main(config_path="conf", config_name="app", version_base="1.3")
def main(config):
    L.seed_everything(0)
    model, data, callbacks = (instantiate(config[key], _convert_="all") for key in ("model", "data", "callbacks"))
    trainer = instantiate(config.trainer, callbacks=list(callbacks.values()), _convert_="all")
    trainer.fit(model, data)
    trainer.test(model, data)


if __name__ == "__main__":
    main()
