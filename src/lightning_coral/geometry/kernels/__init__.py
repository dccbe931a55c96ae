"""The compiled loops. They take C-contiguous NumPy arrays that the caller has validated, and check no index.

Indices in hot loops are cast to `np.uint64`, which spares numba's test for a negative one.
"""
