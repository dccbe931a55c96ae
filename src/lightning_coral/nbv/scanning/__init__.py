"""Scanning in a closed loop: the map of free space, the ways through it, the poses to try, and a simulated robot."""
