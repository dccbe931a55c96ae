"""The compiled loops. They take C-contiguous NumPy arrays that the caller has validated, and check no index."""
