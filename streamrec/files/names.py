"""What a column's name says that it holds, alike for events and catalogs."""

import re
import reprlib
from collections.abc import Sequence
from functools import cache

_USER = "(user|customer|reviewer|visitor|member|account|client|profile|person|reader|household)"
_ITEM = "(item|movie|product|book|film|song|track|article|anime|game|business|joke|recipe)"
_EVENT = "(event|rating|review|order|invoice|transaction|purchase|sale|interaction)"
_NUMBER = "(no|nr|number|code|key|uuid)"

# For each role its usual names, the best first. Names that one pattern matches fit equally well.
# `_` is any punctuation or none, and `~` is a word or two in front, as in `properties.product_id`.
_PATTERNS = {
    "user": f"user_id user uid {_USER}_ids? {_USER}_{_NUMBER} ~{_USER}_id|user_pseudo_id "
    f"session_id {_USER} session {_USER}_name {_USER}?_email",
    "item": f"item_id item iid {_ITEM}_ids?|isbn|asin|sku|stock_code handle {_ITEM} "
    f"(item|product|article)_{_NUMBER} (?!(order|line)_item_id)~({_ITEM}_id|isbn|asin|sku) "
    "artist_id artist",
    "name": "name",
    "user name": "(display|full)_name",
    "item name": f"{_ITEM}_name|line_item_name {_ITEM}_title artist_name title",
    "rating": "(user|my|your|book|movie|star|review)?_ratings? stars (user|my|review)?_score "
    "overall rate preference play_count plays",
    "timestamp": "time_stamp ts tstamp unix_time unix_review_time date_time rated_at "
    f"{_EVENT}_(timestamp|datetime|time) created_at {_EVENT}_date|date_rated updated_at date time",
    "type": "event_type event_name (action|interaction|behaviou?r|feedback|activity)_type "
    "event action interaction behaviou?r activity type",
    "seconds": "seconds (dwell|duration)_seconds secs dwell_time dwell time_on_page time_spent "
    "watch_time duration",
    "strength": "strength",
    "behavior": "behavior",
    "order": f"order_id (order|invoice|basket|transaction|receipt)_(id|{_NUMBER})? ~order_id",
    "quantity": "quantity|qty|units ~(quantity|qty)|quantity_ordered",
    "value": "value|sales_value|revenue|line_total|line_amount ~revenue",
    "price": "unit_price|item_price|line_item_price price (?!.*(total|compare|list))~price",
    "recommendation": "recommendation(_id)?",
    "id": "id item|user|isbn|asin|sku|handle|~ids?",
    "title": f"title name (item|user)_name (item|user)_title display_name {_ITEM}_(name|title)",
    "categories": "categories category genres genre category_path category_name product_category "
    "product_type labels tags",
    "text": "text description product_description overview summary synopsis plot abstract "
    "body(_html)? bio",
}


def words(name: str) -> str:
    """`User-ID`, `userId` and RecBole's `user_id:token` are all `user_id`."""
    spaced = re.sub(r":(token|float)$|(?<=[a-z])(?=[A-Z])", " ", name.strip())
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


def plain(name: str) -> str:
    return words(name).replace("_", "")


def is_usual(name: str, *roles: str) -> bool:
    spelled = words(name)
    return any(_pattern(role).fullmatch(spelled) for role in roles)


def rank(name: str, role: str) -> int:
    """How well a name fits the role. The lowest is best, and 0 is not at all."""
    found = _pattern(role).fullmatch(words(name))
    return (found and found.lastindex) or 0


@cache
def _pattern(role: str) -> re.Pattern[str]:
    groups = f"({_PATTERNS[role].replace(' ', ')|(')})"
    return re.compile(groups.replace("_", "_?").replace("~", "([a-z]+_){1,2}"))


def label(names: Sequence[str] | None, index: int) -> str:
    return names[index].strip() if names and names[index].strip() else f"column {index + 1}"


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(reprlib.repr(name) for name in names[:8])
    return shown + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
