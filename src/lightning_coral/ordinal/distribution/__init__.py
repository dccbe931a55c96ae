"""The predicted distribution, and its calibration."""
