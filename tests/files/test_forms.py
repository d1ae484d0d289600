"""However a file was saved, it gives the same ratings."""

import gzip
import io
import json
import random
import sys

import duckdb
import pytest

from streamrec.errors import FileError
from streamrec.files import read_ratings

ROWS = [
    ("1", "Café", 4.5, 1700000000),
    ("1", "007", 3, 1700000100),
    ("22", "Brazil", 0, 1600000000),
    ("3", "7", -1.5, 1700000300),
]
NAMES = ("user", "item", "rating", "timestamp")


def table(delimiter=",", header=NAMES, cell=str):
    rows = [header, *ROWS] if header else ROWS
    return "".join(delimiter.join(map(cell, row)) + "\n" for row in rows)


CLEAN = table()
OBJECTS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
JSON_LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS)

FORMS = {
    "clean": CLEAN,
    "no header": table(header=None),
    "tabs": table("\t"),
    "u.data": table("\t", None),
    "ratings.dat": table("::", None),
    "ratings.csv": table(header=("userId", "movieId", "rating", "timestamp")),
    "RecBole": table("\t", ("user_id:token", "item_id:token", "rating:float", "timestamp:float")),
    "capitals": table(header=(" USER ID", "Product-ID ", "Stars", "Created At")),
    "spaces": table(" "),
    "spaces, no header": table(" ", None),
    "aligned": table(" ", cell=lambda value: f"{value:>12}"),
    "bars": table("|"),
    "decimal commas": table(";").replace(".", ","),
    "decimal commas, no header": table(";", None).replace(".", ","),
    "decimal commas and spaces": table(" ", None).replace(".", ","),
    "quoted decimal commas": table(cell=lambda value: f'"{value}"').replace(".", ","),
    "space after comma": table(", "),
    "spaces before quotes": table(",  ", cell=lambda value: f'"{value}"'),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter on rows": table(header=None).replace("\n", ",\n"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "rows of delimiters": CLEAN + ",,,\n,,,\n",
    "title": 'Ratings; spring, "2024"\n\n' + CLEAN,
    "padded title": "Ratings,,,\nExported,2024-01-01,,\n" + CLEAN,
    "excel hint": "sep=;\n" + table(";"),
    "repeated header": CLEAN.replace("22,", ",".join(NAMES) + "\n22,"),
    "data frame index": "".join(f"{k or ''},{row}\n" for k, row in enumerate(CLEAN.split())),
    "float users": CLEAN.replace("\n1,", "\n1.0,")
    .replace("22,", "22.0,")
    .replace("\n3,", "\n3.0,"),
    "bom": CLEAN.encode("utf-8-sig"),
    "bom, no header": table(header=None).encode("utf-8-sig"),
    "utf-16": table("\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "json lines": JSON_LINES,
    "json lines, gaps": JSON_LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "json lines, gzip": gzip.compress(JSON_LINES.encode()),
    "json numbers as ids": JSON_LINES.replace('"1"', "1").replace('"22"', "22.0"),
    "json array": json.dumps(OBJECTS, indent=2),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_ratings(read, form):
    assert read(FORMS[form])[:2] == (ROWS, [])


def test_parquet(read, tmp_path):
    (tmp_path / "in.jsonl").write_text(JSON_LINES, encoding="utf-8")
    query = """SELECT to_timestamp("timestamp") AS "Time", rating::FLOAT AS "it's", item AS ISBN,
        "user"::INTEGER AS user_id FROM read_json(?)"""
    duckdb.sql(query, params=[str(tmp_path / "in.jsonl")]).to_parquet(str(tmp_path / "out"))
    assert read(tmp_path / "out", rating_column="it's")[:2] == (ROWS, [])


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["gzip"])))
    with read_ratings("-") as source:
        (batch,) = source.batches()
    assert batch.items.tolist() == [item for _, item, _, _ in ROWS]


@pytest.mark.parametrize("name", ["a[1].csv", "*.csv", "it's; --.csv", "user=9.gz", "x.parquet"])
def test_a_name_is_only_a_name(read, name):
    read("user,item\nother,file\n", name="a1.csv")
    assert read(CLEAN, name=name).rows == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_an_accent_far_into_a_large_file(read, encoding):
    text = "user,item,rating\n" + f"u,{'a' * 900},1\n" * 2500 + "u,½ Amélie,2\n"
    assert read(text.encode(encoding)).rows[-1] == ("u", "½ Amélie", 2, 0)


def test_chunks_keep_file_order(read):
    rows = [(f"u{k % 7}", f"i{k % 11}", k % 5, 1e9 - k) for k in range(100)]
    text = "".join(f"{u},{i},{r},{t:.0f}\n" for u, i, r, t in rows)
    assert read(text, size=33).rows == rows


@pytest.mark.parametrize("form", ["{},{},5\n", "{}::{}::5\n", '{{"user":"{}","item":"{}"}}\n'])
def test_ids_come_back_as_typed(read, form):
    items = ["007", "7", "16777216", "16777217", "034545104X", "7.0", "NA", "null", "1e3", "'a"]
    rows = read("".join(form.format("u1", item) for item in items)).rows
    assert [item for _, item, _, _ in rows] == items


@pytest.mark.parametrize("late", ["007", "+7", "7.5", "1e3", "1_0", "-7", "3000000000", "x", "7"])
def test_a_column_of_whole_numbers_may_end_otherwise(read, late):
    text = "user,item,rating,timestamp\n" + "1,7,4,9\n" * 600
    assert read(f"{text}1,{late},4,9\n").rows[-2:] == [("1", "7", 4, 9), ("1", late, 4, 9)]


