# @package extensions.scenes
_target_: lightning_coral.cli.planner.extensions.Scenes
