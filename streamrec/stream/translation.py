"""From the names that another program's stream uses to streamrec's."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from streamrec.catalog import CATALOG_TYPES
from streamrec.errors import SettingsError, unknown
from streamrec.fields import STATEMENT_TYPES
from streamrec.stream.entries import as_mapping
from streamrec.stream.log import EntryId, Fields
from streamrec.stream.records import Rules

FIELDS = (
    *("type", "user", "item", "rating", "timestamp", "seconds", "strength"),
    *("title", "categories", "text", "attributes"),
)
# Marks a name of theirs that would otherwise be taken for one of ours.
_THEIRS = "source:"


@dataclass(frozen=True)
class Translation:
    fields: Mapping[str, str] = field(default_factory=dict)
    """Our name for each of their fields that is named otherwise."""
    types: Mapping[str, str] = field(default_factory=dict)
    """The same for types."""
    skipped: Collection[str] = ()
    """Their types that are left out."""
    default_type: str = "rate"

    def check(self, rules: Rules) -> None:
        for name in set(self.fields.values()) - set(FIELDS):
            raise SettingsError(f"{unknown('field', name, FIELDS)} (write THEIRS=OURS)")
        known = {*STATEMENT_TYPES, *CATALOG_TYPES, *rules.behaviors}
        for name in {*self.types.values(), self.default_type} - known:
            raise SettingsError(
                f"{unknown('event type', name, known)} "
                "(write THEIRS=OURS, or add a type with `streamrec configure --event-types`)"
            )

    def apply(self, entry: EntryId, theirs: Fields) -> dict[str, str] | None:
        """The entry in our names, with its own time if it states none. None if it is skipped."""
        given = {"timestamp": repr(entry.time)}
        for name, value in as_mapping(theirs).items():
            if value:
                displaced = name in self.fields.values()
                given[self.fields.get(name, _THEIRS + name if displaced else name)] = value
        if (named := given.get("type")) in self.skipped:
            return None
        if named is None:
            given["type"] = self.default_type
        else:
            # Their `hide` or `user` is likely something else, and ours would affect everyone.
            given["type"] = self.types.get(named, _THEIRS * (named in CATALOG_TYPES) + named)
        return given
