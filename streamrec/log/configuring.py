"""Checks and records a change of the log's settings, for `Client` and the server alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from streamrec.errors import SettingsError, unknown
from streamrec.log import partitions
from streamrec.log import settings as log_settings
from streamrec.log.protocol import Log
from streamrec.log.records import Rules
from streamrec.settings import EngineSettings, Settings, explain

_NAMES = "scale", "event_types", "expire_after", "weights"


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """These fields of `Rules`, in their checked form."""
    for name in given.keys() - _NAMES:
        raise SettingsError(unknown("recorded setting", name[:100], _NAMES))
    own = {name: value for name, value in given.items() if name != "weights"}
    try:
        changes = EngineSettings(**own).model_dump(include=set(own))
    except ValidationError as error:
        raise SettingsError(explain(error, "setting", EngineSettings)) from None
    if "weights" in given:
        if not isinstance(weights := given["weights"], Mapping):
            raise SettingsError("weights must be a mapping from pipelines to their weights")
        log_settings.check_weights(weights)
        changes["weights"] = dict(weights)
    return changes


def record(
    logs: Sequence[Log], settings: Settings, named: Rules, changes: Mapping[str, Any]
) -> None:
    """Record checked `changes`. A new log begins with them and the other `named` rules."""
    partitions.establish(logs, settings, named._replace(**changes))
    # Writers go by the first partition, so the others must accept what it does by then.
    for log in reversed(logs):
        log_settings.configure(log, **changes)
