"""Files in the shapes that shops, databases and analytics tools export."""

import json
import lzma
import os
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from streamrec import Recommender
from streamrec.catalog import Record
from streamrec.errors import FileError
from streamrec.events import Batch
from streamrec.files import CatalogOptions, ReadOptions, read_catalog, read_ratings, spreadsheet

JUNE_5 = 1685923200


def ids(result):
    return [row[:2] for row in result.rows]


def sales(result):
    assert result.bad == []
    return [(e.user, e.item, e.type, e.order, e.value) for e in result.events]


def catalog(text, subject="item", **options):
    Path("catalog").write_text(text)
    return read_catalog("catalog", subject, CatalogOptions(**options))


def records(text, subject="item", **options):
    file = catalog(text, subject, **options)
    assert file.bad == []
    return {event.id: event.record for event in file.events}


def test_an_unmatched_quote_between_tabs_is_text(read):
    rows = 'ann\tLP\t"Heroes\nbob\tEP\tLow\ncy\tCD\tSingle 7"\n'
    assert len(read("user\titem\tnote\n" + rows, likes=True).rows) == 3
    found = records("item\tcategory\ttitle\n" + rows)
    assert [each.title for each in found.values()] == ['"Heroes', "Low", 'Single 7"']


def test_a_quoted_cell_of_whole_rows_is_a_bad_row(read):
    found = read('user,item,rating,note\na,X,1,"wide\nb,Y,2,fine\nc,Z,3,about 9"\nd,X,4,\n')
    assert ([line for line, _ in found.bad], [user for user, _ in ids(found)]) == ([2], [*"bcd"])


@pytest.mark.parametrize(
    "review", ["Good.\nWarm, soft, light, cheap", "Sizes:\nS,M,L,XL", "a\n\nb"]
)
def test_a_review_of_several_lines_still_loads(read, review):
    found = read(f'user,item,rating,review\na,X,1,"{review}"\nb,Y,2,fine\n')
    assert (ids(found), found.bad) == ([("a", "X"), ("b", "Y")], [])


@pytest.mark.parametrize(
    ("header", "role", "taken"),
    [
        ("user,title,variant_sku,rating", "item", "variant_sku"),
        ("session_id,household_id,item,rating", "user", "household_id"),
        ("user,order_item_id,product_id,rating", "item", "product_id"),
        ("user,review_id,title,rating", "item", "title"),
        ("user,item,avg_rating,my_rating", "rating", "my_rating"),
    ],
)
def test_the_column_that_fits_best(read, header, role, taken):
    assert read(f"{header}\n1,2,3,4\n").columns[role] == taken


@pytest.mark.parametrize(
    ("text", "role"),
    [
        ("user,lesson_id,title,rating\nu,7,Intro,4\n", "item"),
        ("user,Const,title,rating\nu,tt0078748,Alien,4\n", "item"),
        ("user,product_id,sku,rating\nu,7,K-7,4\n", "item"),
        ("customer_id,account_id,item,rating\n1,2,A,4\n", "user"),
        ("user,item,rating,my_rating\nu,A,8.1,4\n", "rating"),
        ("user,item,rating,paid,seen\nu,A,4,2023-06-05,2023-06-07\n", "timestamp"),
    ],
)
def test_columns_that_fit_equally_are_asked_about(read, text, role):
    with pytest.raises(FileError, match=f"could each be the {role}; choose with --{role}-column"):
        read(text)


@pytest.mark.parametrize(
    ("names", "cells", "time"),
    [
        ("Datum", "2023-06-05", JUNE_5),
        ("placed_at", f"{JUNE_5}", JUNE_5),
        ("ship_date,order_date", "2023-06-09,2023-06-05", JUNE_5),
        ("time,bought", "42,5 Jun 2023", JUNE_5),
        ("order_time,order_date", "00:01,2023-06-05", JUNE_5 + 60),
        ("event_date,event_timestamp", f"20230605,{JUNE_5 + 1}500000", JUNE_5 + 1.5),
        ("ts", f"{JUNE_5}000000000", JUNE_5),
        ("ts", "202306050002", JUNE_5 + 120),
        ("time_stamp", "2023-06-05 02:00:00.5 +0200 CEST", JUNE_5 + 0.5),
        ("release_date,phone,title", "2001-02-03,4155550100,Alien 1979", 0),
    ],
)
def test_a_column_of_dates_is_the_time(read, names, cells, time):
    assert read(f"user,item,rating,{names}\nu,A,4,{cells}\n").rows == [("u", "A", 4, time)]


