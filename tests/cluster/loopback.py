"""Runs a module, as `python -m` does, in a process that reaches nothing beyond loopback.

To learn its own address, Dask would aim a UDP socket at a public one, whatever host it is given.
"""

import runpy
import sys

LOOPBACK = "127.0.0.1"


def refuse_other_hosts(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        address = arguments[1]
        if isinstance(address, tuple) and address[0] != LOOPBACK:
            raise PermissionError(f"{event} to {address[0]} is not on loopback")


def run(module, *arguments):
    assert "distributed" not in sys.modules
    sys.addaudithook(refuse_other_hosts)

    import distributed.utils

    # `get_ip` and `get_ipv6` are imported by name all over Dask. Both go through this.
    assert callable(distributed.utils._get_ip)
    distributed.utils._get_ip = lambda *_, **__: LOOPBACK
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    run(*sys.argv[1:])
