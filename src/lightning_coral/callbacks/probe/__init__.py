"""The callback that gives any module calibrated distributions."""