def test_whole_numbers_may_have_gaps_and_later_fractions(read):
    text = "user,item,rating,timestamp\n" + "1,7,4,9\n" * 600
    assert read(f"{text}1,7,4.5,9.5\n").rows[-1] == ("1", "7", 4.5, 9.5)
    found = read(f"{text},7,4,9\n,,,\n1,7,,9\n1,0,4,\n")
    assert found.bad == [(602, "user is missing"), (604, "rating is missing")]
    assert found.rows[-1] == ("1", "0", 4, 0)


def test_quotes(read):
    text = 'user,item,rating\na,"Good, ""Bad""\nand Ugly",5\nb,12" single,4\nc,"open,3\nd,"x",2\n'
    rows, bad, *_ = read(text)
    assert [item for _, item, _, _ in rows] == ['Good, "Bad"\nand Ugly', '12" single', "x"]
    assert [line for line, _ in bad] == [5]
    assert read('a\t"Weird Al" Y\t5\nb\tX\t4\n').rows[0][1] == '"Weird Al" Y'


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b" \n\n", "empty"),
        (b"PK\x03\x04rest", "save it as CSV"),
        (FORMS["gzip"][:-9], "cut short"),
        (b"PAR1\x15\x00\x00", "cut short"),
        (CLEAN.encode("utf-16-le"), "save it as UTF-8"),
        (b"\x89PNG\x81\x8d", "save it as UTF-8"),
        (b'[{"user": 1, "item": 2},', "cut short"),
        (b'[{"user": 1, "item": 2}, {]', "not valid"),
        (json.dumps(OBJECTS[0], indent=1), "one object a line"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(read, content, cause):
    with pytest.raises(FileError, match=rf"ratings\.csv: .*{cause}"):
        read(content)


def test_a_missing_file(read, tmp_path):
    with pytest.raises(FileError, match=r"absent\.csv: No such file"):
        read(tmp_path / "absent.csv")


def test_damage_never_crashes_the_reader(read):
    rng = random.Random(4)
    outcomes = set()
    for _ in range(80):
        content = rng.choice([CLEAN, table("::", None), JSON_LINES]).encode()
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(content))
            noise = rng.choice([b'"', b"\n", b"\r", b",", b"\0", b"\xff", b"{", b" ", b"e9", b""])
            content = content[:at] + noise + content[at + rng.randint(0, 3) :]
        try:
            outcomes.add("bad rows" if read(content).bad else "read")
        except FileError as error:
            assert "Error" not in str(error), content
            outcomes.add("refused")
    assert outcomes == {"read", "bad rows", "refused"}


@pytest.mark.parametrize("title", ["Amélie", "It’s", "Дом", "日本", "🎬", "¤¦§¬®±¶¤¦§¬®±¶"])  # noqa: RUF001
@pytest.mark.parametrize("first", ["user,item\nu,", "{},"])
def test_utf_8_is_never_taken_for_cp1252(read, first, title):
    assert read(f"{first.format(title)}{title}\n").rows[0][1] == title


def test_reading_as_cp1252_is_reported(read):
    assert "read as cp1252" in read("user,item\nu,Café\n".encode("cp1252")).notes[0]


@pytest.mark.parametrize("title", ["CAFÉ’S", "„Fuß“", "«\xa0voilà\xa0»", "Ação"])  # noqa: RUF001
def test_cp1252_that_resembles_utf_8_is_still_read(read, title):
    rows = read(f"user,item\nu,{title}\nu,Café\n".encode("cp1252")).rows
    assert [item for _, item, *_ in rows] == [title, "Café"]


@pytest.mark.parametrize("text", [CLEAN, table(header=None)])
def test_joined_files_each_with_a_byte_order_mark(read, text):
    found = read(text.encode("utf-8-sig") * 2)
    assert (found.rows, found.bad) == (ROWS * 2, [])


def test_two_stray_quotes_do_not_swallow_rows_in_silence(read):
    found = read('user,item,rating\na,"Heroes,4\nb,c,3\nd,Single 7",5\ne,f,2\n')
    assert [row[1] for row in found.rows] == ["c", 'Single 7"', "f"]
    assert [(line, "close the quote" in reason) for line, reason in found.bad] == [(2, True)]


def test_bad_rows_keep_their_lines_across_chunks(read):
    rows = [f"u{k},i,{9 if k in (0, 77) else 3}" for k in range(100)]
    found = read("\n".join(["A title", "user,item,rating", *rows]), scale=(1, 5), size=30)
    assert [line for line, _ in found.bad] == [3, 80]
    assert [row[0] for row in found.rows] == [f"u{k}" for k in range(100) if k not in (0, 77)]


def test_reading_goes_on_where_it_was_left(tmp_path):
    (tmp_path / "r.csv").write_text("user,item,rating\na,x,1\nb,x,bad\nc,x,3\nd,x,4\n")
    with read_ratings(tmp_path / "r.csv") as source:
        assert next(source.batches(1)).users.tolist() == ["a"]
        assert (source.rows_read, source.bad_count) == (1, 0)
        assert [batch.users.tolist() for batch in source.batches(2)] == [["c"], ["d"]]
        assert (list(source.batches()), source.bad_count) == ([], 1)


@pytest.mark.parametrize(("room", "sizes"), [(700, [10] * 4), (1, [1] * 40)])
def test_chunks_shrink_where_ids_seldom_repeat(tmp_path, monkeypatch, room, sizes):
    monkeypatch.setattr("streamrec.files.chunks._MAX_DISTINCT_BYTES", room)
    users = [f"u{k}" for k in range(40)]
    (tmp_path / "r.csv").write_text("user,item\n" + "".join(f"{user},x\n" for user in users))
    with read_ratings(tmp_path / "r.csv") as source:
        batches = list(source.batches())
    assert list(map(len, batches)) == sizes
    assert [user for batch in batches for user in batch.users.tolist()] == users