def test_ratings_are_numbers(read):
    assert read("user,item,rating,score\nu,A,PG-13,7\n").rows[0][2] == 7


@pytest.mark.parametrize("gap", ["NULL", "NA", "NaN", "None", "\\N", " null"])
@pytest.mark.parametrize("point", ["", ".0"])
def test_a_word_for_a_gap_among_numbers_is_no_user(read, gap, point):
    found = read(f"user,item\n7{point},A\n{gap},B\n8{point},C\n")
    assert (ids(found), found.bad) == ([("7", "A"), ("8", "C")], [(3, "user is missing")])


def test_among_text_ids_only_the_databases_mark_is_a_gap(read):
    found = read("user,item\nNA,A\nNA,B\nEU,A\n\\N,C\n")
    assert ([user for user, _ in ids(found)], len(found.bad)) == (["NA", "NA", "EU"], 1)
    assert "'NA' is one user" in found.notes[0]
    assert read("user,item\nNA,A\nEU,B\nEU,A\n").notes == []


def test_exported_ids_come_back_and_negative_numbers_stay_bare(read):
    names = ["-12", "7", "NULL", "\\N"]
    cells = list(map(spreadsheet.protect, names))
    assert (cells[0], spreadsheet.restore("'-12")) == ("-12", "-12")
    found = read("user,item\n" + "".join(f"{cell},A\n" for cell in cells))
    assert [user for user, _ in ids(found)] == names


ORDERS = """Invoice No,Stock Code,Description,Qty,Invoice Date,Unit Price,Customer ID
71,K1,Kettle,2,2023-06-05 10:00,19.9,5.0
71,T2,Teapot,1,2023-06-05 10:00,8,5.0
72,K1,Kettle,1,2023-06-06 10:00,19.9,
72,T2,Teapot,3,2023-06-06 10:00,,
C73,K1,Kettle,-1,2023-06-07 10:00,19.9,5.0
71,T2,Teapot,-1,2023-06-08 10:00,8,5.0
"""


@pytest.mark.parametrize("size", [1, 1000])
def test_an_order_export(read, size):
    found = read(lzma.compress(ORDERS.encode()), type="purchase", size=size)
    assert sales(found) == [
        ("5", "K1", "purchase", "71", 39.8),
        ("5", "T2", "purchase", "71", 8),
        ("guest:72", "K1", "purchase", "72", 19.9),
        ("guest:72", "T2", "purchase", "72", None),
        ("5", "K1", "refund", "partial:C73", 19.9),
        ("5", "T2", "refund", "71", 8),
    ]
    assert (found.rows[0][3], found.ignored) == (JUNE_5 + 36000, ["Description"])


def test_an_order_export_needs_its_type(read):
    with pytest.raises(FileError, match="--type purchase"):
        read(ORDERS)


def test_a_file_of_returns_keeps_the_orders_that_they_name(read):
    found = read("user;item;order_id;revenue\nu;A;71;-1.019,90 €\n", type="purchase")
    assert sales(found) == [("u", "A", "refund", "71", 1019.9)]


@pytest.mark.parametrize("negative", ["(2)", "2-", "−2"])
def test_negative_quantities_as_accountants_write_them(read, negative):
    text = f"user,item,invoice,qty,price\nu,A,1,2,$3\nu,A,R1,{negative},$3\n"
    assert sales(read(text, type="purchase"))[1] == ("u", "A", "refund", "", 6)


def test_a_row_of_totals_is_no_item():
    file = catalog("item,title,stock\nA,Pot,2\nTotal,,2\n")
    assert (len(file.events), file.bad) == (1, [(3, "this is a row of totals; remove it")])


