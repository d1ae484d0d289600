"""Indexes raw RESP2 replies to XREAD and XRANGE, making no Python object for each field.

`RedisStream.scan` uses it in place of the parser of redis-py.
"""

import numpy as np

from streamrec.jit.compile import kernel
from streamrec.jit.types import Array, Ints
from streamrec.log.page import Entries

_ARRAY, _TEXT, _MINUS, _ZERO, _RETURN = b"*$-0\r"


class PageReplies:
    """The reply to an XREAD of one stream, and then that to an XRANGE."""

    def __init__(self) -> None:
        self._at, self._pending, self._texts = 0, 2, 0

    def are_complete(self, received: bytearray) -> bool:
        """Go on from where the last call stopped. Raise `ValueError` at an error reply."""
        view = np.frombuffer(received, np.uint8)
        self._at, self._pending, self._texts = _skip_values(
            view, self._at, self._pending, self._texts
        )
        if self._at < 0:
            raise ValueError
        return not self._pending

    def read(self, received: bytes) -> tuple[Entries, bool]:
        """The entries, and whether the XRANGE found any."""
        spans, firsts, found = _index(np.frombuffer(received, np.uint8), self._texts)
        return Entries(received, spans, firsts), found > 0


@kernel
def _header(data: Array, at: int) -> tuple[int, int]:
    """The length in the line at `at`, negative for nil, and where the next line begins."""
    number, sign, at = 0, 1, at + 1
    while at < len(data) and data[at] != _RETURN:
        if data[at] == _MINUS:
            sign = -1
        else:
            number = 10 * number + data[at] - _ZERO
        at += 1
    return sign * number, at + 2


@kernel
def _skip_values(data: Array, at: int, pending: int, texts: int) -> tuple[int, int, int]:
    """Pass over whole values while any are `pending`, counting the texts. -1 for other types."""
    while pending and at < len(data):
        is_text = data[at] == _TEXT
        if not is_text and data[at] != _ARRAY:
            return -1, pending, texts
        length, end = _header(data, at)
        if is_text and length >= 0:
            end += length + 2
        if end > len(data):
            break
        at, pending, texts = end, pending - 1 + (0 if is_text else max(length, 0)), texts + is_text
    return at, pending, texts


@kernel
def _index(data: Array, texts: int) -> tuple[Ints, Ints, int]:
    """`[[key, [[id, [name, value, ...]], ...]]]` or nil, and then the length of another array."""
    streams, at = _header(data, 0)
    entries = 0
    if streams > 0:
        length, at = _header(data, _header(data, at)[1])
        entries, at = _header(data, at + length + 2)
    spans, firsts, k = np.empty((texts, 2), np.int64), np.zeros(entries + 1, np.int64), 0
    for row in range(entries):
        length, at = _header(data, _header(data, at)[1])
        spans[k, 0], spans[k, 1], k = at, at + length, k + 1
        fields, at = _header(data, at + length + 2)
        for _ in range(fields):
            length, at = _header(data, at)
            spans[k, 0], spans[k, 1], k = at, at + length, k + 1
            at += length + 2
        firsts[row + 1] = k
    return spans[:k], firsts, _header(data, at)[0]
