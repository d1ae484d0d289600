"""`streamrec plugins`: the components that a pipeline can name."""

import json
from typing import TYPE_CHECKING

import typer

from streamrec.cli import output
from streamrec.cli.flags import Json, SettingsFlags

if TYPE_CHECKING:
    from streamrec.results import ComponentInfo, OptionInfo


def plugins(context: typer.Context, settings: SettingsFlags, as_json: Json = False) -> None:
    """List the components that a pipeline can name.

    Each comes with its options, and each plugin that failed to load with the reason. They are the
    running worker's, if there is one.
    """
    if context.invoked_subcommand:
        return
    with settings.queries() as client:
        found = client.plugins()
    if as_json:
        output.print_json(found)
        return
    for kind in dict.fromkeys(component.kind for component in found.components):
        for component in found.components:
            if component.kind == kind:
                _print_component(component)
    for failure in found.failed:
        output.say(f"failed {failure.plugin} ({failure.distribution})", bold=True)
        output.say(f"    {failure.reason}")


def _print_component(component: "ComponentInfo") -> None:
    origin = f"{component.distribution} {component.version}".strip()
    output.say(f"{component.kind} {component.name} ({origin})", bold=True)
    output.say(f"    {component.summary}")
    options = [(_as_typed(option), option.description) for option in component.options]
    for line in output.table_lines(None, options):
        output.say(f"      {line}")


def _as_typed(option: "OptionInfo") -> str:
    """An option at its default, as it is written after a component's name."""
    default = option.default
    if default is None:
        return option.name
    return f"{option.name}={default if isinstance(default, str) else json.dumps(default)}"
