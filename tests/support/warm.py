"""Imported by the process that tests fork from, so that its children start at once."""

import streamrec.server.run  # noqa: F401
from streamrec.engine import compile_kernels
from streamrec.log import decode

compile_kernels()
decode.compile_kernels()
