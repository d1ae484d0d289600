"""What a user can say about a file, where the file itself leaves doubt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from streamrec.errors import FileError

Layout = Literal["long", "wide", "baskets", "orders"]
DecimalMark = Literal["point", "comma"]

# Given as a column, this says that the file has none for the role.
NO_COLUMN = "none"
# What people write in a cell that has no value.
GAPS = frozenset({"", "-", "?", "na", "n/a", "nan", "null", "\\n"})


@dataclass(frozen=True, kw_only=True)
class Options:
    header: bool | None = None
    delimiter: str | None = None
    decimal: DecimalMark | None = None

    def named_columns(self) -> dict[str, str]:
        """The column that was named, or ruled out, for each role."""
        return {
            name.removesuffix("_column"): column
            for name, column in vars(self).items()
            if name.endswith("_column") and isinstance(column, str)
        }


@dataclass(frozen=True)
class ReadOptions(Options):
    """Each field is the `ingest` flag of that name. A column is a name, or a number from 1."""

    user_column: str | None = None
    item_column: str | None = None
    rating_column: str | None = None
    timestamp_column: str | None = None
    type_column: str | None = None
    seconds_column: str | None = None
    strength_column: str | None = None
    order_column: str | None = None
    quantity_column: str | None = None
    value_column: str | None = None
    price_column: str | None = None
    recommendation_column: str | None = None
    user: str | None = None
    type: str | None = None
    likes: bool = False
    layout: Layout = "long"
    missing: str | None = None
    time_format: str | None = None

    def __post_init__(self) -> None:
        if self.likes and self.type:
            raise FileError("--likes is --type like; leave out one of them")
        flag = "--likes" if self.likes else f"--type {self.type}"
        if self._unrated and self.rating_column not in (None, NO_COLUMN):
            raise FileError(f"{flag} reads no ratings; leave out either it or --rating-column")
        if self.type and self.type_column not in (None, NO_COLUMN):
            raise FileError(f"{flag} holds for every row; leave out either it or --type-column")
        if self.layout in ("wide", "orders") and (self.likes or self.type):
            raise FileError(f"--layout {self.layout} gives ratings; leave out {flag}")
        if self.user and (self.user_column or self.layout != "long"):
            raise FileError("--user holds for every row; leave out --user-column and --layout")
        if self.layout != "long" and super().named_columns().keys() - {"user"}:
            raise FileError(f"--layout {self.layout} takes no column flag but --user-column")

    @property
    def _unrated(self) -> bool:
        return self.likes or (self.type or "rate").lower() != "rate"

    def named_columns(self) -> dict[str, str]:
        ruled_out = {"rating": self._unrated, "type": self.likes or self.type, "user": self.user}
        return {role: NO_COLUMN for role, out in ruled_out.items() if out} | super().named_columns()

    def is_missing(self, cell: str) -> bool:
        """Whether a cell is the mark of a gap. With `missing="99"`, `99.00` is one too."""
        if self.missing is None:
            return False
        try:
            return cell.strip() == self.missing or _number(cell) == _number(self.missing)
        except ValueError:
            return False


@dataclass(frozen=True)
class CatalogOptions(Options):
    """Each field is the flag of that name of `catalog items` and `catalog users`."""

    id_column: str | None = None
    title_column: str | None = None
    categories_column: str | None = None
    text_column: str | None = None
    skip_column: Sequence[str] = ()
    category_separator: str | None = None


def _number(text: str) -> float:
    return float(text.replace(",", "."))
