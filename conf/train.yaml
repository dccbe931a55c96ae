defaults:
  - folders
  - _self_
  - model: view_scorer
  - data: scenes
  - ordinal: coral
  - callbacks: view_scorer
  - trainer: default
  - experiment: null

target: null # where a batch has the target: a key, an index or a dotted path; null for its second member
keep_best: true # test the epoch with the lowest val/crps, unless `callbacks` has a ModelCheckpoint
seed: 0
ckpt_path: null # resume from this checkpoint
objective: null # the logged name whose final value goes to Hydra's sweeper, such as val/jedi
lightning_package: lightning.pytorch # or pytorch_lightning, if your module imports that
extensions: {} # add yours with +extensions.mine._target_=my.Extension

hydra:
  help:
    app_name: coral-train
    header: Train and test your own module (start from experiment=custom), or the view scorer.
