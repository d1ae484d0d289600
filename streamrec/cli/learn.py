"""The `learn` command."""

from typing import Annotated

import typer

from streamrec.cli import output
from streamrec.cli.evaluate import Target
from streamrec.cli.flags import Json, SettingsFlags
from streamrec.cli.progress import progress_bar


def learn(
    settings: SettingsFlags,
    pipeline: Annotated[
        str, typer.Option(metavar="NAME", help="The pipeline to learn for, such as for-you.")
    ] = "recommend",
    target: Target = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Measure, and record nothing.")
    ] = False,
    reset: Annotated[bool, typer.Option("--reset", help="Drop the learned weights.")] = False,
    as_json: Json = False,
) -> None:
    """Fit the ranker's weights to the log, and use them if they give better lists.

    It replays the log's own past, and tests the weights on a last stretch that the fit never saw.
    Better weights are recorded in the log, where running workers pick them up.
    """
    from streamrec.client.client import Client

    with (
        output.stdout_diverted(),
        progress_bar() as progress,
        Client(progress=progress, **vars(settings)) as client,
    ):
        result = client.learn(pipeline, target=target, dry_run=dry_run, reset=reset)
    if as_json:
        output.print_json(result)
    else:
        for line in result.message.splitlines():
            output.say(line)
