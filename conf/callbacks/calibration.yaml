calibration:
  _target_: lightning_coral.IntervalCalibration
  loss: null
