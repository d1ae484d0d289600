"""How a request becomes HTTP calls, and their replies an answer.

Nothing here does I/O. Each function is a generator that yields a `Call`, is sent the response,
and returns the answer, so that a blocking and an asynchronous transport can share it.
"""

import logging
from collections.abc import Generator, Mapping
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlencode

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from streamrec.api import wire
from streamrec.api.replies import REPLIES
from streamrec.errors import LogError, QueryError, StreamrecError
from streamrec.query.request import Request
from streamrec.results import Answer

logger = logging.getLogger(__name__)

_ERRORS = {kind.__name__: kind for kind in wire.STATUSES}
_DTYPES = {"rating": "float64", "score": "float64", "similarity": "float64", "support": "int64"}
_adapter = cache(TypeAdapter[Any])


class WorkerGoneError(LogError):
    """The worker has stopped, or another has taken its address."""


class Call(NamedTuple):
    method: str
    path: str
    body: bytes | None = None


class Response(NamedTuple):
    status: int
    body: bytes


Exchange = Generator[Call, Response, Any]


def get(route: str, kind: Any, **parameters: Any) -> Exchange:
    """The reply of a route that is no query, such as `status`."""
    return _decoded((yield Call("GET", f"/v1/{route}?{urlencode(parameters)}")), kind)


def post(route: str, kind: Any, **body: Any) -> Exchange:
    """The reply of a route that writes. Each is safe to send twice, as a transport may."""
    return _decoded((yield Call("POST", f"/v1/{route}", to_json(body))), kind)


def ask(request: Request, wait: float) -> Exchange:
    """A fresh answer, for which the worker waits up to `wait` seconds."""
    form = REPLIES[request.query]
    if request.query.batch:
        return form.answer((yield from _columns(request, wait)))
    reply = _decoded((yield _post(request, {}, wait)), form.kind)
    if not isinstance(reply, Answer):
        _warn_if_stale(reply)
    return form.answer(reply)


def _columns(request: Request, wait: float) -> Exchange:
    """A batch, in parts that suit either key and let the worker see to other queries between."""
    import numpy as np

    from streamrec.ids import Ids

    names = request.query.batch
    ids = {name: Ids.parse(request[name], name.removesuffix("s")).tolist() for name in names}
    start, step = 0, max(wire.READER_ROWS // max(request.depth(), 1), 1)
    found: dict[str, list[Any]] = {}
    while not found or start < len(ids[names[0]]):
        part = {name: column[start : start + step] for name, column in ids.items()}
        # Only the first part waits: the others are as fresh as it was.
        response = yield _post(request, part, 0 if start else wait)
        # The pipeline may ask for longer lists, or be too slow for so many.
        if response.status in (413, 504) and (size := len(part[names[0]])) > 1:
            step = size // 2 if response.status == 413 else max(size // 8, 1)
            continue
        reply = _decoded(response, REPLIES[request.query].kind)
        if not start:
            _warn_if_stale(reply)
        for name, values in vars(reply.columns).items():
            if values is not None:
                found.setdefault(name, []).extend(values)
        start += step
    return {name: np.fromiter(found[name], _DTYPES.get(name, object)) for name in found}


def _post(request: Request, columns: Mapping[str, list[str]], wait: float) -> Call:
    body = {**request.values, **columns, "fresh": True, "wait": wait}
    return Call("POST", f"/v1/{request.query.name}", to_json(body))


def _decoded(response: Response, kind: Any) -> Any:
    if response.status == 421:
        raise WorkerGoneError("a worker of another log has taken the address")
    try:
        reply = from_json(response.body)
        if response.status == 200:
            return _adapter(kind).validate_python(reply)
        error = _ERRORS.get(reply["type"], StreamrecError)(reply["error"])
    except (ValueError, LookupError, TypeError):
        # As from a proxy whose worker is down, or from some other server.
        error = (QueryError if 400 <= response.status < 500 else LogError)(
            f"the reply, of status {response.status}, is not a worker's; check its address"
        )
    raise error


def _warn_if_stale(reply: Any) -> None:
    """For the answers that have no field to say so."""
    if reply.stale:
        logger.warning("this answer is stale: the worker's lag is %d entries", reply.lag)
