"""What a user can say about a file, where the file itself leaves doubt."""

from dataclasses import dataclass
from typing import Literal

from streamrec.errors import FileError

Layout = Literal["long", "wide", "baskets"]
DecimalMark = Literal["point", "comma"]

# Given as a column, this says that the file has none for the role.
NO_COLUMN = "none"


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the `ingest` flag of that name. A column is a name, or a number from 1."""

    user_column: str | None = None
    item_column: str | None = None
    rating_column: str | None = None
    timestamp_column: str | None = None
    type_column: str | None = None
    likes: bool = False
    layout: Layout = "long"
    missing: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: DecimalMark | None = None
    time_format: str | None = None

    def __post_init__(self) -> None:
        if self.likes and self.rating_column not in (None, NO_COLUMN):
            raise FileError("--likes reads no ratings; leave out either it or --rating-column")
        if self.layout != "long" and (self.likes or self.named_columns().keys() - {"user"}):
            raise FileError(f"--layout {self.layout} takes no column flag but --user-column")

    def named_columns(self) -> dict[str, str]:
        """The column that was named for each role, if any."""
        named = {
            "user": self.user_column,
            "item": self.item_column,
            "rating": NO_COLUMN if self.likes else self.rating_column,
            "timestamp": self.timestamp_column,
            "type": self.type_column or (NO_COLUMN if self.likes else None),
        }
        return {role: column for role, column in named.items() if column is not None}

    def is_missing(self, cell: str) -> bool:
        """Whether a cell is the mark of a gap. With `missing="99"`, `99.00` is one too."""
        if self.missing is None:
            return False
        try:
            return cell.strip() == self.missing or _number(cell) == _number(self.missing)
        except ValueError:
            return False


def _number(text: str) -> float:
    return float(text.replace(",", "."))
