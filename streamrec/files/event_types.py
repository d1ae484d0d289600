"""What a file's type column says, and which other columns that makes worth reading."""

from collections.abc import Mapping

from streamrec import fields
from streamrec.catalog import CATALOG_TYPES
from streamrec.errors import EventError, FileError, unknown
from streamrec.events import PURCHASE, REFUND, Kind
from streamrec.files.columns import DETAILS
from streamrec.files.options import ReadOptions
from streamrec.files.scratch import Scratch
from streamrec.files.table import Report

# The types that take a number, and the role of its column.
NUMBER_OF = {"rate": "rating", "dwell": "seconds", "behavior": "strength"}
# The columns that only these types use. Any behaviour uses the other `DETAILS`.
_USED_BY = {"seconds": {"dwell"}, "strength": {"behavior"}}
_USED_BY |= dict.fromkeys(("quantity", "price"), frozenset({PURCHASE, REFUND}))  # type: ignore[arg-type]


def parse_type(cell: str, behaviors: Mapping[str, float]) -> str:
    known = [*fields.STATEMENT_TYPES, *behaviors]
    if (name := fields.known_name(cell.strip(), known)) in known:
        return name
    raise EventError(unknown("event type", name[:40], known) if name else "type is missing")


def kind_of(name: str) -> Kind:
    statements = fields.STATEMENT_TYPES
    return Kind(statements.index(name)) if name in statements else Kind.BEHAVIOR


def settle_types(
    scratch: Scratch, report: Report, options: ReadOptions, behaviors: Mapping[str, float]
) -> str:
    """Set aside the columns that no row needs, and return the type of a row that names none."""
    taken = report.columns
    given = options.type and parse_type(options.type, behaviors)
    present = {given} if given else set()
    if "type" in taken:
        known = [name.lower() for name in (*fields.STATEMENT_TYPES, *behaviors)]
        names = "(SELECT lower(trim(type)) AS name FROM (SELECT DISTINCT type FROM cells))"
        present = {name for (name,) in scratch.each(f"FROM {names} WHERE name IN ?", known)}
        other = f"SELECT min(name) FROM {names} WHERE name NOT IN ?"
        if "rating" in taken and not options.type_column:
            _refuse_rated_behavior(scratch, taken["type"], options, present)
            # Beside ratings, a column called `type` may as well say `movie` or `series`.
            if not present:
                report.ignored.append(taken.pop("type"))
        elif not present and (name := scratch.row(other, list(CATALOG_TYPES))[0]):
            spare = [taken[role] for role in DETAILS if role in taken] + report.ignored
            rated = f"--rating-column {spare[0]} if that holds ratings, " if spare else ""
            raise FileError(
                f"the column {taken['type']!r} holds no known type, but ones like {name[:40]!r}; "
                f"give --type view or the like for every row, {rated}or each type's strength, as "
                "in --event-types share=0.8"
            )
    if given in NUMBER_OF and (role := NUMBER_OF[given]) not in taken:
        raise FileError(f"--type {given} needs a {role} column; name it with --{role}-column")
    behaving = {name for name in present if kind_of(name) is Kind.BEHAVIOR}
    for role in DETAILS:
        if role in taken and not behaving & _USED_BY.get(role, behaving):
            report.ignored.append(taken.pop(role))
    if "value" in taken and "price" in taken:
        report.ignored.append(taken.pop("value" if options.price_column else "price"))
    return given or ("rate" if "rating" in taken else "" if "type" in taken else "like")


def _refuse_rated_behavior(
    scratch: Scratch, column: str, options: ReadOptions, present: set[str]
) -> None:
    """Either reading of a row such as `purchase,4` would drop half of it."""
    query = """SELECT DISTINCT trim(type), rating::VARCHAR AS cell FROM cells
        WHERE list_contains(?, lower(trim(type))) AND regexp_matches(cell, '[0-9]') LIMIT 100"""
    for name, rating in scratch.each(query, [n for n in present if kind_of(n) is Kind.BEHAVIOR]):
        if not options.is_missing(rating):
            raise FileError(
                f"a row of the type {name} also has the rating {rating[:20]}; give --type-column "
                f"{column.removeprefix('column ')!r} to go by the types, or --type-column none "
                "for ratings"
            )
