"""Turns an engine's answer into the JSON of its reply."""

from collections import defaultdict
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import SchemaSerializer, to_json

from streamrec.api.replies import ReplyForm
from streamrec.deadlines import check_deadline
from streamrec.query.request import Request
from streamrec.worker.freshness import Staleness

# Encoding holds the GIL, and a million rows at once would stop every other thread for a second.
ROWS_AT_ONCE = 2000


@cache
def serializer_of(kind: Any) -> SchemaSerializer:
    return TypeAdapter(kind).serializer


class Encoder:
    def __init__(self, form: ReplyForm) -> None:
        self._form, self._serializer = form, serializer_of(form.kind)

    def encode(self, answer: Any, asked: Request, staleness: Staleness) -> bytes:
        if asked.query.batch:
            return self._encode_batch(answer, asked, staleness)
        body = self._form.body(answer, asked)
        body.stale, body.lag = staleness
        return self._serializer.to_json(body)

    def _encode_batch(self, answer: Any, asked: Request, staleness: Staleness) -> bytes:
        """`answer` is one column, or several by name."""
        size = len(next(iter(answer.values())) if isinstance(answer, dict) else answer)
        pieces: dict[str, list[bytes]] = defaultdict(list)
        for start in range(0, max(size, 1), ROWS_AT_ONCE):
            check_deadline()
            body = self._form.body(_rows(answer, slice(start, start + ROWS_AT_ONCE)), asked)
            for name, values in self._serializer.to_python(body)["columns"].items():
                if values is not None:
                    pieces[name].append(to_json(values, inf_nan_mode="null")[1:-1])
        body.stale, body.lag = staleness
        head = self._serializer.to_json(body, exclude={"columns"})[:-1]
        columns = (b"%s:[%s]" % (to_json(name), b",".join(each)) for name, each in pieces.items())
        return b'%s,"columns":{%s}}' % (head, b",".join(columns))


def _rows(answer: Any, rows: slice) -> Any:
    if isinstance(answer, dict):
        return {name: column[rows] for name, column in answer.items()}
    return answer[rows]
