"""Meshes of objects and furnished rooms, made from a seed."""
