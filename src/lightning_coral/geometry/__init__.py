"""Exact point-mesh distances and the RRI oracle."""

from lightning_coral.geometry.files import MESH_SUFFIXES, load_mesh

__all__ = ["MESH_SUFFIXES", "load_mesh"]
