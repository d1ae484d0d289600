"""The HTTP routes."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from numpy.typing import NDArray
from starlette.exceptions import HTTPException

from streamrec.errors import LogError, NoDataError, QueryError, StreamrecError, unknown
from streamrec.results import Answer
from streamrec.service import requests, wire
from streamrec.service.guard import Guard, error_response, json_response
from streamrec.service.status import Status
from streamrec.settings import Settings
from streamrec.stream.freshness import Staleness
from streamrec.stream.worker import Worker


class Routes:
    """A query first finds out how stale it is, and only then picks up the engine."""

    def __init__(self, worker: Worker, settings: Settings, address: str) -> None:
        self._worker, self._settings, self._address = worker, settings, address

    def recommend(self, asked: Annotated[requests.Recommend, Query()]) -> Response:
        staleness, reuse = self._staleness(asked), self._reuse(asked)
        engine = self._worker.engine
        answer = engine.recommend(asked.user, asked.n, max_staleness=reuse, **asked.choices())
        return _answer(answer, staleness)

    def predict(self, asked: Annotated[requests.Predict, Query()]) -> Response:
        staleness = self._staleness(asked)
        answer = self._worker.engine.predict(asked.user, asked.item, **asked.choices())
        return _answer(answer, staleness)

    def similar(self, asked: Annotated[requests.Similar, Query()]) -> Response:
        staleness, reuse = self._staleness(asked), self._reuse(asked)
        engine = self._worker.engine
        answer = engine.similar(asked.id, asked.n, max_staleness=reuse, **asked.choices())
        return _answer(answer, staleness)

    def history(self, asked: Annotated[requests.History, Query()]) -> Response:
        staleness = self._staleness(asked)
        ratings = self._worker.engine.history(asked.user)
        return json_response({"user": asked.user, "ratings": ratings} | staleness._asdict())

    def predict_many(self, asked: requests.PredictMany) -> Response:
        staleness = self._staleness(asked)
        ratings = self._worker.engine.predict_many(asked.users, asked.items, **asked.choices())
        return _columns({"rating": ratings}, staleness)

    def recommend_many(self, asked: requests.RecommendMany) -> Response:
        staleness = self._staleness(asked)
        columns = self._worker.engine.recommend_many(asked.users, asked.n, **asked.choices())
        return _columns(columns, staleness)

    def similar_many(self, asked: requests.SimilarMany) -> Response:
        staleness = self._staleness(asked)
        columns = self._worker.engine.similar_many(asked.ids, asked.n, **asked.choices())
        return _columns(columns, staleness)

    def plugins(self) -> Response:
        return json_response(self._worker.engine.plugins())

    def status(self, asked: Annotated[requests.Timing, Query()]) -> Response:
        worker = self._worker
        staleness = self._staleness(asked)
        status = Status.of(worker.engine.summary(), worker.log)
        status.worker, (status.stale, status.lag) = self._address, staleness
        status.problems, status.warnings = worker.problems(), worker.warnings()
        with suppress(LogError):
            if not worker.freshness.outage:
                status.add_store(worker.log, worker.id)
                if not asked.fresh:
                    status.lag = worker.freshness.wait(0).lag
        if status.entries is None and not status.problems:
            status.problems.append("the worker is behind: the log cannot be reached")
        return json_response(status)

    async def healthz(self) -> Response:
        store = wire.fingerprint(self._worker.log.name)
        return json_response({"status": "ok", "worker": self._worker.id, "store": store})

    async def readyz(self) -> Response:
        if self._worker.ready.is_set():
            return json_response({"status": "ready"})
        return json_response({"status": "catching up"}, 503)

    async def failed(self, request: Request, error: Exception) -> Response:
        if isinstance(error, NoDataError) and not self._worker.ready.is_set():
            return error_response(LogError("the worker is still loading; try again shortly"))
        if isinstance(error, StreamrecError):
            return error_response(error)
        if isinstance(error, RequestValidationError):
            return error_response(QueryError(_explain(error)))
        if isinstance(error, HTTPException):
            message = f"{error.detail.lower()}: {request.method} {request.url.path[:200]}"
            return error_response(QueryError(message), error.status_code)
        return error_response(StreamrecError("the worker failed on this request; see its log"))

    def _staleness(self, asked: requests.Timing) -> Staleness:
        if not asked.fresh:
            return self._worker.freshness.current()
        seconds = self._settings.wait if asked.wait is None else asked.wait
        return self._worker.freshness.wait(min(seconds, wire.MAX_WAIT_SECONDS))

    def _reuse(self, asked: requests.Listing) -> float:
        if asked.fresh:
            return 0.0
        return self._settings.max_staleness if asked.max_staleness is None else asked.max_staleness


def create_app(worker: Worker, settings: Settings, address: str) -> FastAPI:
    routes = Routes(worker, settings, address)
    # The stock documentation pages load their scripts from the internet.
    app = FastAPI(title="streamrec", docs_url=None, redoc_url=None, openapi_url=None)
    for name in "recommend", "predict", "similar", "history", "plugins", "status":
        app.get(f"/v1/{name}")(getattr(routes, name))
    for name in "predict_many", "recommend_many", "similar_many":
        app.post(f"/v1/{name}")(getattr(routes, name))
    app.get("/healthz")(routes.healthz)
    app.get("/readyz")(routes.readyz)
    for kind in StreamrecError, RequestValidationError, HTTPException, Exception:
        app.add_exception_handler(kind, routes.failed)
    app.add_middleware(Guard, settings, worker.log.name)
    return app


def _answer(answer: Answer, staleness: Staleness) -> Response:
    answer.stale, answer.lag = staleness
    return json_response(answer)


def _columns(columns: Mapping[str, NDArray[Any]], staleness: Staleness) -> Response:
    listed = {name: column.tolist() for name, column in columns.items()}
    return json_response({"columns": listed} | staleness._asdict())


def _explain(error: RequestValidationError) -> str:
    faults = error.errors()
    # A misspelt name is also a missing one, and the spelling is the cause.
    fault = next((f for f in faults if f["type"] == "extra_forbidden"), faults[0])
    where, *path = fault["loc"]
    name = str(path[0])[:100] if path and fault["type"] != "json_invalid" else None
    if name is None:
        return f"the {where} must be a JSON object, sent as application/json"
    if fault["type"] == "extra_forbidden":
        return unknown("parameter", name, requests.NAMES - {name})
    if fault["type"] == "missing":
        return f"parameter {name} is missing"
    reason = fault["msg"].removeprefix("Value error, ")
    return f"invalid parameter {name}: {reason[0].lower()}{reason[1:]}"
