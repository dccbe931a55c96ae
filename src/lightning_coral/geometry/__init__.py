"""Exact point-mesh distances and the RRI oracle."""

from lightning_coral.geometry.distance import point_mesh_distance
from lightning_coral.geometry.mesh_io import MESH_SUFFIXES, load_mesh, mesh_files
from lightning_coral.geometry.oracle import RriOracle

__all__ = ["MESH_SUFFIXES", "RriOracle", "load_mesh", "mesh_files", "point_mesh_distance"]
