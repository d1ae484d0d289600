"""Any input becomes one local file: unzipped and, unless it is Parquet, in UTF-8."""

import gzip
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

import numpy as np

from streamrec.errors import FileError

STANDARD_INPUT = "-"

_BLOCK = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# UTF-8 that no cp1252 text would resemble: an accent, a sign, an emoji, or any two in a row.
_UTF_8 = re.compile(
    rb"[\xc2-\xc5][\x80-\xbf]|[\xe2\xf0][\x80-\xbf]{2}"
    rb"|[\xc2-\xf4][\x80-\xbf]{1,3}[\xc2-\xf4][\x80-\xbf]"
)
# Files that were joined end to end have a mark at the start of each.
_BYTE_ORDER_MARK = re.compile("\ufeff(?<![^\r\n].)")


@contextmanager
def unchanged(path: str) -> Iterator[None]:
    """A file is read more than once, so whatever came of one that changed is void."""
    before = _version(path)
    try:
        yield
    finally:
        if before and _version(path) != before:
            raise FileError("the file changed while it was read; try again once it is complete")


def _version(path: str) -> tuple[int, int, int] | None:
    """None for a pipe, and for a file that is made as it is read: one in /proc has no size."""
    if path == STANDARD_INPUT or not Path(path).is_file():
        return None
    status = Path(path).stat()
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status.st_size else None


def spool(path: str, folder: Path) -> Path:
    """The input under a name in `folder`, unzipped. Pipes can then be read twice, like any file."""
    copy = folder / "input"
    with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else Path(path).open("rb") as file:
        if os.name == "posix" and _version(path) and (original := Path(path).resolve()).is_file():
            copy.symlink_to(original)
        else:
            _save(file, copy)
    if _start(copy).startswith(b"\x1f\x8b"):
        packed = copy.rename(folder / "input.gz")
        try:
            with gzip.open(packed) as unpacked:
                _save(unpacked, copy)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise FileError("the gzip data is damaged or cut short; fetch it again") from None
        packed.unlink()
    if _start(copy).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise FileError("this is a workbook or a zip archive; save it as CSV, or unpack it")
    return copy


def is_parquet(path: Path) -> bool:
    return _start(path).startswith(b"PAR1\x15")


def as_utf8(path: Path) -> Path:
    """The file's text in UTF-8 without byte-order marks."""
    sample = next((block for block in _blocks(path) if not block.isascii()), b"")
    if not sample and b"\0" not in _start(path):
        return path
    from charset_normalizer import from_bytes

    # Ids are not prose, so no text counts as too odd, and the order above settles a tie.
    matches = from_bytes(sample or _start(path), cp_isolation=_ENCODINGS, threshold=100)
    fitting = {name for match in matches for name in match.could_be_from_charset}
    encoding = next((name for name in _ENCODINGS if name in fitting), "utf_8")
    if encoding == "cp1252" and any(map(_UTF_8.search, _blocks(path))):
        raise _mixed_encodings(path)
    text = path.with_name("text")
    try:
        with (
            path.open(encoding=encoding, newline="") as original,
            text.open("w", encoding="utf_8", newline="") as copy,
        ):
            while block := original.read(_BLOCK) + original.readline(_BLOCK):
                copy.write(_BYTE_ORDER_MARK.sub("", block))
        readable = b"\0" not in _start(text)
    except UnicodeError:
        readable = False
    if not readable:
        raise FileError("this is not text in UTF-8, UTF-16 or cp1252 throughout; save it as UTF-8")
    path.unlink()
    return text


def _mixed_encodings(path: Path) -> FileError:
    with path.open(encoding="utf_8", errors="replace") as file:
        line = next(at for at, text in enumerate(file, 1) if "\ufffd" in text)
    return FileError(f"line {line} is not in UTF-8, though other text is; save it all as UTF-8")


def count_lines(path: Path) -> int:
    """The number of the last line that is not empty."""
    breaks = last = 0
    for block in _blocks(path):
        in_block = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        if text := len(block.rstrip(b"\r\n")):
            last = breaks + in_block - block.count(b"\n", text) + 1
        breaks += in_block
    return last


def _blocks(path: Path) -> Iterator[bytes]:
    """The file in blocks that end with a line, so that no character is cut in two."""
    with path.open("rb") as file:
        while block := file.read(_BLOCK) + file.readline(_BLOCK):
            yield block + file.read(len(block) % 2 if block.startswith(b"\xff\xfe") else 0)


def _save(file: IO[bytes] | gzip.GzipFile, path: Path) -> None:
    with path.open("xb") as copy:
        shutil.copyfileobj(file, copy, _BLOCK)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def end(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _BLOCK))
        return file.read()
