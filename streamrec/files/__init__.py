"""Users' files, to and from batches."""

from streamrec.files.export import write_ratings
from streamrec.files.options import ReadOptions
from streamrec.files.source import Source, read_ratings
from streamrec.files.table import BadRow

__all__ = ["BadRow", "ReadOptions", "Source", "read_ratings", "write_ratings"]
