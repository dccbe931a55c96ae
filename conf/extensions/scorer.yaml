# @package extensions.scorer
_target_: lightning_coral.cli.planner.extensions.Scorer
