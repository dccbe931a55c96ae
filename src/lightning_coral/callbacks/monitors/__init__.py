"""The callbacks that log metrics, one a file, and what records and adds up the calls of a loss for them."""
