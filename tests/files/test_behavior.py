"""Behaviour in files: a type column or --type, seconds, and types of one's own."""

import pytest

from streamrec.errors import FileError


def values(result):
    return [row[2] for row in result.rows]


@pytest.mark.parametrize("name", ["event", "Event Type", "action", "behaviour", "FeedbackType"])
def test_an_event_column_by_its_usual_names(read, name):
    result = read(f"visitorid,{name},itemid\nu,view,A\nu,Click,B\nu, CART ,C\nu,purchase,D\n")
    assert (values(result), result.bad) == ([0.1, 0.25, 0.75, 1], [])


def test_an_event_column_wins_over_a_products_type(read):
    result = read("user,item,type,event\nu,A,shoe,view\n")
    assert (values(result), result.ignored) == ([0.1], ["type"])


def test_without_a_header(read):
    assert read("u,A,view,1700000000\n").rows == [("u", "A", 0.1, 1700000000)]
    assert values(read("u,A,dwell,300\nu,B,view,\n", seconds_column="4")) == [0.75, 0.1]


def test_ratings_and_behaviour_in_one_file(read):
    text = "user,item,type,rating\nu,A,view,NA\nu,B,rate,4\nu,C,,2\nu,D,rate,NA\n"
    assert values(read(text, missing="NA", scale=(1, 5))) == [0.1, 4, 2]


def test_one_type_for_every_row(read):
    assert values(read("user,item,page,score\nu,A,home,7\n", type="view")) == [0.1]
    assert values(read("tea,jam\n", layout="baskets", type="purchase")) == [1, 1]
    assert values(read("user,item,duration\nu,A,300\n", type="dwell")) == [0.75]


def test_a_dwell_goes_by_its_seconds(read):
    rows = ["dwell;300", "dwell;9000", "dwell;0", "dwell;16,35", "view;x", "dwell;", "dwell;-1"]
    result = read("user;item;event;seconds\n" + "".join(f"u;A;{row}\n" for row in rows))
    assert values(result) == pytest.approx([0.75, 0.75, 0, 0.375, 0.1], abs=1e-4)
    assert result.bad == [(7, "seconds is missing"), (8, "seconds is below 0")]


def test_seconds_are_not_read_where_nothing_dwells(read):
    assert read('user,item,event,duration\nu,A,view,"1,234"\n').ignored == ["duration"]


def test_types_of_ones_own(read):
    text = "user,item,event\nu,A,addToCart\nu,B,addtocart\nu,C,view\n"
    assert values(read(text, event_types={"addToCart": 0.6, "view": 0.2})) == [0.6, 0.6, 0.2]
    assert [line for line, _ in read(text).bad] == [2, 3]


def test_rows_that_lack_what_their_type_needs(read):
    result = read("user,item,event,strength\nu,A,,\nu,B,dwell,\nu,C,behavior,2\nu,D,behavior,.5\n")
    assert values(result) == [0.5]
    assert result.bad == [
        (2, "type is missing"),
        (3, "a dwell needs a seconds column"),
        (4, "strength 2 is not between 0 and 1"),
    ]


def test_a_row_with_behaviour_and_a_rating_is_ambiguous(read):
    text = "user,item,action,rating\nu,A,purchase,2\n"
    with pytest.raises(FileError, match=r"--type-column 'action' to go by the types, or .* none"):
        read(text)
    assert values(read(text, type_column="action")) == [1]
    assert values(read(text, type_column="none")) == [2]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"type": "veiw"}, "did you mean 'view'"),
        ({"type": "dwell"}, "--seconds-column"),
        ({"type": "view", "likes": True}, "leave out"),
        ({"type": "view", "type_column": "1"}, "leave out"),
        ({"type": "view", "layout": "orders"}, "leave out --type view"),
    ],
)
def test_a_type_that_cannot_hold(read, options, remedy):
    with pytest.raises(FileError, match=remedy):
        read("user,item\nu,A\n", **options)
