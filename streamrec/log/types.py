"""An entry as a store returns it, for `protocol`, `page` and all who use them."""

from collections.abc import Sequence

# Names and values in turn, as Redis sends them.
Fields = Sequence[bytes]
# An entry's id as text, and its fields. There are too many entries to parse each id.
Entry = tuple[bytes, Fields]
