"""The cells of unquoted lines as places in their bytes, read a column at a time with numpy."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

MAX_CELL_BYTES = 64

# Cells of one size, a multiple of eight bytes, filled up with zeros.
Texts = NDArray[np.bytes_]

_NEWLINE, _ZERO = b"\n0"
_WORD = 8
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class IrregularError(Exception):
    """The text needs a reader that can do more."""


@dataclass(frozen=True)
class Grid:
    data: bytes
    """Padded, so that a window of any cell's size fits at every cell."""
    ends: NDArray[np.int64]
    """Where each cell ends, with a row for each line."""

    @classmethod
    def of(cls, lines: bytes, delimiter: str, width: int) -> Self:
        """Of lines that end in a line break. Each has to hold `width` cells."""
        if b"\r" in lines:
            lines = lines.replace(b"\r\n", b"\n")
        if any(mark in lines for mark in b'"\r\0'):
            raise IrregularError
        text = np.frombuffer(lines, np.uint8)
        marks = text == _NEWLINE
        rows = np.count_nonzero(marks)
        marks |= text == ord(delimiter)
        ends = np.flatnonzero(marks)
        if len(ends) != rows * width or (text[ends[width - 1 :: width]] != _NEWLINE).any():
            raise IrregularError
        return cls(lines + bytes(MAX_CELL_BYTES), ends.reshape(rows, width))

    def __len__(self) -> int:
        return len(self.ends)

    def texts(self, column: int) -> Texts:
        starts, lengths = self._spans(column)
        size = -(-int(lengths.max()) // _WORD) * _WORD
        masks = (np.tri(size + 1, size, -1, np.uint8) * np.uint8(255)).view(np.uint64)
        words = self._windows(starts, size).view(np.uint64)
        words &= masks.take(lengths, axis=0)
        return words.view(f"S{size}").ravel()

    def whole_numbers(self, column: int, max_digits: int) -> NDArray[np.float64]:
        """A column that holds nothing but digits."""
        starts, lengths = self._spans(column)
        shortest, longest = int(lengths.min()), int(lengths.max())
        if longest > max_digits:
            raise IrregularError
        numbers = np.zeros(len(starts))
        places = np.subtract(self._windows(starts, longest).T, np.uint8(_ZERO), order="C")
        for place, digits in enumerate(places):
            within = True if place < shortest else lengths > place
            if digits.max(where=within, initial=0) > 9:
                raise IrregularError
            np.multiply(numbers, 10, out=numbers, where=within)
            np.add(numbers, digits, out=numbers, where=within)
        return numbers

    def _spans(self, column: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The start and the length of each cell. None may be empty."""
        before = self.ends[:, column - 1]
        starts = (before if column else np.append(-1, before[:-1])) + 1
        lengths = self.ends[:, column] - starts
        if lengths.min() < 1 or lengths.max() > MAX_CELL_BYTES:
            raise IrregularError
        return starts, lengths

    def _windows(self, starts: NDArray[np.int64], size: int) -> NDArray[np.uint8]:
        """A row of `size` bytes from each start."""
        everywhere = np.ndarray(len(self.data) - size + 1, f"V{size}", self.data, strides=(1,))
        return everywhere[starts].view(np.uint8).reshape(-1, size)


def distinct(texts: Texts) -> tuple[list[str], NDArray[np.int32]]:
    """Each text and each row's place among them. If two share a hash, they may repeat."""
    words = texts.view(np.uint64).reshape(len(texts), -1)
    order = _alike_together(words)
    words, is_new = words.take(order, axis=0), np.zeros(len(order), np.bool_)
    for word in words.T:
        is_new[1:] |= word[1:] != word[:-1]
    codes = np.empty(len(order), np.int32)
    codes[order] = np.cumsum(is_new, dtype=np.int32)
    is_new[0] = True
    cells = words.compress(is_new, axis=0).view(texts.dtype).ravel().tolist()
    return b"\n".join(cells).decode().split("\n"), codes


def _alike_together(words: NDArray[np.uint64]) -> NDArray[Any]:
    """The rows in order of a hash. It is sorted with the row in its low bits: argsort is slower."""
    keys = words[:, 0] * _MIXER
    for word in words.T[1:]:
        keys ^= (keys >> np.uint64(32)) ^ word
        keys *= _MIXER
    low_bits = np.uint64(2 ** len(keys).bit_length() - 1)
    keys &= ~low_bits
    keys |= np.arange(len(keys), dtype=np.uint64)
    keys.sort()
    keys &= low_bits
    return keys.view(np.int64)
