"""The commands that append one entry: `rate`, `unrate`, `forget` and `configure`."""

from dataclasses import replace
from typing import Annotated

import typer

from streamrec.cli import output
from streamrec.cli.flags import Item, Json, SettingsFlags, User
from streamrec.cli.output import show_id
from streamrec.errors import NoDataError

INFERRED = "inferred"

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
    _confirm(said, client.store, as_json, type="rate", user=user, item=item, rating=value)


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
    _confirm(said, client.store, as_json, type="unrate", user=user, item=item)


def forget(user: User, settings: SettingsFlags, as_json: Json = False) -> None:
    """Take back all that a user has rated."""
    with settings.client() as client:
        client.forget(user)
    said = f"Recorded that user {show_id(user)} is forgotten"
    _confirm(said, client.store, as_json, type="forget", user=user)


def configure(settings: SettingsFlags, as_json: Json = False) -> None:
    """Record the rating scale, for every process to follow.

    The scale comes from --scale, the environment or the settings file; `--scale inferred` goes
    back to inferring it. If none of them names a scale, this shows the recorded one.
    """
    inferring = settings.scale == INFERRED
    if inferring:
        settings = replace(settings, scale=None)
    scale = None if inferring else settings.load().scale
    recording = inferring or scale is not None
    with settings.client() as client:
        if not recording:
            scale = client.scale()
        else:
            try:
                client.configure(scale)
            except NoDataError as empty:
                raise NoDataError(f"{empty}; the first write records its --scale") from None
    shown = output.show_scale(scale) if scale else INFERRED
    said = f"Recorded the scale as {shown}" if recording else f"The scale is {shown}"
    _confirm(said, client.store, as_json, scale=scale)


def _confirm(said: str, store: str, as_json: bool, **facts: object) -> None:
    if as_json:
        output.print_json(facts | {"store": store})
    else:
        output.say(f"{said} in {store}")
