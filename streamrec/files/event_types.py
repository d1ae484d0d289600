"""What a file's type column says, and which other columns that makes worth reading."""

from collections.abc import Mapping

from streamrec import fields
from streamrec.errors import EventError, FileError, unknown
from streamrec.events import Kind
from streamrec.files.options import ReadOptions
from streamrec.files.scratch import Scratch
from streamrec.files.table import Table

UNKNOWN_TYPE = "event type"
# The types that take a number, and the role of its column.
NUMBER_OF = {"rate": "rating", "dwell": "seconds", "behavior": "strength"}


def parse_type(cell: str, behaviors: Mapping[str, float]) -> str:
    """The type that a cell names. Case counts only between types that differ in nothing else."""
    name, known = cell.strip(), [*fields.STATEMENT_TYPES, *behaviors]
    if not name:
        raise EventError("type is missing")
    if name in known:
        return name
    for other in known:
        if other.lower() == name.lower():
            return other
    raise EventError(unknown(UNKNOWN_TYPE, name[:40], known))


def kind_of(name: str) -> Kind:
    statements = fields.STATEMENT_TYPES
    return Kind(statements.index(name)) if name in statements else Kind.BEHAVIOR


def settle_types(
    scratch: Scratch, table: Table, options: ReadOptions, behaviors: Mapping[str, float]
) -> str:
    """Set aside the columns that no row needs, and return the type of a row that names none."""
    taken = table.columns
    try:
        given = options.type and parse_type(options.type, behaviors)
    except EventError as error:
        raise FileError(str(error)) from None
    present = {given} if given else set()
    if "type" in taken:
        known = [name.lower() for name in (*fields.STATEMENT_TYPES, *behaviors)]
        found = scratch.db.execute(
            """SELECT DISTINCT lower(trim(type)) AS name FROM (SELECT DISTINCT type FROM cells)
            WHERE list_contains(?, name)""",
            [known],
        )
        present = {name for (name,) in found.fetchall()}
        if "rating" in taken and not options.type_column:
            _refuse_rated_behavior(scratch, table, options, present)
            # Beside ratings, a column called `type` may as well say `movie` or `series`.
            if not present:
                table.ignored.append(taken.pop("type"))
    for name, role in NUMBER_OF.items():
        if name == given and role not in taken:
            raise FileError(f"--type {name} needs a {role} column; name it with --{role}-column")
        if name not in present and role != "rating" and role in taken:
            table.ignored.append(taken.pop(role))
    return given or ("rate" if "rating" in taken else "" if "type" in taken else "like")


def _refuse_rated_behavior(
    scratch: Scratch, table: Table, options: ReadOptions, present: set[str]
) -> None:
    """Either reading of a row such as `purchase,4` would drop half of it."""
    signals = [name for name in present if kind_of(name) is Kind.BEHAVIOR]
    if not signals:
        return
    rated = scratch.db.execute(
        """SELECT DISTINCT trim(type), rating FROM cells
        WHERE list_contains(?, lower(trim(type))) AND regexp_matches(rating, '[0-9]') LIMIT 100""",
        [signals],
    )
    for name, rating in rated.fetchall():
        if not options.is_missing(rating):
            column = table.columns["type"].removeprefix("column ")
            raise FileError(
                f"a row of the type {name} also has the rating {rating[:20]}; give "
                f"--type-column {column!r} to go by the types, or --type-column none for ratings"
            )
