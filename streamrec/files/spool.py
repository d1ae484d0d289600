"""Any input becomes a local file or folder: unzipped and, unless it is Parquet, in UTF-8."""

import bz2
import gzip
import lzma
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from streamrec.errors import FileError

STANDARD_INPUT = "-"

DAMAGED = "is damaged or cut short; fetch it again"

_BLOCK = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh91AY": bz2, b"\xfd7zXZ": lzma}
# Files that were joined end to end have a mark at the start of each.
_BYTE_ORDER_MARK = re.compile("\ufeff(?<![^\r\n].)")
# In cp1252, an accented letter before closing punctuation may be valid UTF-8 by chance.
_BY_CHANCE = re.compile(rb"[\xc6-\xe9][\x85\x92-\x94\x96\x97\x99\xa0\xae\xbb]+|[\0-\x7f]+")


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
    if path != STANDARD_INPUT and Path(path).is_dir():
        # Spark and its like name their own files and folders with `_` or `.` in front.
        parts = [part.relative_to(path) for part in Path(path).rglob("*") if part.is_file()]
        parts = [part for part in parts if not any(name[0] in "._" for name in part.parts)]
        if not parts or not all(is_parquet(path / part) for part in parts):
            raise FileError("a folder must hold Parquet files only; name other files one by one")
        if Path(path, "_delta_log").exists():
            raise FileError("a Delta table also keeps deleted rows; save it as plain Parquet")
        for part in parts:
            _link(str(path / part), copy / f"{part}.parquet")
        return copy
    _link(path, copy)
    for mark, unpacker in _UNPACKERS.items():
        if _start(copy).startswith(mark):
            packed = copy.rename(folder / "packed")
            try:
                with unpacker.open(packed) as unpacked:
                    _save(unpacked, copy)
            except (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError):
                raise FileError(f"the zipped data {DAMAGED}") from None
            packed.unlink()
    if _start(copy).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise FileError("this is a workbook or a zip archive; save it as CSV, or unpack it")
    return copy


def _link(path: str, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else Path(path).open("rb") as file:
        if os.name == "posix" and _version(path) and (original := Path(path).resolve()).is_file():
            copy.symlink_to(original)
        else:
            _save(file, copy)


def is_parquet(path: Path) -> bool:
    return path.is_dir() or _start(path).startswith(b"PAR1\x15")


def as_utf8(path: Path, notes: list[str]) -> Path:
    """The file's text in UTF-8 without byte-order marks."""
    sample = next((block for block in _blocks(path) if not block.isascii()), b"")
    if not sample and b"\0" not in _start(path):
        return path
    from charset_normalizer import from_bytes

    # Ids are not prose, so no text is judged by its looks: the first encoding that decodes wins.
    best = from_bytes(sample, cp_isolation=_ENCODINGS, steps=1, chunk_size=1).best()
    encoding, text = best.encoding if best else "utf_8", path.with_name("text")
    if encoding == "cp1252":
        for raw in _blocks(path):
            if other := _BY_CHANCE.sub(b" ", raw).decode(errors="ignore").strip(" "):
                raise FileError(f"this mixes cp1252 with a {other[0]} in UTF-8; save it as UTF-8")
        notes.append("this is not UTF-8, so it was read as cp1252")
    with (
        suppress(UnicodeError),
        path.open(encoding=encoding, newline="") as original,
        text.open("w", encoding="utf_8", newline="") as copy,
    ):
        while block := original.read(_BLOCK) + original.readline(_BLOCK):
            copy.write(_BYTE_ORDER_MARK.sub("", block))
        copy.flush()
        if b"\0" not in _start(text):
            path.unlink()
            return text
    raise FileError("this is not text in UTF-8, UTF-16 or cp1252 throughout; save it as UTF-8")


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


def _save(file: IO[bytes], path: Path) -> None:
    with path.open("xb") as copy:
        shutil.copyfileobj(file, copy, _BLOCK)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def end(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _BLOCK))
        return file.read()
