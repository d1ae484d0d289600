"""Users' files, to and from batches and catalog events."""

from streamrec.files.backup import Recorded
from streamrec.files.catalogs import CatalogFile, read_catalog
from streamrec.files.export import write_ratings
from streamrec.files.options import CatalogOptions, ReadOptions
from streamrec.files.source import Source, read_ratings
from streamrec.files.table import BadRow, Report

__all__ = [
    "BadRow",
    "CatalogFile",
    "CatalogOptions",
    "ReadOptions",
    "Recorded",
    "Report",
    "Source",
    "read_catalog",
    "read_ratings",
    "write_ratings",
]
