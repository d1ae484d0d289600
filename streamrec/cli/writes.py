"""The commands that make one change, from `rate` and `track` to `merge` and `configure`."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from streamrec.cli import output
from streamrec.cli.catalog import parse_attribute
from streamrec.cli.flags import Item, Json, SettingsFlags, User
from streamrec.cli.output import confirm, show_id

INFERRED = "inferred"
BUILT_IN = "built-in"
NEVER = "never"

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
        typer.Argument(
            metavar="TYPE", help="view, click, cart, purchase, refund, impression, dwell, or yours."
        ),
    ],
    settings: SettingsFlags,
    seconds: Annotated[
        float | None, typer.Option("--seconds", metavar="SECONDS", help="How long a dwell lasted.")
    ] = None,
    order: Annotated[
        str | None, typer.Option(metavar="ID", help="The order of a purchase or a refund.")
    ] = None,
    value: Annotated[
        float | None, typer.Option(metavar="AMOUNT", help="What it was worth, such as 19.90.")
    ] = None,
    recommendation: Annotated[
        str | None, typer.Option(metavar="ID", help="The list that showed the item.")
    ] = None,
    timestamp: Timestamp = None,
    as_json: Json = False,
) -> None:
    """Record what a user did with an item. Every interaction is kept, repeats too."""
    details: dict[str, Any] = {"order": order, "value": value, "recommendation": recommendation}
    with settings.client() as client:
        client.track(user, item, kind, timestamp=timestamp, seconds=seconds, **details)
    given = {name: detail for name, detail in details.items() if detail is not None}
    said = f"Recorded user {show_id(user)}'s {kind} of item {show_id(item)}"
    confirm(said, client.store, as_json, type=kind, user=user, item=item, **given)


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
    """Take back all that a user has rated and done, and their record."""
    with settings.client() as client:
        client.forget(user)
    said = f"Recorded that user {show_id(user)} is forgotten"
    confirm(said, client.store, as_json, type="forget", user=user)


def merge(
    guest: Annotated[str, typer.Argument(metavar="GUEST", help="The id before signing in.")],
    user: User,
    settings: SettingsFlags,
    as_json: Json = False,
) -> None:
    """Give a guest's ratings and behaviour to a user, and forget the guest.

    Running it again is harmless, and finishes a merge that was interrupted.
    """
    with settings.client() as client:
        client.merge(guest, into=user)
    said = f"Merged guest {show_id(guest)} into user {show_id(user)}"
    confirm(said, client.store, as_json, user=guest, into=user)


def update_item(
    item: Item,
    changes: Annotated[
        list[str],
        typer.Argument(metavar="NAME=VALUE...", help="Such as stock=0. No value removes a field."),
    ],
    settings: SettingsFlags,
    as_json: Json = False,
) -> None:
    """Change some fields of an item's record, and keep the others."""
    fields = dict(map(parse_attribute, changes))
    # A title such as 1.50 is text, as it was typed.
    typed = (change.partition("=") for change in changes)
    fields |= {name: text for name, _, text in typed if name in ("title", "categories", "text")}
    with settings.client() as client:
        client.update_item(item, **fields)
    said = f"Updated item {show_id(item)}"
    confirm(said, client.store, as_json, type="update-item", item=item, fields=fields)


def configure(settings: SettingsFlags, as_json: Json = False) -> None:
    """Record the rating scale, the types of behaviour and expiry, for every process to follow.

    They come from --scale, --event-types and --expire-after, the environment or the settings file.
    One that is named nowhere stays as recorded. `--scale inferred`, `--event-types built-in` and
    `--expire-after never` go back to the defaults. New strengths hold for later events only. Expiry
    drops older events at once, and for good.
    """
    from streamrec.log.settings import period

    changes: dict[str, Any] = {}
    if settings.scale == INFERRED:
        settings, changes["scale"] = replace(settings, scale=None), None
    if settings.event_types == BUILT_IN:
        settings, changes["event_types"] = replace(settings, event_types=None), {}
    if settings.expire_after == NEVER:
        changes["expire_after"] = None
    named = settings.load().model_dump(include={"scale", "event_types", "expire_after"})
    changes = {name: value for name, value in named.items() if value} | changes
    with settings.client() as client:
        if changes:
            client.configure(**changes)
        scale, types, expiry = client.scale(), dict(client.event_types()), client.expire_after()
    shown = f"{output.show_setting('scale', scale)} and {output.show_setting('event_types', types)}"
    shown += f", with expiry after {period(expiry)}," if expiry else ""
    said = f"Recorded {shown}" if changes else f"Events follow {shown}"
    confirm(said, client.store, as_json, scale=scale, event_types=types, expire_after=expiry)
