"""Choosing views: the planners, their roll-outs and plots, and `ViewPlanner` for a robot."""
