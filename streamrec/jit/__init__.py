"""Tools for numba kernels. Nothing here knows of ratings."""
