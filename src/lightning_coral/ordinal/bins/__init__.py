"""Cutting a continuous target into ordered classes."""