def test_a_value_that_is_text_is_not_read(read):
    assert read("user,item,event,value\nu,A,view,top banner\n").ignored == ["value"]
    assert read("user,item,event,value\nu,A,view,1.5E+01\n").events[0].value == 15


def test_only_sales_have_quantities_and_prices(read):
    text = "user,item,event,price,quantity\nu,A,view,5,x\nu,A,purchase,5,-2\nu,B,purchase,5,two\n"
    found = read(text)
    assert [(e.type, e.value) for e in found.events] == [("view", None), ("refund", 10)]
    assert found.bad == [(4, "quantity 'two' is not a number")]


@pytest.mark.parametrize("size", [1, 1000])
def test_an_item_on_two_lines_of_an_order_has_their_total(size):
    Path("o.csv").write_text("user,item,order,value\nu,A,1,2.5\nu,B,1,7\nu,A,1,4\nu,A,2,1\n")
    with read_ratings("o.csv", ReadOptions(type="purchase")) as source:
        values = [value for batch in source.batches(size) for value in batch.values]
    assert (values, source.repeats) == ([6.5, 7, 6.5, 1], 1)


def test_nested_fields(read):
    event = {"userId": 7, "event": "Purchase", "properties": {"product_id": "K", "order_id": 9}}
    Path("events.jsonl").write_text(json.dumps(event))
    duckdb.sql("FROM 'events.jsonl'").write_parquet("events.parquet")
    for name in "events.jsonl", "events.parquet":
        assert sales(read(Path(name))) == [("7", "K", "purchase", "9", None)]
        assert ids(read(Path(name), item_column="properties.order_id")) == [("7", "9")]


def test_a_parquet_folder_with_partitions(read):
    rows = "FROM (VALUES ('u', 'A', 'view'), ('v', 'B', 'cart')) AS _(user_id, sku, event)"
    duckdb.sql(f"COPY ({rows}) TO 'parts' (FORMAT parquet, PARTITION_BY event)")
    Path("parts/_SUCCESS").touch()
    assert sorted(read(Path("parts")).rows) == [("u", "A", 0.1, 0), ("v", "B", 0.75, 0)]
    Path("parts/more.csv").write_text("w,C\n")
    with pytest.raises(FileError, match="Parquet files only"):
        read(Path("parts"))


def test_one_persons_diary(read):
    text = "Date,Name,Year,Rating\n2023-06-05,Alien,1979,4.5\n"
    assert read(text, user="me").rows == [("me", "Alien", 4.5, JUNE_5)]
    with pytest.raises(FileError, match="--user NAME") as refusal:
        read(text)
    assert "baskets" not in str(refusal.value)
    with pytest.raises(FileError, match="line 1 is a header"):
        read(text, layout="baskets")


@pytest.mark.parametrize(
    ("text", "advice", "options"),
    [
        ("user,item,event\nu,A,1\n", "--type view", {"type": "view"}),
        (
            "user,item,event_type,grade\nu,A,GRADED,7\n",
            "--rating-column grade",
            {"rating_column": "4"},
        ),
    ],
)
def test_a_type_column_without_a_known_type_names_the_flag_that_works(read, text, advice, options):
    with pytest.raises(FileError, match=advice):
        read(text)
    assert ids(read(text, **options)) == [("u", "A")]


def test_a_catalogs_id_beats_its_title():
    assert list(records("manga_ids,name\n4,Akira\n")) == ["4"]
    assert list(records("client,name\nAcme,Anvil\n")) == ["Anvil"]
    assert list(records("lesson_id,title\n4,Intro\n")) == ["4"]
    with pytest.raises(FileError, match="'Ref', 'Title' could each be the id"):
        catalog("Ref,Title\nab12,Solaris\nab13,Solaris\n")


def test_variants_add_to_their_product():
    file = catalog("Handle,Title,Tags,Size\nmug,Mug,kitchen,S\nmug,,,L\n")
    assert file.events[0][2:] == ("mug", Record("Mug", ("kitchen",), "", {"Size": "L"}))
    assert "same id" in file.notes[0]


