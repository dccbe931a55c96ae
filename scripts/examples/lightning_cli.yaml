seed_everything: 0
model:
  head:
    class_path: lightning_coral.MixtureHead
    init_args: { in_features: 32, num_classes: 16 }
  loss:
    class_path: lightning_coral.CrpsLoss
    init_args: { num_classes: 16, bins: tails }
trainer:
  max_epochs: 20
  callbacks:
    - class_path: lightning_coral.BinnerWarmup
      init_args: { target: "y" }
    - class_path: lightning_coral.OrdinalMonitor
    - class_path: lightning_coral.MetricMonitor
      init_args:
        name: r2
        metric: torchmetrics.R2Score
        inputs: { preds: outputs.value, target: batch.y }
    - class_path: lightning_coral.JediMonitor
      init_args:
        specs:
          val/spearman: { direction: higher, best: 1, worst: 0 }
          val/value_mae: { direction: lower, best: 0, worst: 100 }
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args: { monitor: val/jedi, mode: max }
