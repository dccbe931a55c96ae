"""Losses on the thresholds between the classes."""
