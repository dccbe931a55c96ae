"""A small head that learns a distribution from another model's features."""