def test_commas_separate_categories_where_the_parts_recur():
    found = records('item,genres\n1,"Jazz, Soul"\n2,Jazz\n3,"Soul, Funk"\n')
    assert found["3"].categories == ("Soul", "Funk")
    file = catalog('item,category\n1,"Pots, pans"\n2,Toys\n')
    assert file.events[0].record.categories == ("Pots, pans",)
    assert "--category-separator ','" in file.notes[0]


def test_rows_that_end_with_a_delimiter_keep_their_header():
    found = records("User-ID\tTown\n1\tOslo\t\n2\tBern\t\n", "user")
    assert found["2"].attributes == {"Town": "Bern"}


def test_lists_in_a_catalog():
    file = catalog('{"sku": "A", "description": ["Soft.", "Warm."], "photos": [{"url": "a"}]}')
    assert (file.events[0].record, file.ignored) == (Record(text="Soft.\nWarm."), ["photos"])


def test_grouplens_items():
    flags = "|".join("0100000010000000000")
    rest = f"01-Jan-1995||http://example.com|{flags}\n"
    record = records(f"5|Heat, The (1995)|{rest}6|Moon|{rest}")["5"]
    assert (record.title, record.categories) == ("Heat, The (1995)", ("Action", "Drama"))


real = pytest.mark.skipif("RATINGS_DATA" not in os.environ, reason="RATINGS_DATA is not set")


def partial_returns(lines):
    """Each return takes its units from the latest purchase that has any left."""
    partial = pd.Series(False, lines.index)
    returned = lines[lines.groupby(["user", "item"]).refund.transform("any")]
    held = {}
    for line in returned.sort_values(["time", "refund"], kind="stable").itertuples():
        stack = held.setdefault((line.user, line.item), [])
        if not line.refund:
            same = [each for each in stack if each[0] == line.order]
            if not same:
                stack.append(entry := [line.order, 0])
                same = [entry]
            same[0][1] += line.quantity
        elif stack:
            stack[-1][1] += line.quantity
            partial[line.Index] = stack[-1][1] > 0
            if stack[-1][1] <= 0:
                stack.pop()
    return partial


def assert_loads_as(path, lines):
    """`lines` are pandas's reading, with the columns user, item, order, time, quantity, value."""
    with read_ratings(path, ReadOptions(type="purchase")) as source:
        batch = Batch.join(list(source.batches()))
    assert source.bad == []
    refunds = lines.quantity < 0
    assert batch.types.tolist() == refunds.map({True: "refund", False: "purchase"}).tolist()
    assert batch.users.tolist() == lines.user.tolist()
    assert batch.items.tolist() == lines.item.tolist()
    assert (batch.times == (lines.time - pd.Timestamp(0)).dt.total_seconds()).all()
    lines = lines.assign(refund=refunds, value=lines.value.mask(refunds, lines.value.abs()))
    numbers = lines.order
    lines["order"] = lines.order.where(lines.order.isin(lines.order[~refunds].unique()), "")
    lines["order"] = lines.order.mask(partial_returns(lines), "partial:" + numbers)
    assert batch.orders.tolist() == lines.order.tolist()
    same = lines.groupby(["user", "item", "order", "time", "refund"]).value
    assert abs(batch.values - same.transform("sum")).max() < 1e-6
    assert source.repeats == len(lines) - same.ngroups


@real
def test_online_retail_equals_pandas():
    path = Path(os.environ["RATINGS_DATA"], "online-retail", "orders.csv.xz")
    raw = pd.read_csv(path, dtype={"InvoiceNo": str, "StockCode": str, "CustomerID": "Int64"})
    lines = {
        "user": raw.CustomerID.astype("string").fillna("guest:" + raw.InvoiceNo),
        "item": raw.StockCode,
        "order": raw.InvoiceNo,
        "time": pd.to_datetime(raw.InvoiceDate),
        "quantity": raw.Quantity,
        "value": raw.Quantity * raw.UnitPrice,
    }
    assert_loads_as(path, pd.DataFrame(lines))


