"""Which column holds what: by flag, then by its name and its cells, or else by position."""

import reprlib
from collections.abc import Sequence

from streamrec.errors import FileError
from streamrec.files import cells
from streamrec.files.names import is_usual, label, listed, plain, rank, words
from streamrec.files.options import NO_COLUMN, Options, ReadOptions

OTHER_LAYOUTS = "or give --layout wide or --layout baskets"
# These mean something only where rows have a type.
DETAILS = ("seconds", "strength", "order", "quantity", "value", "price", "recommendation")

Roles = dict[str, int]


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


class Columns:
    """A table's column names, the filled cells of its first rows, and the roles given so far."""

    def __init__(
        self, names: Sequence[str] | None, rows: Sequence[Sequence[str]], options: Options
    ) -> None:
        self.names = list(names or [""] * len(rows[0] if rows else ()))
        places = range(len(self.names))
        self.cells = [[cell for row in rows if (cell := row[k].strip())] for k in places]
        self._flagged = options.named_columns()
        self.roles: Roles = {
            role: find(column, names, len(places))
            for role, column in self._flagged.items()
            if column != NO_COLUMN or role in ("item", "id")
        }

    @property
    def free(self) -> list[int]:
        taken = set(self.roles.values())
        return [k for k in range(len(self.names)) if k not in taken]

    def lacks(self, role: str) -> bool:
        return role not in self.roles and role not in self._flagged

    def best(self, role: str) -> list[int]:
        """The free columns that fit a role best: by what their cells hold, and then by name."""
        ranks = {k: place for k in self.free if (place := rank(self.names[k], role))}
        if role == "timestamp":
            dated = (k for k in self.free if cells.are_times(words(self.names[k]), self.cells[k]))
            ranks = dict.fromkeys(dated, 999) | ranks
        if role in ("rating", "timestamp", "type"):
            suited = (k for k in ranks if not self.cells[k] or cells.holds(self.cells[k]) == role)
            ranks = {k: ranks[k] for k in suited} or ranks
        if role in ("quantity", "value", "price"):
            ranks = {k: ranks[k] for k in ranks if cells.may_be_amounts(self.cells[k])}
        return [k for k in ranks if ranks[k] == min(ranks.values())]

    def ids_or_titles(self, subject: str, or_name: bool = True) -> list[int]:
        """Failing an id, a title together with every column that could be an id."""
        if ids := self.best(subject):
            return ids
        titles = self.best(f"{subject} name") or (self.best("name") if or_name else [])
        rivals = [k for k in self.free if cells.are_ids(words(self.names[k]), self.cells[k])]
        return sorted({*titles, *rivals}) if titles else []

    def take(self, role: str, found: Sequence[int] | None = None) -> None:
        """Give a role to the one column that fits best, unless a flag has settled it."""
        if self.lacks(role) and (found := self.best(role) if found is None else found):
            if len(found) > 1:
                tied = listed([self.names[k] for k in found])
                raise FileError(f"{tied} could each be the {role}; choose with --{role}-column")
            self.roles[role] = found[0]


def for_events(
    names: Sequence[str] | None, rows: Sequence[Sequence[str]], options: ReadOptions
) -> tuple[Roles, list[str]]:
    """The column of each role, and the other columns. Those of a text table may have no names."""
    table = Columns(names, rows, options)
    if len(set(table.roles.values())) < len(table.roles):
        raise FileError("two flags name the same column; give each role its own")
    (_by_name if names else _by_position)(table, options)
    unread = [label(names, k) for k in table.free if table.cells[k] or table.names[k].strip()]
    return table.roles, unread


def _by_name(table: Columns, options: ReadOptions) -> None:
    names, roles = table.names, table.roles
    # An export gives every interaction the type `behavior`, and its own type in that column.
    if {"type", "strength"} <= set(names):
        table.take("behavior")
    for role in ("user", "rating", "timestamp", "type"):
        table.take(role)
    for role in DETAILS if "type" in roles or options.type else ():
        table.take(role)
    # Where the rows have users, a bare `name` may be theirs.
    table.take("item", table.ids_or_titles("item", or_name=bool(options.user)))
    if "user" not in roles and not options.user:
        raise FileError(
            f"found no user column among {listed(names)}; name it with --user-column, give "
            "--user NAME if all rows are one user's, or --layout wide if columns are items"
        )
    if "item" not in roles:
        raise FileError(
            f"found no item column among {listed(names)}; name it with --item-column, "
            "or give --layout wide if columns are items"
        )
    days = table.cells[roles["timestamp"]] if "timestamp" in roles else []
    if any(map(cells.DATE.match, days)) and ":" not in "".join(days):
        times = [k for k in table.free if is_usual(names[k], "timestamp")]
        table.take("clock", [k for k in times if any(map(cells.CLOCK.match, table.cells[k]))][:1])
    # An unnamed first column is a data frame's index.
    spare = [label(names, k) for k in table.free if table.cells[k] and (k or names[k].strip())]
    if spare and table.lacks("rating") and "type" not in roles:
        raise FileError(
            f"cannot tell whether there are ratings in {listed(spare)}; name their column with "
            "--rating-column, or give --likes or a --type, such as --type purchase"
        )


def _by_position(table: Columns, options: ReadOptions) -> None:
    """A user, an item, then at most a rating, a time and a type."""
    for role in ("item",) if options.user else ("user", "item"):
        if role not in table.roles:
            if not table.free:
                raise FileError("found only one column; give its --delimiter, or --layout baskets")
            table.roles[role] = k = table.free[0]
            if cells.unlike_ids(table.cells[k]):
                raise FileError(
                    f"there is no header, and column {k + 1} holds no {role}s; number the columns "
                    f"with --user-column, --item-column and so on, {OTHER_LAYOUTS}"
                )
    for k in table.free:
        if held := cells.holds(table.cells[k]):
            table.take(held, [k])
    spare = [k for k in table.free if table.cells[k]]
    # Spare columns are passed over only once a flag has said where the ratings are.
    if spare and "rating" not in options.named_columns() and "type" not in table.roles:
        raise FileError(
            f"there is no header to say what column {spare[0] + 1} holds, such as "
            f"{reprlib.repr(table.cells[spare[0]][0])}; give --rating-column, --timestamp-column "
            f"or --likes, {OTHER_LAYOUTS}"
        )
