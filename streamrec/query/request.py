"""A `Query` checks what a caller gave, and makes the `Request` that an engine answers."""

from collections.abc import Callable, Mapping
from typing import Any

from streamrec.errors import QueryError, unknown
from streamrec.query.options import (
    CHOICES,
    EXCLUDE_SEEN,
    FILTERS,
    KEEP_SEEN,
    PIPELINE,
    RERANKER,
    Option,
)

_CHOICE_NAMES = frozenset(option.name for option in (*CHOICES, RERANKER))


class Query:
    """A kind of request: the method of `Recommender` and `Client`, and the route `/v1/NAME`."""

    def __init__(
        self,
        name: str,
        summary: str,
        *options: Option,
        pipeline: str = "recommend",
        unused: tuple[str, ...] = (),
        not_inherited: tuple[str, ...] = (),
        check: Callable[[Mapping[str, Any]], None] | None = None,
    ) -> None:
        """`pipeline` answers unless a request names another, if this query takes one at all.

        `unused` are options that it takes, so that one set of options suits several queries, but
        that cannot change its answer. The answer's `note` says so.
        `not_inherited` are options for which it ignores a pipeline's default.
        `check` refuses options that are each valid but do not go together.
        """
        self.name, self.summary, self.unused, self._check = name, summary, unused, check
        self.options = {option.name: option for option in options}
        self.not_inherited = not_inherited
        self.pipeline = pipeline if PIPELINE.name in self.options else None
        self.aliases = {option.alias: option.name for option in options if option.alias}
        self.required = tuple(option.name for option in options if option.required)
        self.batch = tuple(o.name for o in options if o.required and _is_list(o))
        """The columns of ids that it answers row by row, if it is a batch query."""

    def extended(self, name: str, *more: Option) -> "Query":
        """A query like this one, which also takes `more`."""
        return Query(
            name,
            self.summary,
            *self.options.values(),
            *more,
            pipeline=self.pipeline or "",
            unused=self.unused,
            not_inherited=self.not_inherited,
            check=self._check,
        )

    def request(
        self, given: Mapping[str, Any], checked: Mapping[str, Any] | None = None
    ) -> "Request":
        """Check what a caller gave. An option that is None counts as left out.

        `checked` holds further options, which need no second check.
        """
        values, options = dict(checked or ()), self.options
        for name, value in given.items():
            if name not in options:
                raise QueryError(unknown("option", name, options))
            option = options[name]
            if value is None and not option.required:
                continue
            if (parsed := option.parse(value)) is not None:
                values[name] = parsed
        if self._check:
            self._check(values)
        return Request(self, values)


class Request:
    """One query with its checked options. `values` holds only those that were given."""

    __slots__ = ("query", "values")

    def __init__(self, query: Query, values: dict[str, Any]) -> None:
        self.query, self.values = query, values

    def __getitem__(self, name: str) -> Any:
        """An option's value, or else its default."""
        return self.values[name] if name in self.values else self.query.options[name].default

    @property
    def pipeline(self) -> str | None:
        """The name of the pipeline that answers; None if its query takes none."""
        return self.values.get(PIPELINE.name, self.query.pipeline)

    def choices(self) -> dict[str, Any]:
        """The pipeline that it names, and the parts that it swaps in."""
        return {name: value for name, value in self.values.items() if name in _CHOICE_NAMES}

    def replace(self, **values: Any) -> "Request":
        return Request(self.query, self.values | values)

    def narrowing(self) -> "Request":
        """With filters and caps that narrow its pipeline's, where they would replace them."""
        return self if _RESTRICTIONS.isdisjoint(self.values) else self.replace(narrows=True)

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Request":
        """With those of a pipeline's defaults that this query takes and does not give itself.

        Each of `vars` is a default of its own, and `keep_seen` replaces an `exclude_seen`.
        """
        taken = {name: defaults[name] for name in defaults if name in self.query.options}
        for name in self.query.not_inherited:
            taken.pop(name, None)
        if self.values.get(KEEP_SEEN.name):
            taken.pop(EXCLUDE_SEEN.name, None)
        values = taken | self.values
        if "vars" in taken:
            values["vars"] = taken["vars"] | values["vars"]
        if "narrows" in values:
            for name in _RESTRICTIONS & taken.keys() & self.values.keys():
                values |= _both(name, self.values[name], taken[name])
        return Request(self.query, values)

    def depth(self) -> int:
        """How far down a list it looks; 0 if it gives no list."""
        if "n" not in self.query.options:
            return 0
        return int((self["n"] or 0) + (self.values.get("offset") or 0))

    def note(self, by_model: bool = False) -> str | None:
        """Names the options that were given to no effect, so that none is silently ignored."""
        unused = [name for name in self.query.unused if self.values.get(name)]
        by_model = by_model or "model" in self.values
        if by_model and "history" in self.values and "history" not in unused:
            unused.append("history")
        if not unused:
            return None
        return f"{' and '.join(f'`{name}`' for name in unused)} cannot change this answer"


_RESTRICTIONS = frozenset(option.name for option in FILTERS if option.name != "vars") | {"max_per"}


def _both(name: str, own: Any, default: Any) -> dict[str, Any]:
    """The values under which a list obeys both a request's restriction and its pipeline's."""
    if name == "candidates":
        return {name: sorted(set(own) & set(default))}
    if not own or not default:
        return {name: own or default}
    match name:
        case "filter":
            return {name: f"({own}) and ({default})"}
        case "categories":  # an item may pass each by another of its categories
            return {"pipeline_categories": default}
        case "max_per":
            return {name: own | {key: min(n, own.get(key, n)) for key, n in default.items()}}
        case "exclude" | "exclude_categories":
            return {name: [*own, *default]}
    return {name: default}


def _is_list(option: Option) -> bool:
    return bool(option.type.schema["type"] == "array")
