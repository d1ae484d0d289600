"""What an evaluation hands to a metric."""

from dataclasses import dataclass

from streamrec.jit.types import Ints, Mask
from streamrec.plugin.views import Data


@dataclass(frozen=True)
class TopLists:
    """One pipeline's top-n lists, with a row for each. Users and items are numbers in `data`."""

    items: Ints
    """The shape is (lists, n). A row is in order, best first, and padded with -1."""
    hits: Mask
    """Beside `items`: whether the item was one of the right answers."""
    users: Ints
    """Whom each list was for."""
    data: Data
    """The catalog, and the ratings that were known before the first list was asked for."""

    def __len__(self) -> int:
        return len(self.items)

    @property
    def filled(self) -> Mask:
        """Beside `items`: False for the padding."""
        return self.items >= 0
