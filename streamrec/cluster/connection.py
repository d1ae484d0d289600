"""Connects to a Dask scheduler, for `actors` and `jobs`."""

from typing import Any

from distributed import Client

from streamrec.errors import SettingsError

_CONNECT_SECONDS = 10


def connect(address: str) -> Any:
    """A client of the scheduler at `address`. TLS is set up in Dask's own configuration."""
    # Given no address, Dask would start a cluster of its own.
    if not address.strip():
        raise SettingsError("--cluster is empty; give a Dask scheduler, as in tcp://HOST:8786")
    try:
        return Client(  # type: ignore[no-untyped-call]
            address, timeout=_CONNECT_SECONDS, set_as_default=False, direct_to_workers=True
        )
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise SettingsError(
            f"cannot reach a Dask scheduler at {address} ({one_line(error)}); "
            "give --cluster the address that `dask scheduler` prints, as in tcp://HOST:8786"
        ) from None


def one_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
