"""The commands that ask: `recommend`, `predict` and `similar`."""

from typing import TYPE_CHECKING, Annotated

import typer

from streamrec.cli import output
from streamrec.cli.flags import Item, Json, PipelineFlags, SettingsFlags, User

if TYPE_CHECKING:
    from streamrec.results import Answer

Count = Annotated[int, typer.Option("-n", "--n", metavar="COUNT", help="List at most this many.")]


def recommend(
    user: User,
    pipeline: PipelineFlags,
    settings: SettingsFlags,
    n: Count = 10,
    as_json: Json = False,
) -> None:
    """List the items that a user should see next."""
    with settings.client() as client:
        answer = client.recommend(user, n, **pipeline.choices())
    if as_json:
        output.print_json(answer)
    elif answer.items:
        rows = [(at, r.item, r.score, r.source) for at, r in enumerate(answer.items, start=1)]
        output.print_table(["#", "item", "score", "source"], rows)
    else:
        output.note(f"There is nothing to recommend to user {output.show_id(user)}.")
    _qualify(answer)


def predict(
    user: User, item: Item, pipeline: PipelineFlags, settings: SettingsFlags, as_json: Json = False
) -> None:
    """Estimate the rating that a user would give an item."""
    with settings.client() as client:
        answer = client.predict(user, item, **pipeline.choices())
    if as_json:
        output.print_json(answer)
    else:
        row = (answer.user, answer.item, answer.rating, answer.source)
        output.print_table(["user", "item", "rating", "source"], [row])
    _qualify(answer)


def similar(
    subject: Annotated[
        str, typer.Argument(metavar="ID", help="An item's id or, with --by user, a user's.")
    ],
    pipeline: PipelineFlags,
    settings: SettingsFlags,
    n: Count = 10,
    as_json: Json = False,
) -> None:
    """List the nearest neighbours of an item or a user.

    Support is the number of users who rated both items, or of items that both users rated.
    """
    with settings.client() as client:
        answer = client.similar(subject, n, **pipeline.choices())
    if as_json:
        output.print_json(answer)
    elif answer.neighbors:
        rows = [(at, o.id, o.similarity, o.support) for at, o in enumerate(answer.neighbors, 1)]
        output.print_table(["#", "id", "similarity", "support"], rows)
    elif not answer.note:
        output.note(f"{output.show_id(subject)} has no neighbours.")
    _qualify(answer)


def _qualify(answer: "Answer") -> None:
    """Say what a reader should know before trusting an answer."""
    if answer.note:
        output.note(f"note: {answer.note}")
    if answer.fit_age is not None:
        output.note(f"note: the model was fitted {output.ago(answer.fit_age)}")
    if answer.stale:
        output.warn(
            f"this answer is stale: the worker's lag is {answer.lag:,}; "
            "raise --wait, or see `streamrec status`"
        )
