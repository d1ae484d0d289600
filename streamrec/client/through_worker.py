"""What `Client(url=...)` asks of its worker, in place of reading and writing a store.

Events travel in the log's own packed form, so they arrive exactly as a store would get them.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from streamrec.api.remote import Appended, DumpPart, LogSettings
from streamrec.client import protocol
from streamrec.client.http import Remote
from streamrec.errors import SettingsError
from streamrec.log.position import START
from streamrec.log.records import Rules
from streamrec.log.types import Fields
from streamrec.settings import Settings

# These need numpy, which a command that only asks does not load.
if TYPE_CHECKING:
    from streamrec.log.frames import Frame
    from streamrec.log.rejected import Rejection

# One write looks at the rules several times.
_REUSE_SECONDS = 0.05


class ThroughWorker:
    def __init__(self, url: str, settings: Settings) -> None:
        self.remote, self._settings = Remote(url, settings), settings
        self._latest: tuple[Rules, float] | None = None
        self._rules_type = TypeAdapter(Rules)
        self.is_checked = not any(Rules.of(settings)) and not self._names_namespace
        """Whether the settings that are named here, if any, are known to be the worker's."""

    @property
    def _names_namespace(self) -> bool:
        return "namespace" in self._settings.model_fields_set

    def rules(self, named: Rules) -> Rules:
        """The log's rules. Naming other ones, or another namespace, is an error."""
        if (latest := self._latest) and time.monotonic() < latest[1]:
            return latest[0]
        found = self.remote.run(protocol.post("settings", LogSettings, expected=named._asdict()))
        if self._names_namespace and found.namespace != self._settings.namespace:
            raise SettingsError(
                f"the worker at {self.remote.url} has the namespace {found.namespace!r}, "
                f"not {self._settings.namespace!r}; drop the setting, or give another url"
            )
        rules = self._rules_type.validate_python(found.recorded)
        self._latest, self.is_checked = (rules, time.monotonic() + _REUSE_SECONDS), True
        return rules

    def append(self, packed: Iterable[Fields]) -> None:
        for _, frame in packed:
            self.write("append", Appended, frame=frame.decode(), key=secrets.token_hex(16))

    def write(self, route: str, kind: Any, **body: Any) -> Any:
        self._latest = None
        return self.remote.run(protocol.post(route, kind, **body))

    def dump(self, **which: str) -> Iterator[Frame]:
        from streamrec.log import entries

        wait = self._settings.wait
        while True:
            part = self.remote.run(protocol.post("dump", DumpPart, wait=wait, **which))
            for frame in part.frames:
                yield entries.unwrap(START, [entries.PACKED, frame.encode()])
            if not part.next:
                return
            which = {"part": part.next}

    def rejected(self) -> list[Rejection]:
        from streamrec.log.rejected import Rejection

        everything = protocol.get("rejected", dict[str, list[Rejection]], n=10**9)
        return list(reversed(self.remote.run(everything)["rejections"]))
