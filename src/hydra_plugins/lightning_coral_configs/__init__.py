"""Offers lightning-coral's config groups to any Hydra application, as `lightning_coral/<group>`.

Every Hydra application imports this module, so it imports neither torch nor `lightning_coral`. Nor does it put
`conf/` on the search path: groups such as `model` would turn other applications' `model=...` into a group choice.
"""

from importlib.util import find_spec
from pathlib import Path

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

_SHARED = ("callbacks/ordinal", "callbacks/calibration", "callbacks/rri", "callbacks/jedi*", "ordinal/*", "trainer/*")


def _register() -> None:
    spec = find_spec("lightning_coral")
    if spec is None or spec.origin is None:
        return
    package = Path(spec.origin).parent
    conf = package / "conf"
    if not conf.is_dir():  # an editable install
        conf = package.parents[1] / "conf"
    for pattern in _SHARED:
        for path in conf.glob(f"{pattern}.yaml"):
            group = path.parent.name
            ConfigStore.instance().store(path.stem, OmegaConf.load(path), f"lightning_coral/{group}", package=group)


_register()
OmegaConf.register_new_resolver("lightning_coral.logits", lambda num_classes: num_classes - 1, replace=True)