@real
def test_the_complete_journey_equals_pandas():
    folder = Path(os.environ["RATINGS_DATA"], "complete-journey")
    raw, products = (
        duckdb.read_parquet(str(folder / f"{name}.parquet")).df()
        for name in ("transactions", "products")
    )
    names = {"household_id": "user", "product_id": "item", "basket_id": "order"}
    names |= {"transaction_timestamp": "time", "sales_value": "value"}
    lines = raw.rename(columns=names).astype(dict.fromkeys(["user", "item", "order"], str))
    assert_loads_as(folder / "transactions.parquet", lines)
    file = read_catalog(folder / "products.parquet")
    assert [event.id for event in file.events] == products.product_id.astype(str).tolist()
    assert sum(bool(e.record.categories) for e in file.events) == products.product_category.count()


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("lines", "standing"),
    [
        ("1,6,02 C2,-1,05", ["1"]),
        ("1,6,02 1,-1,05", ["1"]),
        (",6,02 ,-1,05", [None]),
        ("1,6,02 C2,-6,05", []),
        ("C3,-4,06 C2,-2,05 1,6,02", []),
        ("1,2,02 1,2,02 C2,-3,05", ["1"]),
        ("1,6,02 2,1,03 C3,-1,04 C4,-1,05", ["1"]),
        ("1,1,02 2,6,03 1,-1,04", ["2"]),
        ("1,1,02 C2,-1,03 3,6,04", ["3"]),
        ("1,,02 C2,-1,05", []),
    ],
)
def test_a_purchase_stands_until_all_its_units_are_back(size, lines, standing):
    rows = [line.split(",") for line in lines.split()]
    text = "".join(f"7,A,{order},{units},2024-01-{day}\n" for order, units, day in rows)
    Path("o.csv").write_text(f"user,sku,order_id,quantity,date\n8,A,9,1,2024-01-01\n{text}")
    engine = Recommender()
    with read_ratings("o.csv", ReadOptions(type="purchase")) as source:
        for batch in source.batches(size):
            engine.apply(batch)
    bought = [each for each in engine.interactions("7") if each.type == "purchase"]
    assert ([each.order for each in bought if not each.refunded], source.notes) == (standing, [])


def test_a_partial_return_may_be_a_row_of_the_type_refund(read):
    lines = {"purchase": 3, "view": None, "Refund": 1}
    events = [{"user": 1, "item": "A", "type": t, "order": 5, "qty": n} for t, n in lines.items()]
    for given in pd.DataFrame(events), "\n".join(map(json.dumps, events)):
        assert [event.order for event in read(given).events] == ["5", "5", "partial:5"]


def test_a_return_of_an_unknown_purchase_is_reported(read):
    (note,) = read("user,sku,quantity\nu,A,6\nu,B,-1\n", type="purchase").notes
    assert "purchase is not in this file: 1" in note


@pytest.mark.parametrize("title", ["Amélie", "It’s", "Łodz", "Дом", "本", "🎬"])  # noqa: RUF001
@pytest.mark.parametrize("between", [0, 1500])
@pytest.mark.parametrize("order", [1, -1])
def test_a_mix_of_encodings_is_refused(read, title, between, order):
    parts = [f"u,{title}\n".encode(), b"u,%s\n" % (b"a" * 900) * between, b"u,Caf\xe9\n"]
    with pytest.raises(FileError, match="save it as UTF-8"):
        read(b"user,item\n" + b"".join(parts[::order]))


def test_the_first_line_of_an_order_gives_the_others_their_user_and_time(read):
    text = "order_id,user,sku,date\n1,u,A,2023-06-05\n1,,B,\n2,,C,2023-06-05\n2,,D,\n"
    found = read(text, type="purchase")
    assert [e.user for e in found.events] == ["u", "u", "guest:2", "guest:2"]
    assert {e.time for e in found.events} == {JUNE_5}


def test_a_rare_null_among_text_ids_is_reported(read):
    (note,) = read("user,item\nann,a\nann,b\nann,c\nNULL,a\nNULL,b\n").notes
    assert "'NULL' is one user" in note
