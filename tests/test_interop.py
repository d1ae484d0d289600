"""Data frames, sparse matrices, saved files, pickles and notebooks."""

import copy
import multiprocessing
import pickle
import uuid
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal
from operator import methodcaller
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from streamrec import Client, Recommender
from streamrec.errors import EventError, FileError, NoDataError

FRAME = pd.DataFrame(
    {
        "stars": [5, 4.5, 0, 3],
        "Movie ID": [10, 20, 10, 30],
        "seen": pd.to_datetime(["2023-06-05 00:00:00.25"] * 4),
        "userId": ["ann", "ann", "bob", "bob"],
    }
)


@pytest.fixture
def shop():
    r = Recommender(scale=(0, 5), event_types={"share": 0.5}, pipelines={"two": {"n": 2}})
    r.ingest(FRAME)
    r.track("cy", 10, "purchase", 100, order="A1", value=9.5)
    r.track("cy", 20, "share", 200)
    r.unrate("bob", 40, 300)
    r.upsert_item(20, title="<b>Moon</b>", price=3)
    r.hide(30)
    return r


def state(r):
    events = sorted(repr(batch.event(k)) for batch in r.dump() for k in range(len(batch)))
    return events, sorted(r.dump_catalog(), key=repr), r.summary().scale, r.recommend("bob").items


@pytest.mark.parametrize(
    "clone", [lambda r: pickle.loads(pickle.dumps(r)), copy.copy, copy.deepcopy]
)
def test_a_copy_is_equal_and_independent(shop, clone):
    before, other = state(shop), clone(shop)
    assert (type(other), state(other)) == (Recommender, before)
    assert other.recommend("dee", pipeline="two") == shop.recommend("dee", pipeline="two")
    other.track("bob", 20, "share")
    assert state(shop) == before != state(other)


def test_it_crosses_a_process_pool(shop):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(methodcaller("record", 20), shop).result() == shop.record(20)


def test_a_saved_file_opens_whole(shop):
    shop.save("shop.srec")
    assert state(Recommender.load("shop.srec")) == state(shop)
    assert Recommender.load("shop.srec", scale=(0, 10)).summary().scale == (0, 10)
    assert [path.name for path in Path().iterdir()] == ["shop.srec"]


def test_what_has_expired_stays_out_of_a_copy(shop):
    with shop.paused() as store:
        store.expire(150)
    other = copy.copy(shop)
    other.rate("eve", 10, 4, timestamp=120)
    assert (other.history("eve"), state(other)) == ([], state(shop))


def test_a_damaged_file_is_refused(shop):
    shop.save("shop.srec")
    whole = Path("shop.srec").read_bytes()
    first = 4 + int.from_bytes(whole[:4], "little")
    for content in b"", b"user,item\n", whole[:first], whole[:-1], whole[first:]:
        Path("shop.srec").write_bytes(content)
        with pytest.raises(FileError, match=r"shop\.srec: .* damaged"):
            Recommender.load("shop.srec")


@pytest.mark.parametrize("kind", ["pandas", "indexed", "category", "polars", "pyarrow"])
def test_a_frames_columns_are_found_as_in_a_file(kind):
    frame = {"indexed": FRAME.set_index("userId"), "category": FRAME.astype({"userId": "category"})}
    if kind in ("polars", "pyarrow"):
        pytest.importorskip("pyarrow")
        library = pytest.importorskip(kind)
        frame[kind] = library.from_pandas(FRAME) if kind == "polars" else library.table(FRAME)
    r = Recommender()
    columns = r.ingest(frame.get(kind, FRAME))
    assert list(columns.values()) == ["userId", "Movie ID", "stars", "seen"]
    found = {(row.item, row.rating, row.timestamp) for row in r.history("ann")}
    assert found == {("10", 5, 1685923200.25), ("20", 4.5, 1685923200.25)}


def test_pythons_values_in_a_frame_and_in_a_record():
    r, who = Recommender(), uuid.UUID(int=9)
    r.ingest(pd.DataFrame({"user": [who], "item": [Decimal(7)], "rating": [Decimal("4.5")]}))
    assert [(row.item, row.rating) for row in r.history(who)] == [("7", 4.5)]
    r.upsert_item(7, added=pd.Timestamp("2023-06-05"), stock=pd.NA, price=Decimal("1.5"))
    assert r.record(7).attributes == {"added": "2023-06-05T00:00:00", "price": 1.5}
    r.ingest_catalog(pd.DataFrame({"sku": [7, 8], "name": ["Pot", "Pan"], "stock": [pd.NA, 2]}))
    assert (r.record(7).title, r.record(7).attributes) == ("Pot", {})
    assert r.record(8).attributes == {"stock": 2}


def test_a_bad_row_is_named_and_nothing_is_added():
    with Client() as client:
        with pytest.raises(EventError, match="row 2 of the data frame: user is missing"):
            client.ingest(FRAME.assign(userId=pd.array([1, 2, None, 4], "Int64")))
        with pytest.raises(NoDataError):
            client.history(1)
        with pytest.raises(FileError, match="choose with `rating_column=`"):
            client.ingest(FRAME.assign(rating=1, my_rating=2))
        with pytest.raises(EventError, match="did you mean 'item_column'"):
            client.ingest(FRAME, item_colum="x")


def test_a_sparse_matrix_goes_in_and_comes_out():
    given = sparse.coo_array(([5, 0, 1, 2], ([0, 0, 1, 1], [2, 0, 0, 0])), shape=(2, 3))
    r = Recommender()
    r.ingest(given, users=["bob", "ann"], items=["x", "y", "z"])
    matrix, users, items = r.to_sparse()
    assert (users, items, matrix.nnz) == (["ann", "bob"], ["x", "z"], 3)
    assert matrix.toarray().tolist() == [[3, 0], [0, 5]]
    r.ingest(sparse.csr_matrix(np.array([[False, True]])))
    assert [(row.item, row.rating) for row in r.history(0)] == [("1", None)]
    with pytest.raises(EventError, match="needs 2 different users, not 1"):
        r.ingest(given, users=["ann"])


def test_answers_show_as_tables_and_titles_stay_text(shop):
    for answer in shop.recommend("bob", explain=True), shop.predict("bob", 20), shop.history("ann"):
        html = answer._repr_html_()
        assert "<th>item</th>" in html
        assert "<td>&lt;b&gt;Moon&lt;/b&gt;</td>" in html
