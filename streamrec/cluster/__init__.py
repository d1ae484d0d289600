"""Shards and evaluation jobs on a Dask cluster. No other package imports Dask."""

from streamrec.errors import StreamrecError

try:
    import distributed  # noqa: F401
except ImportError:
    raise StreamrecError(
        "--cluster needs Dask; install streamrec with its `cluster` extra, "
        "or `pip install distributed`"
    ) from None
