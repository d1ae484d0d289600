"""The commands that append one entry: `rate`, `track`, `unrate`, `forget` and `configure`."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from streamrec.cli import output
from streamrec.cli.flags import Item, Json, SettingsFlags, User
from streamrec.cli.output import confirm, show_id
from streamrec.errors import NoDataError

INFERRED = "inferred"
BUILT_IN = "built-in"

Timestamp = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="When it happened, if not now: epoch time or ISO 8601."),
]


def rate(
    user: User,
    item: Item,
    rating: Annotated[str, typer.Argument(metavar="RATING", help="A number, such as 4.5 or -2.")],
    settings: SettingsFlags,
    timestamp: Timestamp = None,
    as_json: Json = False,
) -> None:
    """Record a user's rating of an item, replacing any earlier one."""
    from streamrec.fields import parse_rating

    value = parse_rating(rating)
    with settings.client() as client:
        client.rate(user, item, value, timestamp=timestamp)
    said = f"Recorded user {show_id(user)}'s rating {value:.15g} of item {show_id(item)}"
    confirm(said, client.store, as_json, type="rate", user=user, item=item, rating=value)


def track(
    user: User,
    item: Item,
    kind: Annotated[
        str,
        typer.Argument(metavar="TYPE", help="view, click, cart, purchase, dwell, or one of yours."),
    ],
    settings: SettingsFlags,
    seconds: Annotated[
        float | None, typer.Option("--seconds", metavar="SECONDS", help="How long a dwell lasted.")
    ] = None,
    timestamp: Timestamp = None,
    as_json: Json = False,
) -> None:
    """Record what a user did with an item. The strongest event counts, and a rating overrides."""
    with settings.client() as client:
        client.track(user, item, kind, timestamp=timestamp, seconds=seconds)
    said = f"Recorded user {show_id(user)}'s {kind} of item {show_id(item)}"
    confirm(said, client.store, as_json, type=kind, user=user, item=item)


def unrate(
    user: User,
    item: Item,
    settings: SettingsFlags,
    timestamp: Timestamp = None,
    as_json: Json = False,
) -> None:
    """Take back a user's rating of an item."""
    with settings.client() as client:
        client.unrate(user, item, timestamp=timestamp)
    said = f"Recorded that user {show_id(user)} has no rating of item {show_id(item)}"
    confirm(said, client.store, as_json, type="unrate", user=user, item=item)


def forget(user: User, settings: SettingsFlags, as_json: Json = False) -> None:
    """Take back all that a user has rated."""
    with settings.client() as client:
        client.forget(user)
    said = f"Recorded that user {show_id(user)} is forgotten"
    confirm(said, client.store, as_json, type="forget", user=user)


def configure(settings: SettingsFlags, as_json: Json = False) -> None:
    """Record the rating scale and the types of behaviour, for every process to follow.

    They come from --scale and --event-types, the environment or the settings file. One that is
    named nowhere stays as recorded. `--scale inferred` and `--event-types built-in` go back to the
    defaults. New strengths hold for later events only.
    """
    changes: dict[str, Any] = {}
    if settings.scale == INFERRED:
        settings, changes["scale"] = replace(settings, scale=None), None
    if settings.event_types == BUILT_IN:
        settings, changes["event_types"] = replace(settings, event_types=None), {}
    loaded = settings.load()
    named = {"scale": loaded.scale, "event_types": loaded.event_types}
    changes = {name: value for name, value in named.items() if value} | changes
    with settings.client() as client:
        if changes:
            try:
                client.configure(**changes)
            except NoDataError as empty:
                raise NoDataError(
                    f"{empty}; the first write records its --scale and --event-types"
                ) from None
        scale, types = client.scale(), dict(client.event_types())
    shown = f"{output.show_setting('scale', scale)} and {output.show_setting('event_types', types)}"
    said = f"Recorded {shown}" if changes else f"Events follow {shown}"
    confirm(said, client.store, as_json, scale=scale, event_types=types)
