import pytest

from streamrec.errors import FileError

MATRIX = [("ann", "A", 5, 0), ("ann", "C", 0, 0), ("bob", "B", 2.5, 0)]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("user,A,B,C\nann,5,,0\nbob,NA,2.5,-\n", {}),
        ("Ratings;;;\n;A;B;C\nann;5;;0\nbob;;2,5;\n", {}),
        ("who,A,B,C\nann,5,99,0\nbob,99.00,2.5,99\n", {"missing": "99"}),
        ("A,B,who,C\n5,,ann,0\n,2.5,bob,\n", {"user_column": "who"}),
    ],
)
def test_wide(read, text, options):
    assert read(text, layout="wide", **options)[:2] == (MATRIX, [])


def test_wide_with_numbered_items(read):
    assert read("user,10,20\nann,,4\n", layout="wide").rows == [("ann", "20", 4, 0)]
    assert read("ann,,4\n", layout="wide").rows == [("ann", "2", 4, 0)]
    assert read("3,\n", layout="wide", user_column="none").rows == [("ratings.csv:1", "1", 3, 0)]


def test_a_leading_count_of_ratings_is_no_user(read):
    result = read("2,-7.8,99,4\n1,99,8.5,99\n2,1,2,99\n", "j.csv", layout="wide", missing="99")
    assert result.rows[:3] == [
        ("j.csv:1", "1", -7.8, 0),
        ("j.csv:1", "3", 4, 0),
        ("j.csv:2", "2", 8.5, 0),
    ]
    assert result.ignored == ["column 1"]


def test_wide_bad_rows(read):
    rows, bad, *_ = read("user,A,B\nann,good,4\nbob,1\n", layout="wide")
    assert rows == [("ann", "B", 4, 0)]
    assert [line for line, _ in bad] == [2, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("user,A,B\nann,5,99\n", "--missing 99"),
        ("user,item,rating\nann,1,5\nann,2,4\n", "same user 'ann'"),
        ("user,A,A\nann,5,4\n", "'A' has 2 columns"),
    ],
)
def test_doubtful_wide_files(read, text, cause):
    with pytest.raises(FileError, match=cause):
        read(text, layout="wide")


@pytest.mark.parametrize(
    ("text", "baskets"),
    [
        (
            "whole milk,rye bread\n\ntea\ntea, jam,,\n",
            {1: "whole milk|rye bread", 3: "tea", 4: "tea|jam"},
        ),
        ("whole milk\ntea\n", {1: "whole milk", 2: "tea"}),
        ("1 2 3 \n04 5 \n", {1: "1|2|3", 2: "04|5"}),
    ],
)
def test_baskets(read, text, baskets):
    assert read(text, "b.txt", layout="baskets").rows == [
        (f"b.txt:{line}", item, "LIKE", 0) for line in baskets for item in baskets[line].split("|")
    ]


def test_baskets_with_users(read):
    rows = read("who,items\nann,tea,jam\n", layout="baskets", header=True, user_column="who").rows
    assert rows == [("ann", "tea", "LIKE", 0), ("ann", "jam", "LIKE", 0)]


@pytest.mark.parametrize("text", ["a b,c,a b,d\ne\n", "a b > c > d\ne\n", "a b;c;;d\ne;;;\n"])
def test_orders_get_falling_ratings_and_rising_times(read, text):
    assert read(text, "o", layout="orders").rows == [
        ("o:1", "a b", 5, 1),
        ("o:1", "c", 3, 2),
        ("o:1", "d", 1, 3),
        ("o:2", "e", 5, 1),
    ]


def test_orders_stay_on_a_declared_scale(read):
    text = ";".join(map(str, range(1, 34)))
    for scale in (0.1, 0.7), (-10, 10), (1, 5):
        rows, bad, *_ = read(text, layout="orders", scale=scale, missing="0", decimal="comma")
        ratings = [row[2] for row in rows]
        assert (len(rows), bad, ratings[0]) == (33, [], scale[1])
        assert ratings == sorted(set(ratings), reverse=True)
        assert ratings[-1] == pytest.approx(scale[0])


def test_a_users_later_order_comes_later(read):
    rows = read("ann,A,B\nann,C,A\n", layout="orders", user_column="1").rows
    assert [row[1:] for row in rows] == [("A", 5, 1), ("B", 1, 2), ("C", 5, 3), ("A", 1, 4)]


@pytest.mark.parametrize(
    "text",
    [
        "user,A,B\nann,5,3\nbob,4,1\n",
        "user,1,2\n1,5,3\n2,4,1\n",
        "name,A,B\nann,5,3\nbob,4,1\n",
        "name,A,B\nann,5,\nbob,,1\n",
        ",A,B\n1,5,3\n2,4,1\n",
        ",10,20\nann,5,3\nbob,4,1\n",
        "A,B\n5,3\n4,1\n",
        "ann,5,3,1\nbob,4,1,2\n",
        "ann,4.5,3\nbob,4,1\n",
        "74,-7.82,8.79,99,99\n100,4.08,-0.29,6.36,4.37\n",
        "milk,bread,jam\ntea,milk,eggs\n",
        "milk,bread\ntea\ntea,milk,eggs\njam,tea\n",
        "milk,bread\ntea,jam\ntea,milk,eggs\n",
        "milk,bread,\ntea,,\ntea,milk,eggs\n",
        "1 2 3\n4 5 6\n7 8\n1 2 3 4 5\n",
        "1 2 3\n4 5 6\n7 8\n",
    ],
)
def test_other_layouts_are_never_read_as_triples(read, text):
    with pytest.raises(FileError, match="--layout"):
        read(text)


def test_a_matrix_with_an_unusual_delimiter_is_not_read_as_empty(read):
    with pytest.raises(FileError, match="--delimiter"):
        read("user#A#B\nann#5#3\n", layout="wide")
