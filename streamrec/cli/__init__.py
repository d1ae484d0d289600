"""The command line: parse, call, print.

A command is a plain function, listed in `app.COMMANDS`. It takes shared flags by annotating a
parameter with a group from `flags`, prints through `output` and `progress`, and fails by raising a
`StreamrecError`. It imports numpy, pydantic, redis and the like inside its body, never at the top
of its module, so that `--help` stays quick.
"""

from streamrec.cli.app import main

__all__ = ["main"]
