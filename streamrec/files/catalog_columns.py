"""A catalog's header, and which of its columns hold the id, title, categories and text."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from streamrec.catalog import Subject
from streamrec.errors import FileError
from streamrec.files import columns, records
from streamrec.files.columns import Roles, plain
from streamrec.files.options import NO_COLUMN, CatalogOptions
from streamrec.files.records import Head, Record

_CODES = ("isbn", "asin", "sku")
_NAMINGS = ("title", "name")
_CATEGORIES = "categories category genres genre categorypath categoryname producttype labels tags"
_TEXTS = "text description productdescription overview summary synopsis plot abstract body bio"
# GroupLens's users.dat and u.user have no header. They differ in where the gender stands.
_GROUPLENS_USERS = (
    ["user", "gender", "age", "occupation", "zip"],
    ["user", "age", "gender", "occupation", "zip"],
)


def _usual_names(subject: Subject) -> dict[str, list[str]]:
    """For each role its names, the best first."""
    usual = columns.USUAL_NAMES[subject]
    ids = [name for name in usual if name.endswith("id") or name in (subject, *_CODES)]
    titles = [name for name in usual if name.endswith(_NAMINGS) and not name.startswith("artist")]
    return {
        "id": [*ids, "id"],
        "title": [*_NAMINGS, f"{subject}name", f"{subject}title", "displayname", *titles],
        "categories": _CATEGORIES.split(),
        "text": _TEXTS.split(),
    }


def read_head(path: Path, subject: Subject, options: CatalogOptions) -> tuple[Head, Record | None]:
    """A text table's first records and its header, at the delimiter that fits best."""
    first = list(islice(records.read_lines(path), records.HEAD_LINES))
    known = {name for names in _usual_names(subject).values() for name in names}
    known |= {plain(name) for name in options.named_columns().values() if not name.isdecimal()}

    def count_known(record: Record) -> int:
        return len(known & set(map(plain, record.cells)))

    def header(head: Head) -> Record | None:
        width = head.width()
        top = [r for r in head.records[: records.TITLE_LINES] if width == 1 or not r.is_title()]
        full = [record for record in top if len(record.cells) == width]
        if options.header is False or not full:
            return None
        if count_known(best := max(top, key=count_known)) > 1:
            return best
        start, *rest = (record.cells for record in full)
        named = count_known(full[0]) and not any(map(columns.is_number, start))
        return full[0] if options.header or named or records.unlike_the_rest(start, rest) else None

    def fit(head: Head) -> tuple[int, bool, bool]:
        width, found = head.width(), header(head)
        regular = sum(len(record.cells) == width for record in head.records)
        named = count_known(found) if found and len(found.cells) > 1 else 0
        return named, width > 1 and regular > 0.6 * len(head.records), width > 1

    delimiters = records.delimiters(options.delimiter, spaces=False)
    head = max((Head(mark, list(records.split(first, mark))) for mark in delimiters), key=fit)
    if not head.records:
        raise FileError("the file is empty")
    return head, header(head)


def grouplens_names(rows: Sequence[Sequence[str]], subject: Subject) -> list[str] | None:
    for names in _GROUPLENS_USERS if subject == "user" else ():
        at = names.index("gender")
        if rows and all(len(row) == len(names) and row[at].strip() in ("F", "M") for row in rows):
            return names
    return None


def by_name(names: Sequence[str], subject: Subject, options: CatalogOptions) -> Roles:
    roles, usual = _from_flags(options, names, len(names)), _usual_names(subject)
    plains = [plain(name) for name in names]
    if "id" not in roles:
        _refuse_ratings(plains)
        ids = [k for k, name in enumerate(plains) if name in usual["id"]]
        own = [k for k in ids if plains[k] in (subject, f"{subject}id")]
        # The key comes first by custom, but a bare `id` beside another may only count the rows.
        if len(ids) > 1 and not own and (ids[0] > 0 or plains[0] == "id"):
            raise FileError(
                f"{names[ids[0]]!r} and {names[ids[1]]!r} could both be the id that the ratings "
                "use; choose with --id-column"
            )
        # Without an id, the ratings go by a name.
        others = [*columns.USUAL_NAMES[subject], "name"]
        found = own or ids or [plains.index(name) for name in others if name in plains]
        if not found:
            raise FileError(
                f"found no id column among {columns.listed(names)}; name it with --id-column"
            )
        roles["id"] = found[0]
    for role in usual.keys() - {"id"} - options.named_columns().keys():
        free = {name: k for k, name in enumerate(plains) if k not in roles.values()}
        if best := next((name for name in usual[role] if name in free), None):
            roles[role] = free[best]
    return {role: roles[role] for role in usual if role in roles}


def by_position(rows: Sequence[Sequence[str]], subject: Subject, options: CatalogOptions) -> Roles:
    """An id comes first. For items a title and categories follow, as in movies.dat."""
    width = len(rows[0]) if rows else 0
    roles = _from_flags(options, None, width)
    if width < 2 and not roles:
        raise FileError("found only one column; give its --delimiter, or --id-column 1")
    if roles or subject == "user":
        return {"id": 0} | roles
    filled = [cells for cells in zip(*rows, strict=True) if "".join(cells).strip()]
    if len(filled) > 3 or any(all(map(columns.is_number, cells)) for cells in filled[2:]):
        raise FileError(
            "there is no header, and these are not just an id, a title and categories; add a "
            "header, or number the columns with --id-column, --title-column and so on"
        )
    return dict(zip(("id", "title", "categories"), range(width), strict=False))


def _from_flags(options: CatalogOptions, names: Sequence[str] | None, width: int) -> Roles:
    return {
        role: columns.find(column, names, width)
        for role, column in options.named_columns().items()
        if column != NO_COLUMN or role == "id"
    }


def _refuse_ratings(plains: Sequence[str]) -> None:
    """Each rating would otherwise replace its item's record."""
    ids = ({*_usual_names(subject)["id"]} - {"id"} for subject in ("user", "item"))
    if all(names.intersection(plains) for names in ids):
        raise FileError(
            "there are both users and items, as in ratings; load those with `streamrec ingest`, "
            "or give --id-column if this is a catalog"
        )
