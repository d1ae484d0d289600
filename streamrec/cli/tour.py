"""The demo's story: a new user rates a few items, and their list follows."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from streamrec.cli.output import say, show_id, table_lines
from streamrec.errors import NoDataError

if TYPE_CHECKING:
    from streamrec.client.client import Client
    from streamrec.results import Recommendations

_SHOWN = 5
_CANDIDATES = 20


class Tour:
    """Plays one new user against a log that holds ratings up to the time `newest`."""

    def __init__(self, client: "Client", newest: float, pause: float) -> None:
        self._client = client
        self._pause = pause
        # Today's date would make every rating of an old file too old to be trending.
        self._clock = newest
        scale = client.status().scale
        self._best = scale[1] if scale else None
        self._user = "newcomer"
        while client.history(self._user):
            self._user += "2"
        self._latest: Recommendations | None = None

    def run(self) -> tuple[str, str]:
        """Tell the story, and return an item and a rating that fit these data."""
        shown = self._step(f"A new user, {self._user}, has rated nothing, so a fallback answers")
        if not shown:
            raise NoDataError("no rating is left once deletions are applied; try another file")
        first = shown[0]
        if shown := self._rate(first, "the top pick"):
            self._rate(shown[0], "the new top pick")
        if stranger := self._unlike(first):
            self._rate(stranger, "something different")
            self._step(
                f"{self._user} takes that back",
                lambda: self._client.unrate(self._user, stranger, timestamp=self._clock),
            )
        return first, f"{5 if self._best is None else self._best:.15g}"

    def agrees_with(self, other: "Client") -> bool:
        """Whether `other` gives the list that was shown last."""
        again = other.recommend(self._user, _SHOWN)
        return self._latest is not None and again.items == self._latest.items

    def _unlike(self, item: str) -> str | None:
        """Of the popular items that the user has not rated, the least like `item`."""
        likeness = {n.id: n.similarity for n in self._client.similar(item, 10_000).neighbors}
        popular = self._client.recommend(self._user, _CANDIDATES, model="popular").items
        return min((hit.item for hit in popular), key=lambda i: likeness.get(i, 0), default=None)

    def _rate(self, item: str, remark: str) -> list[str]:
        ratings = None if self._best is None else [self._best]
        verb = "likes" if self._best is None else f"gives {self._best:g} to"
        return self._step(
            f"{self._user} {verb} {remark}, “{show_id(item)}”",
            lambda: self._client.rate_many([self._user], [item], ratings, [self._clock]),
        )

    def _step(self, headline: str, event: Callable[[], object] | None = None) -> list[str]:
        """Send the event, show the list that follows from it, and return that list's items."""
        time.sleep(self._pause)
        self._clock += 1
        began = time.perf_counter()
        if event:
            event()
        answer = self._client.recommend(self._user, _SHOWN)
        milliseconds = (time.perf_counter() - began) * 1000

        before = [entry.item for entry in (self._latest or answer).items]
        rows = [
            (place + 1, entry.item, entry.score, entry.source, _move(entry.item, place, before))
            for place, entry in enumerate(answer.items)
        ]
        say()
        say(headline, bold=True)
        lines = table_lines(["#", "item", "score", "source", ""], rows)
        for line in lines if rows else ["There is nothing left to recommend."]:
            say(f"  {line}")
        if event:
            say(f"  {milliseconds:,.0f} ms from sending the event to this answer")
        self._latest = answer
        return [entry.item for entry in answer.items]


def _move(item: str, place: int, before: list[str]) -> str:
    if item not in before:
        return "new"
    climb = before.index(item) - place
    return f"up {climb}" if climb > 0 else f"down {-climb}" if climb else ""
