defaults:
  - folders
  - _self_
  - data: scenes
  - callbacks: planners
  - trainer: default

ckpt_path: null # a trained scorer; without one, all the other planners run
model:
  _target_: null # the checkpoint's class, if it is your own
planners: {} # add yours with +planners.mine._target_=my.Planner
rollout:
  views: 8 # in all, the first included
  starts: 8 # first views tried in each scene
  max_step: null # the farthest that the camera may move between views; lengths are in the meshes' units
  cost_per_metre: 0 # subtracted from each score for each unit of length moved
  threshold: null # of F-score and coverage; null for 1% of the working volume's length
  discount: 0.9 # of discounted_rri
  clearance: null # close the loop: each planner drives a Scanner that keeps this distance, instead of picking from a list
  robot: null # that scanner's GroundRobot, as in {radius: 0.2, camera_height: 0.5}; null for a camera that flies
  thinnest: null # the width of the thinnest thing that it must avoid; null for 0.015

hydra:
  help:
    app_name: coral-eval
    header: Run planners against each other, and test a view scorer. Keys under data default to the checkpoint's.
