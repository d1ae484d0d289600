"""Which column is taken for what, and which rows are bad."""

import pytest

from streamrec.errors import FileError
from streamrec.files import read_ratings


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("userId,movieId,rating\nu1,A,4\n", ["userId", "movieId", "rating"]),
        ('"User-ID";"ISBN";"Book-Rating"\n"u1";"A";"4"\n', ["User-ID", "ISBN", "Book-Rating"]),
        ("rating,note,item,user\n4,x,A,u1\n", ["user", "item", "rating"]),
        ("title,movieId,user,type,score\nAlien,A,u1,movie,4\n", ["user", "movieId", "score"]),
        ("u1,A,4\n", ["column 1", "column 2", "column 3"]),
    ],
)
def test_columns_are_read_by_name(read, text, names):
    result = read(text)
    assert result.rows == [("u1", "A", 4, 0)]
    assert result.columns == dict(zip(["user", "item", "rating"], names, strict=True))


def test_unread_columns_are_named(read):
    assert read("user,item,rating,when\nu,A,4,today\n").ignored == ["when"]


def test_flags_take_names_and_numbers(read):
    text = 'Wert,"a""); DROP TABLE cells; --",Kunde\n4,A,u1\n5,B,u2\n'
    rows = [("u1", "A", 4, 0), ("u2", "B", 5, 0)]
    item = 'a"); DROP TABLE cells; --'
    assert read(text, user_column="kunde", item_column=item, rating_column="Wert").rows == rows
    assert read(text, user_column="3", item_column="2", rating_column="1").rows == rows
    assert read("A,u1,4\n", user_column="2").rows == rows[:1]
    assert read('{"a/~b": "u1", "item": "A", "rating": 4}', user_column="a/~b").rows == rows[:1]


def test_times_can_be_left_out_or_named(read):
    assert read("user,item,rating,time\nu,A,4,x\n", timestamp_column="none").rows[0][3] == 0
    assert read("u,A,4,2\n", timestamp_column="4").rows == [("u", "A", 4, 2)]


@pytest.mark.parametrize(
    ("text", "options", "time"),
    [
        ("user,item\nu1,A\n", {}, 0),
        ("u1,A\n", {}, 0),
        ("u1,A,1700000000\n", {}, 1700000000),
        ("user,item\nu1,A\nuser,item\n", {}, 0),
        ("user,item,date\nu1,A,1970-01-02\n", {}, 86400),
        ("user,item,tag\nu1,A,dull\n", {"likes": True}, 0),
        ("user,item,rating\nu1,A,1\n", {"likes": True}, 0),
        ('{"user": "u1", "item": "A"}', {}, 0),
    ],
)
def test_users_and_items_alone_are_likes(read, text, options, time):
    assert read(text, **options)[:2] == ([("u1", "A", "LIKE", time)], [])


def test_a_first_row_is_not_mistaken_for_a_header(read):
    assert len(read("ann,Book,5\nbob,Film,4\n").rows) == 2
    assert len(read("ann,034545104X\nbob,0345451041\n").rows) == 2
    assert len(read("ann,Book\nbob,Film\n", header=False).rows) == 2


def test_a_type_column_holds_events(read):
    text = "type,user,item,rating\nrate,u,A,4\nLike,u,B,\nunrate,u,A,\nforget,u,,\nrat,u,C,1\n"
    rows, bad, *_ = read(text)
    assert [row[1:3] for row in rows] == [("A", 4), ("B", "LIKE"), ("A", "UNRATE"), ("", "FORGET")]
    assert bad == [(6, "unknown event type 'rat'; did you mean 'rate'?")]


@pytest.mark.parametrize(
    ("text", "options", "remedy"),
    [
        ("kunde,artikel,note\n1,2,3\n4,5,1\n", {}, "no user column among 'kunde'.*--user-column"),
        ("who,what\n1,2\n3,4\n", {}, "--user-column"),
        ("user,item,Bewertung\nu,A,4\n", {}, "'Bewertung'.*--rating-column, or give --likes"),
        ("user,item,rating,Rating\nu,A,4,5\n", {}, "could each be the rating"),
        ("u,A,4,5\n", {}, "what column 4 holds"),
        ("4.5,A,1\n3,B,2\n", {}, "column 1 holds no users"),
        ("user,item\nu,A\n", {"rating_column": "stars"}, "no column 'stars'; give one of 'user'"),
        ("u,A,4\n", {"user_column": "1", "item_column": "1"}, "same column"),
        ("u,A,4\n", {"likes": True, "rating_column": "3"}, "leave out"),
    ],
)
def test_doubtful_columns_stop_the_file(read, text, options, remedy):
    with pytest.raises(FileError, match=remedy):
        read(text, **options)


@pytest.mark.parametrize("ragged", [False, True])
def test_bad_rows_are_reported_with_their_lines(read, ragged):
    lines = ["A title", "user,item,rating", "u1,A,4", "u2,B" if ragged else "u2,B,"]
    lines += ["u3,C,five", "u4,C,nan", "u5,C,inf", ",C,3", "u6,C,4_5", "u7,C,9"]
    lines += [f"u8,{'x' * 2000},1", "u9,D,2"]
    rows, bad, *_ = read("\n".join(lines), scale=(1, 5), size=4)
    assert rows == [("u1", "A", 4, 0), ("u9", "D", 2, 0)]
    assert bad == [
        (4, "expected 3 cells, found 2" if ragged else "rating is missing"),
        (5, "rating 'five' is not a number"),
        (6, "rating 'nan' is not a finite number"),
        (7, "rating 'inf' is not a finite number"),
        (8, "user is missing"),
        (9, "rating '4_5' is not a number"),
        (10, "rating 9 is outside the scale [1, 5]"),
        (11, "item is longer than 1024 characters"),
    ]


@pytest.mark.parametrize("text", ["u,A,4\nu,B\nv,A,5\n", "1 2 4 881250949\n1 3\n2 2 5 881250950"])
def test_a_short_row_without_a_header(read, text):
    rows, [(line, _)], *_ = read(text)
    assert (len(rows), line) == (2, 2)


def test_lines_count_empty_rows_and_breaks_in_cells(read):
    bad = read('user,item,rating\n\nu,"A\nB",4\n\nu,C,x\nu,D,4,5\n').bad
    assert [line for line, _ in bad] == [6, 7]


def test_a_rating_above_the_header_is_not_dropped_in_silence(read):
    assert read("u,A,4\nuser,item,rating\nu,B,5\n").bad[0].line == 1


def test_bad_json_lines(read):
    lines = ['{"user": 1, "item": 2, "rating": 3}', "", '{"user": 1, "it', "{}", "[1]"]
    lines += ['{"user": 1.5, "item": 2, "rating": 3}', '{"user": 1, "item": 2, "rating": true}']
    rows, bad, *_ = read("\n".join(lines))
    assert rows == [("1", "2", 3, 0)]
    assert [line for line, _ in bad] == [3, 4, 5, 6, 7]


def test_all_bad_rows_are_counted_and_the_earliest_kept(tmp_path):
    path = tmp_path / "bad.csv"
    path.write_text("user,item,rating\n" + "u,A,x\nu,A\n" * 500)
    with read_ratings(path) as source:
        assert list(source.batches()) == []
    assert source.bad_count == 1000
    assert [line for line, _ in source.bad] == list(range(2, 102))
