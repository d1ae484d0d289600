"""The quick reader of simple files gives what duckdb gives, or leaves the file to it."""

import random
import subprocess
import sys

import numpy as np
import pytest

from streamrec.errors import FileError
from streamrec.files import grid, simple

HEADER = ["user", "item", "rating", "timestamp", "note"]
ODD_CELLS = [
    *["", " ", " 7", "7 ", "007", "7.0", "'=x", "'", "é", "\u00a0a", "x" * 64, "x" * 65, "user"],
    *["1.2E+11", "4,5", "4.500", "-1", "+4", "1e1", "4_5", ".5", "nan", "٤", "9", "0", "44269"],
    *['"a"', 'a"b', "a\rb", "a\nb", "a\0", "20210314", "20210314101500", "2021-03-14"],
    *["1700000000000", "999999999", "0999999999", "1700000000.5", "9000000000", "170000000x"],
]


@pytest.fixture
def quick(monkeypatch):
    """Whether each file was read as a simple one, in so small parts that there are many."""
    outcomes, read = [], simple.SimpleReader.read

    def watched(*arguments):
        outcomes.append((blocks := read(*arguments)) is not None)
        return blocks

    monkeypatch.setattr(simple, "_BLOCK_BYTES", 150)
    monkeypatch.setattr(simple, "_BLOCKS_IN_MEMORY", 2)
    monkeypatch.setattr(simple, "_PIECE_BYTES", 60)
    monkeypatch.setattr(simple.SimpleReader, "read", watched)
    return outcomes


def table(chance, odd, column):
    users = ["1", "22", "abcdefgh", "abcdefghi", "abcdefgh" * 4 + "j"]
    rows = [
        [
            chance.choice(users),
            f"i{chance.randrange(9)}",
            chance.choice(["1", "2.5", "5"]),
            str(chance.randrange(9 * 10**8, 11 * 10**8)),
            chance.choice(["", "so so"]),
        ]
        for _ in range(30)
    ]
    for row in rows if chance.random() < 0.2 else [chance.choice(rows)]:
        row[column] = odd
    width, delimiter = chance.choice([3, 4, 4, 5, 5]), chance.choice(",,;\t|")
    end = chance.choice(["\n", "\r\n"])
    lines = [delimiter.join(row[:width]) for row in [HEADER, *rows]]
    return chance.choice(["", f"Ratings{end}"]) + end.join(lines) + end * chance.randrange(3)


def outcome(read, text):
    try:
        return read(text, scale=(1, 5), size=20)
    except FileError as error:
        return str(error)


def test_both_readers_agree(read, quick, monkeypatch):
    chance = random.Random(0)
    texts = [
        table(chance, odd, column) for odd in ODD_CELLS for column in chance.sample(range(4), 2)
    ]
    outcomes = [outcome(read, text) for text in texts]
    assert 15 < sum(quick) < len(quick) - 15
    taken = [(t, o) for t, o, was in zip(texts, outcomes, quick, strict=True) if was]
    monkeypatch.setattr(simple.SimpleReader, "read", lambda *_: None)
    for text, found in taken:
        assert found == outcome(read, text), text


def test_bad_rows_keep_their_lines_across_blocks(read, quick):
    rows = [f"u{k},i,{9 if k in (0, 77) else 3}" for k in range(100)]
    found = read("\n".join(["A title", "user,item,rating", *rows]), scale=(1, 5), size=7)
    assert quick == [True]
    assert [line for line, _ in found.bad] == [3, 80]
    assert [row[0] for row in found.rows] == [f"u{k}" for k in range(100) if k not in (0, 77)]


def test_texts_that_share_a_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(grid, "_MIXER", np.uint64(0))
    texts = ["a", "abcdefgh1", "a", "abcdefgh2", "abcdefgh2"]
    names, codes = grid.distinct(np.array(texts, "S16"))
    assert [names[code] for code in codes] == texts


def test_a_simple_file_needs_no_duckdb(tmp_path):
    (tmp_path / "r.csv").write_text("user,item\na,b\n")
    program = f"""
import sys
from streamrec.files import read_ratings
with read_ratings({str(tmp_path / "r.csv")!r}) as source:
    assert [batch.event(0)[:3] for batch in source.batches()] == [(3, "a", "b")]
assert "duckdb" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
