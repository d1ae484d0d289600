"""Imported by the process that tests fork from, so that its children start at once."""

import streamrec.cli
import streamrec.files
import streamrec.service.server  # noqa: F401
from streamrec.engine import compile_kernels
from streamrec.stream import decoding

compile_kernels()
decoding.compile_kernels()
