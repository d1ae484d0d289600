"""Dates and numbers in their usual spellings."""

from datetime import UTC, datetime

import pytest

from streamrec.errors import FileError

DAY = datetime(2021, 3, 14, tzinfo=UTC).timestamp()
MOMENT = DAY + 15 * 3600 + 9 * 60


def dated(*cells):
    return "user;item;rating;date\n" + "".join(f"u;A;4;{cell}\n" for cell in cells)


def rated(*cells, delimiter=";"):
    return "\n".join(delimiter.join(row) for row in [("u", "A", cell) for cell in cells])


SPELLINGS = {
    DAY: "2021-03-14|2021/3/14|2021.03.14|14/03/2021|3/14/2021|14.03.2021|14-03-2021|14.3.21|"
    "3/14/21|14 Mar 2021|14 march 2021|March 14, 2021|14-Mar-21|20210314| 2021-03-14 ",
    MOMENT: f"{MOMENT:.0f}|{MOMENT:.0f}000|{MOMENT:.8e}|2021-03-14 15:09|2021-03-14T15:09:00Z|"
    "2021-03-14T17:09:00.000+02:00|2021-03-14 10:09:00 -0500|2021-03-14 15:09:00 UTC|"
    "3/14/2021 3:09 PM|3/14/2021, 3:09:00\u202fpm|14.03.2021 15:09|14/03/21 15:09:00|"
    "Sun, 14 Mar 2021 15:09:00 GMT|20210314150900|20210314T150900Z",
}


@pytest.mark.parametrize(
    ("cell", "time"), [(cell, time) for time in SPELLINGS for cell in SPELLINGS[time].split("|")]
)
def test_spellings_of_a_time(read, cell, time):
    assert read(dated(cell))[:2] == ([("u", "A", 4, time)], [])


def test_seconds_milliseconds_and_no_time_mix(read):
    rows = read(dated(1700000000, 1700000000000, "", 0)).rows
    assert [time for *_, time in rows] == [1700000000, 1700000000, 0, 0]


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("2090-01-01", "in the future"),
        ("1e300", "in the future"),
        ("1969-01-01", "before 1970"),
        ("-5", "before 1970"),
        ("nan", "not a finite number"),
        ("2021-02-30", "'2021-02-30' is not"),
        ("soon", "'soon' is not"),
    ],
)
def test_bad_times(read, cell, reason):
    rows, [(line, why)], *_ = read(dated(1700000000, cell))
    assert (len(rows), line) == (1, 3)
    assert reason in why


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["03-04-2021"] * 2, "day and month are ambiguous.*--time-format day-first"),
        (["13/04/2021", "04/13/2021"], "has the day first but"),
        (["44269", "44270,5"], "--time-format spreadsheet"),
    ],
)
def test_ambiguous_times_stop_the_file(read, cells, cause):
    with pytest.raises(FileError, match=cause):
        read(dated(*cells))


def test_one_clear_date_settles_the_whole_column(read):
    rows = read(dated(*["03/04/2021"] * 600, "03/14/2021"), size=100).rows
    assert rows[0][3] == DAY - 10 * 86400


@pytest.mark.parametrize(
    ("cell", "form", "time"),
    [
        ("03-04-2021", "month-first", DAY - 10 * 86400),
        ("03-04-2021", "day-first", DAY + 20 * 86400),
        ("44269,63125", "spreadsheet", MOMENT),
        ("44269", "epoch", 44269),
        ("20210314", "epoch", 20210314),
        ("15h09 '21-14-03", "%Hh%M '%y-%d-%m", MOMENT),
    ],
)
def test_time_format(read, cell, form, time):
    assert read(dated(cell), time_format=form).rows[0][3] == time


@pytest.mark.parametrize(("form", "cause"), [("dayfirst", "'day-first'"), ("%Q", "strptime")])
def test_a_mistyped_time_format(read, form, cause):
    with pytest.raises(FileError, match=cause):
        read(dated("1"), time_format=form)


@pytest.mark.parametrize(
    ("cells", "options", "ratings"),
    [
        (["4,5", "1,234", "3", "-0,5"], {}, [4.5, 1.234, 3, -0.5]),
        (["4,5", "1.234", "1.234,5"], {}, [4.5, 1234, 1234.5]),
        (["4.5", "1,234", "1.234"], {}, [4.5, 1234, 1.234]),
        (["1,234,567", "1,234"], {}, [1234567, 1234]),
        (["1.234.567", "1.234"], {}, [1234567, 1234]),
        (["4,5", "3.5"], {}, [4.5, 3.5]),
        (["1.234"], {"decimal": "comma"}, [1234]),
        (["1,234"], {"decimal": "comma"}, [1.234]),
        (["1,234"], {"decimal": "point"}, [1234]),
        (["4", "99", "99.0", "0"], {"missing": "99"}, [4, 0]),
        (["4", "?"], {"missing": "?"}, [4]),
    ],
)
def test_spellings_of_a_number(read, cells, options, ratings):
    rows, bad, *_ = read(rated(*cells), **options)
    assert ([rating for _, _, rating, _ in rows], bad) == (ratings, [])


@pytest.mark.parametrize("cell", ["1,234", "1.234"])
def test_an_ambiguous_number_stops_the_file(read, cell):
    with pytest.raises(FileError, match="--decimal"):
        read(rated(cell, "12"))


def test_between_commas_a_point_is_decimal(read):
    assert read(rated("1.234", delimiter=",")).rows[0][2] == 1.234


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize(("day", "clock"), [("2021-03-14", "15:09"), ("3/14/21", "3:09:00 PM")])
def test_a_date_and_a_time_in_columns_of_their_own(read, day, clock, gap):
    found = read(f"user,item,Date,Time,rating\nu,A,{day},{clock},4\n{gap}u,B,{day},,4\n")
    assert [row[3] for row in found.rows] == [MOMENT, DAY]
    assert (found.columns["timestamp"], found.ignored) == ("Date and Time", [])


def test_a_time_beside_a_whole_timestamp_is_not_read(read):
    found = read("user,item,rating,date,time\nu,A,4,2021-03-14 15:09,3:20\n")
    assert (found.rows[0][3], found.ignored) == (MOMENT, ["time"])
