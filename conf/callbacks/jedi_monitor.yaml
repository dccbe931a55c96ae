# One score from values that are already logged. These two can be compared across losses and numbers of classes.
jedi_monitor:
  _target_: lightning_coral.JediMonitor
  name: val/jedi
  specs: # null for a built-in scale; add others like val/value_mae: {direction: lower, best: 0, worst: 3}
    val/spearman: null
    val/coverage_80: null
  epsilon: 0.0
  weights: null
