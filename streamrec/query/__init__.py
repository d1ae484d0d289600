"""Every query, declared once. `options` has the options that they share.

The checks in `Recommender` and `Client`, the HTTP routes, the OpenAPI document, the command
line's flags and the keys of a pipeline in `streamrec.toml` are all made from these tables.

This package uses only the standard library, because `streamrec --help` imports it.
"""

from collections.abc import Mapping
from typing import Any

from streamrec.errors import QueryError
from streamrec.query.options import (
    CHOICES,
    EVENTS,
    EXCLUDE_SEEN,
    EXPLAIN,
    FIELDS,
    FILTERS,
    KEEP_SEEN,
    LIST_OPTIONS,
    MAX_STALENESS,
    OFFSET,
    RERANKER,
    SHAPING,
    N,
    Option,
)
from streamrec.query.request import Query
from streamrec.query.values import (
    ITEM_IDS,
    NUMBER,
    SHORT_TEXT,
    TEXT,
    id_column,
    mapping,
    one_id,
    one_of,
)


def _user_or_guest(values: Mapping[str, Any]) -> None:
    if "user" not in values and "items" not in values:
        raise QueryError("parameter user is missing; for a guest, give what they like as item")


def _an_item_for_each_user(values: Mapping[str, Any]) -> None:
    users, items = len(values["users"]), len(values["items"])
    if users != items:
        raise QueryError(f"there are {users} users but {items} items")


_USER = Option("user", one_id("user"), "The user's id.", required=True)
_USERS = Option("users", id_column("user"), "The users' ids.", required=True)
_SUBJECT = Option("id", one_id("id"), "An item's id, or a user's.", required=True)
_RECOMMENDING = (N, *LIST_OPTIONS, *CHOICES, RERANKER)
_UNUSED_BY_PREDICT = ("history", "blend")
_UNUSED_BY_SIMILAR = ("combiner", "history", "blend")

RECOMMEND = Query(
    "recommend",
    "The best items for a user, for a guest who likes some items, or for a user with a basket.",
    _USER._replace(required=False),
    Option("items", ITEM_IDS, "A basket or a page: what is liked just now.", "ITEM", alias="item"),
    *_RECOMMENDING,
    MAX_STALENESS,
    check=_user_or_guest,
)
TRENDING = Query(
    "trending",
    "What is rated most just now.",
    # A model answers, so there are no neighbours to choose.
    *(o for o in _RECOMMENDING if o.name not in ("similarity", "selector", "combiner", "by")),
    unused=("history", "keep_seen", "exclude_seen"),
)
SIMILAR = Query(
    "similar",
    "An item's nearest items, or a user's nearest users.",
    _SUBJECT,
    N,
    OFFSET,
    *FILTERS,
    *SHAPING,
    FIELDS,
    EVENTS,
    *CHOICES,
    MAX_STALENESS,
    unused=_UNUSED_BY_SIMILAR,
)
PREDICT = Query(
    "predict",
    "The rating that a user would give an item.",
    _USER,
    Option("item", one_id("item"), "The item's id.", required=True),
    EXPLAIN,
    EVENTS,
    *CHOICES,
    pipeline="predict",
    unused=_UNUSED_BY_PREDICT,
)
DESCRIBE = Query(
    "describe",
    "What a model has learned, as a table.",
    Option("model", TEXT, "A model, or a pipeline that has one.", required=True),
    N._replace(default=50),
    Option("item", one_id("item"), "Only rows about this item.", "ITEM"),
    Option("contains", TEXT, "Only rows that hold this text.", "TEXT"),
    Option(
        "at_least",
        mapping(NUMBER, {"lift": 2}),
        "Only rows whose named columns reach these values.",
        "COLUMN=VALUE",
    ),
)
HISTORY = Query("history", "A user's ratings, likes and behaviour, newest first.", _USER)
INTERACTIONS = Query(
    "interactions", "All that a user did and was shown, with repeats, newest first.", _USER
)
RECORD = Query(
    "record",
    "An item's or a user's entry in the catalog.",
    _SUBJECT,
    Option("of", one_of("item", "user"), "Whose record it is.", default="item"),
)
CATEGORIES = Query("categories", "The items' categories, and how many items each holds.")
SEARCH = Query(
    "search",
    "The catalog's items whose titles hold some words.",
    Option("text", SHORT_TEXT, "The words to look for.", required=True),
    N,
    OFFSET,
    *FILTERS,
    FIELDS,
)
AUDIENCE = Query(
    "audience",
    "The users most likely to want an item.",
    Option("item", one_id("item"), "The item's id.", required=True),
    N._replace(default=100),
    KEEP_SEEN._replace(help="Also list those who have rated or acted on it."),
    EXCLUDE_SEEN,
    EVENTS,
    *(option for option in CHOICES if option.name not in ("blend", "fallback")),
    not_inherited=("n",),  # a widget's length counts items
)
USERS = Query(
    "users",
    "The users who have ratings or behaviour, a page at a time, in the order of their ids.",
    N._replace(default=1000),
    Option("start_after", SHORT_TEXT, "The last id of the page before.", "ID", default=""),
)
REPORT = Query(
    "report",
    "The impressions, clicks, purchases and revenue of each pipeline, or of an experiment's.",
    Option("experiment", SHORT_TEXT, "Compare this experiment's variants.", "NAME"),
)
RECOMMEND_MANY = Query(
    "recommend_many", "The best items for each of many users.", _USERS, *_RECOMMENDING
)
PREDICT_MANY = Query(
    "predict_many",
    "A predicted rating for each user and the item beside it.",
    _USERS,
    Option("items", id_column("item"), "One item for each user.", required=True),
    EVENTS,
    *CHOICES,
    pipeline="predict",
    unused=_UNUSED_BY_PREDICT,
    check=_an_item_for_each_user,
)
SIMILAR_MANY = Query(
    "similar_many",
    "The nearest neighbours of each of many items or users.",
    Option("ids", id_column("id"), "Items' ids, or users'.", required=True),
    N._replace(default=100),
    OFFSET,
    *FILTERS,
    *SHAPING,
    FIELDS,
    EVENTS,
    *CHOICES,
    unused=_UNUSED_BY_SIMILAR,
)

QUERIES = (
    RECOMMEND,
    TRENDING,
    SIMILAR,
    PREDICT,
    DESCRIBE,
    HISTORY,
    INTERACTIONS,
    RECORD,
    CATEGORIES,
    SEARCH,
    AUDIENCE,
    USERS,
    REPORT,
    RECOMMEND_MANY,
    PREDICT_MANY,
    SIMILAR_MANY,
)
"""What every engine and client answers, and the server has a route for."""

PREDICT_DETAILED = PREDICT_MANY.extended("predict_detailed")
AUDIENCE_AMONG = AUDIENCE.extended("audience_among", _USERS)
EVALUATE = Query(
    "evaluate",
    "One row of an evaluation, which sets the length of the lists itself.",
    *CHOICES,
    RERANKER,
    *(option for option in LIST_OPTIONS if option not in (EXPLAIN, FIELDS)),
)
