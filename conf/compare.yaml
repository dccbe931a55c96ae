defaults:
  - _self_
  - override hydra/job_logging: none

runs: null # a folder, searched at any depth. The leaderboard is written there too
score: val/jedi # the logged name to rank by
confidence: 0.95 # of the intervals

hydra:
  help:
    app_name: coral-compare
    header: Rank the runs under a folder by JEDI, and tell a real lead from luck.
  run:
    dir: .
  output_subdir: null
