import gzip
import json
from pathlib import Path

import duckdb
import pytest

from streamrec.catalog import Record
from streamrec.errors import FileError
from streamrec.files import CatalogOptions, read_catalog

FILMS = {
    "01": Record("Café, The (1999)", ("Drama", "Film-Noir")),
    "2": Record("Untitled: Part II"),
}


def load(content, subject="item", **options):
    Path("catalog").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_catalog("catalog", subject, CatalogOptions(**options))


def records(content, subject="item", **options):
    file = load(content, subject, **options)
    assert file.bad == []
    assert {event[:2] for event in file.events} == {("upsert", subject)}
    return {event.id: event.record for event in file.events}


def attributes(content, subject="item", **options):
    return [dict(record.attributes) for record in records(content, subject, **options).values()]


@pytest.mark.parametrize(
    "content",
    [
        'movieId,title,genres\r\n01,"Café, The (1999)",Drama|Film-Noir\r\n'
        "2,Untitled: Part II,(no genres listed)\r\n",
        "01::Café, The (1999)::Drama|Film-Noir\n2::Untitled: Part II::\n",
        gzip.compress(b'01,"Caf\xc3\xa9, The (1999)",Drama|Film-Noir\n2,Untitled: Part II,\n'),
        "Our films;;;\n\nGenre;Name;ID;\nDrama | Film-Noir;Café, The (1999); 01 ;\n"
        "Genre;Name;ID;\n;Untitled: Part II;2\n".encode("utf_16"),
        ",item,title,categories\n0,01,\"Café, The (1999)\",\"['Drama', 'Film-Noir']\"\n"
        "1,2,Untitled: Part II,[]\n",
        '{"id": "01", "title": "Café, The (1999)", "genres": ["Drama", "Film-Noir"]}\n'
        '{"id": 2, "title": "Untitled: Part II", "genres": null}',
    ],
)
def test_the_usual_files_need_no_flags(content):
    assert records(content) == FILMS


def test_a_latin_1_title_keeps_its_accent():
    found = records("9::Café (1999)::Drama".encode("latin_1"))
    assert found == {"9": Record("Café (1999)", ("Drama",))}


@pytest.mark.parametrize("text", ["1::F::25::10::48067\n", "1|25|F|10|48067\n"])
def test_grouplens_users(text):
    expected = {"gender": "F", "age": 25, "occupation": "10", "zip": "48067"}
    assert attributes(text, "user") == [expected]


def test_the_whole_column_decides_an_attributes_type():
    text = "item;price;new;size;shelf;brandId\nA;1.200;TRUE;38;07;1\nB;4,5;false;XL;12;2\nC;n/a;;;;"
    assert json.dumps(attributes(text)) == json.dumps(
        [
            {"price": 1200, "new": True, "size": "38", "shelf": "07", "brandId": "1"},
            {"price": 4.5, "new": False, "size": "XL", "shelf": "12", "brandId": "2"},
            {},
        ]
    )


def test_prices_as_a_spreadsheet_shows_them():
    file = load("item;price;cost\nA;1\xa0249,50 €;$5\nB;#N/A;£5\n")
    assert file.attributes == {"price": "number", "cost": "text"}
    found = [event.record.attributes for event in file.events]
    assert found == [{"price": 1249.5, "cost": "$5"}, {"cost": "£5"}]


def test_an_attribute_may_have_any_name():
    assert attributes("item,type,timestamp\nA,shoe,x\n") == [{"type": "shoe", "timestamp": "x"}]


def test_parquet_keeps_its_types_and_nested_fields():
    duckdb.sql(
        """SELECT 7 AS sku, 'Pot' AS name, [['Home', 'Kitchen']] AS categories, 'Big' AS text,
        {'width': 2.5} AS size, 'nan'::DOUBLE AS weight, DATE '2020-01-02' AS since"""
    ).write_parquet("items.parquet")
    assert records(Path("items.parquet").read_bytes()) == {
        "7": Record("Pot", ("Home > Kitchen",), "Big", {"size.width": 2.5, "since": "2020-01-02"})
    }


def test_flags():
    text = "Nr,Ware,Gruppe,Mail\n1,Topf,Haus/Küche,a@b\n"
    flags = {"id_column": "Nr", "title_column": "2", "categories_column": "gruppe"}
    found = records(text, **flags, skip_column=["Mail"], category_separator="/")
    assert found == {"1": Record("Topf", ("Haus", "Küche"))}


def test_the_id_that_ratings_would_use_is_taken():
    assert list(records("book_id,isbn,title\n1,034545104X,Dune\n")) == ["1"]
    assert list(records("title,genre\nAlien,Horror\n")) == ["Alien"]
    assert list(records("item,title\n42.0,A\n")) == ["42"]
    assert list(records("A1,Dune,Book\nA2,Alien,Film\n")) == ["A1", "A2"]


def test_bad_rows_and_repeats():
    file = load(f"item,title\nA,old\n,x\nB\nC,{'x' * 100_001}\nA,new\nA,new\nD,a,b\n")
    assert [(event.id, event.record.title) for event in file.events] == [("A", "new")]
    assert ([line for line, _ in file.bad], file.replaced) == ([3, 4, 5, 8], 1)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("", "empty"),
        ("userId,movieId,rating\n1,2,3\n", "streamrec ingest"),
        ('{"type": "hide", "item": "A"}', "streamrec ingest"),
        ("1::2::5::978300760\n", "add a header"),
        ("1,Alien,1979\n", "add a header"),
        ("id,sku,title\n1,A,Pot\n", "--id-column"),
        ("Nr,Preis\n1,2\n", "no id column"),
        ("item,size,size\nA,1,2\n", "2 columns are named 'size'"),
        ('item,price\nA,"1,234"\n', "the price 1,234 .* --decimal"),
    ],
)
def test_a_doubtful_file_is_refused(text, remedy):
    with pytest.raises(FileError, match=remedy):
        load(text)
