"""Tools for numba kernels, used by the engine and the log's decoder. None knows of ratings."""
