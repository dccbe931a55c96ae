"""From scenes to batches: oracle labels, their cache, splits, states and the datamodule."""
