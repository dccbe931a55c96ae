defaults:
  - _self_
  - model: view_scorer
  - data: scenes
  - ordinal: coral
  - callbacks: view_scorer
  - trainer: default
  - experiment: null

seed: 0
ckpt_path: null # resume from this checkpoint
lightning_package: lightning.pytorch # or pytorch_lightning, if your module imports that

hydra:
  help:
    app_name: coral-train
    header: Train and test the view scorer or, with experiment=custom, your own module.
