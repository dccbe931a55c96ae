"""Hydra configs, installed as `lightning_coral.conf`."""
