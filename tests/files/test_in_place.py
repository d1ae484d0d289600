"""A user's file is read where it lies."""

import gzip
import os
from contextlib import suppress

import pytest

from streamrec.errors import FileError
from streamrec.files import read_catalog, read_ratings, spool

TEXT = "user,item,rating\nann,Amélie,4\nbob,Moon,2\n"
CONTENTS = {
    "ascii": TEXT.encode("ascii", "ignore"),
    "recoded": TEXT.encode("utf_16"),
    "gzip": gzip.compress(TEXT.encode()),
    "json": b'{"user": "ann", "item": "Moon", "rating": 4}\n',
    "refused": b"PK\x03\x04",
    "damaged": gzip.compress(TEXT.encode())[:-9],
}


def append(path):
    with path.open("a") as file:
        file.write("cy,Moon,4")


def replace(path):
    """By a file of the same size and time."""
    other, status = path.with_name("other"), path.stat()
    other.write_bytes(path.read_bytes().replace(b"4", b"5"))
    os.utime(other, ns=(status.st_atime_ns, status.st_mtime_ns))
    other.replace(path)


def overwrite(path):
    later = path.stat().st_mtime_ns + 10**9
    path.write_bytes(path.read_bytes().replace(b"4", b"5"))
    os.utime(path, ns=(later, later))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "ratings").write_bytes(CONTENTS["ascii"])
    return tmp_path / "ratings"


@pytest.mark.parametrize("kind", CONTENTS)
def test_the_file_is_left_as_it_was(read, path, kind):
    path.write_bytes(CONTENTS[kind])
    before = path.stat()
    for reader in read, read_catalog:
        with suppress(FileError):
            reader(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == CONTENTS[kind]
    assert path.stat().st_ctime_ns == before.st_ctime_ns


@pytest.mark.parametrize("change", [append, replace, overwrite, os.remove])
def test_a_file_that_changes_while_it_is_read_is_refused(read, path, monkeypatch, change):
    as_utf8 = spool.as_utf8

    def meanwhile(link, notes):
        text = as_utf8(link, notes)
        change(path)
        return text

    monkeypatch.setattr(spool, "as_utf8", meanwhile)
    for reader in read, read_catalog:
        path.write_bytes(CONTENTS["ascii"])
        with pytest.raises(FileError, match="ratings: the file changed while it was read"):
            reader(path)


@pytest.mark.parametrize("change", [append, overwrite, os.remove])
def test_a_change_after_opening_has_no_effect(path, change):
    with read_ratings(path) as source:
        change(path)
        assert [batch.ratings.tolist() for batch in source.batches(1)] == [[4], [2]]
