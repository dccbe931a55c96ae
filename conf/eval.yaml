defaults:
  - _self_
  - data: scenes
  - callbacks: planners
  - trainer: default

ckpt_path: null
rollout:
  views: 8 # in all, the first included
  starts: 8 # first views tried in each scene

hydra:
  help:
    app_name: coral-eval
    header: Test a view scorer and run it against its baselines. Keys under data default to the checkpoint's.
