defaults:
  - _self_
  - data: scenes
  - override hydra/job_logging: none

hydra:
  help:
    app_name: coral-label
    header: Fill the label cache. Under torchrun or srun, each rank takes its share.
  # The cache is all that this command writes.
  run:
    dir: .
  output_subdir: null
