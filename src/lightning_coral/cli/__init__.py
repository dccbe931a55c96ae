"""The Hydra entry points."""
