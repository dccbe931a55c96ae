defaults:
  - _self_
  - override hydra/job_logging: none

run: null # the folder that coral-train wrote
ckpt_path: null # null for the checkpoint that the run has tested
output_path: predictions.csv # if the name is taken, the file becomes predictions-1.csv, and so on
confidences: [0.9] # of the intervals
accelerator: auto

# Changes to the run's settings, such as data.path=new.csv.
data: {}
model: {}
callbacks: {}

hydra:
  help:
    app_name: coral-predict
    header: Write a trained run's mean, median and intervals for the rows of `predict_dataloader` to a CSV file.
  run:
    dir: .
  output_subdir: null
