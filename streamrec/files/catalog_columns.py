"""Which of a catalog's columns hold the id, title, categories and text."""

from collections.abc import Sequence

from streamrec.catalog import Subject
from streamrec.errors import FileError
from streamrec.files.cells import is_number
from streamrec.files.columns import Columns, Roles
from streamrec.files.names import is_usual, listed, plain
from streamrec.files.options import CatalogOptions

ROLES = ("id", "title", "categories", "text")

# GroupLens's files have no header. users.dat and u.user differ in where the gender stands.
_USERS = "user gender age occupation zip", "user age gender occupation zip"
_FILMS = "item title release_date video_release_date url"
_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)


def as_grouplens(rows: list[list[str]], subject: Subject) -> list[str] | None:
    """The names of a GroupLens file's columns. u.item's 19 flags become one cell, in place."""
    for names in map(str.split, _USERS if subject == "user" else ()):
        if all(len(row) == 5 and row[names.index("gender")] in ("F", "M") for row in rows):
            return names
    if subject == "item" and all(len(row) == 24 and set(row[5:]) <= {"0", "1"} for row in rows):
        for row in rows:
            flags = zip(_GENRES.split(), row[5:], strict=True)
            row[5:] = ["|".join(genre for genre, flag in flags if flag == "1")]
        return [*_FILMS.split(), "genres"]
    return None


def choose(
    names: list[str] | None, rows: Sequence[list[str]], subject: Subject, options: CatalogOptions
) -> Roles:
    table = Columns(names, rows, options)
    if not names:
        return _by_position(table, subject)
    if "id" not in table.roles:
        table.take("id", _ids(table, subject))
    for role in ROLES[1:]:
        table.take(role)
    return {role: table.roles[role] for role in ROLES if role in table.roles}


def _ids(table: Columns, subject: Subject) -> list[int]:
    """The columns that `ingest` would take, and a bare `id`, which may only count the rows."""
    keys = [name for name in table.names if is_usual(name, "id")]
    if all(any(is_usual(name, role) for name in keys) for role in ("user", "item")):
        raise FileError(
            "there are both users and items, as in ratings; load those with `streamrec ingest`, "
            "or give --id-column if this is a catalog"
        )
    bare = [k for k in table.free if plain(table.names[k]) == "id"]
    found = table.best(subject)
    if not any(is_usual(table.names[k], "id") for k in found):
        found = bare or table.ids_or_titles(subject)
    elif plain(table.names[found[0]]) not in (subject, f"{subject}id"):
        found = sorted(found + bare)
    if not found:
        raise FileError(f"found no id column among {listed(table.names)}; name it with --id-column")
    # The key comes first by custom.
    return [0] if found[0] == 0 and 0 not in bare and table.names[0] in keys else found


def _by_position(table: Columns, subject: Subject) -> Roles:
    """An id comes first. For items a title and categories follow, as in movies.dat."""
    if len(table.names) < 2 and not table.roles:
        raise FileError("found only one column; give its --delimiter, or --id-column 1")
    if table.roles or subject == "user":
        return {"id": 0} | table.roles
    filled = [cells for cells in table.cells if cells]
    if len(filled) > 3 or any(all(map(is_number, cells)) for cells in filled[2:]):
        raise FileError(
            "there is no header, and these are not just an id, a title and categories; add a "
            "header, or number the columns with --id-column, --title-column and so on"
        )
    return dict(zip(ROLES[:3], range(len(table.names)), strict=False))
