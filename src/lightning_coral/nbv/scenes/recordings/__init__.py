"""Recorded depth images with their poses, in the layouts of public data sets."""
