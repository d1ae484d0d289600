"""Which column holds what: by flag, then by name or, without a header, by position."""

import re
import reprlib
from collections.abc import Sequence

from streamrec import fields
from streamrec.errors import FileError
from streamrec.files.options import NO_COLUMN, ReadOptions

_USERS = "user customer reviewer visitor member account client profile person reader session"
_ITEMS = "item movie product book film song track article anime game business joke recipe artist"
_RATINGS = (
    "rating ratings userrating bookrating movierating starrating stars score reviewscore overall "
    "rate preference playcount plays"
)
_TIMES = (
    "timestamp ts tstamp unixtime unixreviewtime datetime ratedat createdat updatedat eventtime "
    "ratingdate reviewdate daterated date time"
)
_TYPES = (
    "eventtype eventname actiontype interactiontype behaviortype behaviourtype feedbacktype "
    "activitytype event action interaction behavior behaviour activity type"
)
_SECONDS = (
    "seconds dwellseconds durationseconds secs dwelltime dwell timeonpage timespent watchtime "
    "duration"
)

# Where a file has several names for a role, the earliest wins. Case and punctuation do not count.
USUAL_NAMES = {
    "user": ["userid", "user", "uid"]
    + [noun + end for end in ("id", "", "name") for noun in _USERS.split()],
    "item": ["itemid", "item", "iid", "isbn", "asin", "sku"]
    + [noun + end for end in ("id", "", "name", "title") for noun in _ITEMS.split()]
    + ["title"],
    "rating": _RATINGS.split(),
    "timestamp": _TIMES.split(),
    "type": _TYPES.split(),
}
# These mean something only where rows have a type.
_MEASURES = {"seconds": _SECONDS.split(), "strength": ["strength"]}
_ALL_NAMES = {name for names in USUAL_NAMES.values() for name in names}
_BUILT_IN_TYPES = {*fields.STATEMENT_TYPES, *fields.BEHAVIORS}

OTHER_LAYOUTS = "or give --layout wide or --layout baskets"

_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b|.*\b[a-z]{3,9}\b.*\b(19|20)\d\d\b", re.I)
_CLOCK = re.compile(r"\s*\d\d?:\d\d")
# As epoch seconds this is 1973, and no rating or count is as large.
_EPOCH = re.compile(r"\d{9,}([.,]\d*)?|\d\.\d+e\+?(0?[89]|1\d)", re.IGNORECASE)

Roles = dict[str, int]


def plain(name: str) -> str:
    """`User-ID`, `user_id` and RecBole's `user_id:token` are all `userid`."""
    return re.sub(r":(token|float)$|[\W_]", "", name.strip().casefold())


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def count_known(names: Sequence[str], options: ReadOptions) -> int:
    """How many of `names` are usual for a column, or were given in a flag."""
    given = {plain(name) for name in options.named_columns().values() if not name.isdecimal()}
    return len({plain(name) for name in names} & (_ALL_NAMES | given))


def label(names: Sequence[str] | None, index: int) -> str:
    return names[index].strip() if names and names[index].strip() else f"column {index + 1}"


def find(column: str, names: Sequence[str] | None, width: int) -> int:
    """The index of the column that a flag names."""
    for same in (str.strip, plain):
        found = [k for k, name in enumerate(names or []) if same(name) == same(column) != ""]
        if len(found) == 1:
            return found[0]
        if found:
            raise FileError(f"{len(found)} columns are named {column!r}; give one by its number")
    if column.isdecimal() and 1 <= int(column) <= width:
        return int(column) - 1
    choices = f"one of {listed(names)}, or " if names else ""
    raise FileError(f"there is no column {column!r}; give {choices}a number from 1 to {width}")


def by_name(names: Sequence[str], options: ReadOptions, empty: Sequence[int] = ()) -> Roles:
    """Give roles to named columns. Those in `empty` hold nothing, so they raise no doubt."""
    roles = _from_flags(options, names, len(names))
    for role, usual in (USUAL_NAMES | _MEASURES).items():
        if role in _MEASURES and "type" not in roles and not options.type:
            continue
        free = [plain(name) for k, name in enumerate(names) if k not in roles.values()]
        best = next((name for name in usual if name in free), None)
        if best and role not in options.named_columns():
            if free.count(best) > 1:
                raise FileError(f"two columns could be the {role}; choose with --{role}-column")
            roles[role] = next(
                k for k, name in enumerate(names) if plain(name) == best and k not in roles.values()
            )
    for role in ("user", "item"):
        if role not in roles:
            raise FileError(
                f"found no {role} column among {listed(names)}; "
                f"name it with --{role}-column, {OTHER_LAYOUTS}"
            )
    # An unnamed first column is a data frame's index.
    spare = [
        label(names, k)
        for k, name in enumerate(names)
        if k not in (*roles.values(), *empty) and (k or name.strip())
    ]
    if spare and "rating" not in roles | options.named_columns() and "type" not in roles:
        raise FileError(
            f"cannot tell whether there are ratings in {listed(spare)}; "
            "name their column with --rating-column, or give --likes or --type"
        )
    return roles


