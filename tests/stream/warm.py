"""Imported by the process that tests fork from, so that its children start at once."""

import streamrec.cli
import streamrec.files
import streamrec.service.server  # noqa: F401
from streamrec.engine import compile_kernels

compile_kernels()