def clock_beside_date(names: Sequence[str], rows: Sequence[Sequence[str]], roles: Roles) -> Roles:
    """The column `time`, where it holds the hours and minutes that the dates lack."""
    days = [row[roles["timestamp"]].strip() for row in rows] if "timestamp" in roles else []
    if any(map(_DATE.match, days)) and ":" not in "".join(days):
        for k, name in enumerate(names):
            if plain(name) == "time" and any(_CLOCK.match(row[k]) for row in rows):
                return {"clock": k}
    return {}


def by_position(rows: Sequence[Sequence[str]], options: ReadOptions) -> Roles:
    """Give roles to unnamed columns: a user, an item, then at most a rating, time and type."""
    columns = [
        [cell.strip() for cell in cells if cell.strip()] for cells in zip(*rows, strict=True)
    ]
    roles = _from_flags(options, None, len(columns))
    free = [k for k in range(len(columns)) if k not in roles.values()]
    remedy = f"number the columns with --user-column, --item-column and so on, {OTHER_LAYOUTS}"
    for role in ("user", "item"):
        if role not in roles:
            if not free:
                raise FileError("found only one column; give its --delimiter, or --layout baskets")
            roles[role] = free.pop(0)
            if _unlike_ids(columns[roles[role]]):
                raise FileError(
                    f"there is no header, and column {roles[role] + 1} holds no {role}s; {remedy}"
                )
    settled = options.named_columns().keys()
    spare = []
    for k in free:
        if (held := _holds(columns[k])) and held not in roles.keys() | settled:
            roles[held] = k
        elif columns[k]:
            spare.append(k)
    # Spare columns are passed over only once a flag has said where the ratings are.
    if spare and "rating" not in settled and "type" not in roles:
        raise FileError(
            f"there is no header to say what column {spare[0] + 1} holds, such as "
            f"{reprlib.repr(columns[spare[0]][0])}; give --rating-column, --timestamp-column "
            f"or --likes, {OTHER_LAYOUTS}"
        )
    return roles


def look_rated(rows: Sequence[Sequence[str]]) -> bool:
    """Whether rows hold ratings or events, which a list of whole numbers or of words need not."""
    held = [_holds([cell.strip() for cell in cells]) for cells in zip(*rows, strict=True)]
    whole = all(cell.strip().isdecimal() for row in rows for cell in row)
    rated = held[2:3] == ["rating"] and (not whole or "timestamp" in held)
    return rated or "type" in held[2:]


def _from_flags(options: ReadOptions, names: Sequence[str] | None, width: int) -> Roles:
    roles = {
        role: find(column, names, width)
        for role, column in options.named_columns().items()
        if column != NO_COLUMN or role in ("user", "item")
    }
    if len(set(roles.values())) < len(roles):
        raise FileError("two flags name the same column; give each role its own")
    return roles


def _holds(cells: Sequence[str]) -> str | None:
    """The role that most of a column's cells would suit."""
    filled = [cell for cell in cells if cell != "0"] or cells
    if 2 * sum(bool(_EPOCH.fullmatch(cell) or _DATE.match(cell)) for cell in filled) > len(filled):
        return "timestamp"
    if 2 * sum(cell.lower() in _BUILT_IN_TYPES for cell in cells) > len(cells):
        return "type"
    return "rating" if cells and 2 * sum(map(is_number, cells)) >= len(cells) else None


def _unlike_ids(cells: Sequence[str]) -> bool:
    """Whether a column holds only small numbers, some with a fraction, as ratings do."""
    return all(re.fullmatch(r"-?\d\d?([.,]\d+)?", cell) for cell in cells) and not all(
        re.fullmatch(r"-?\d+([.,]0)?", cell) for cell in cells
    )


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(reprlib.repr(name) for name in names[:8])
    return shown + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
