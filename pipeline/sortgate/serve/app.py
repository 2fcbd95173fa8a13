"""The routes, and their Prometheus counts, whose label values never come from a request."""

import json
import logging
import traceback
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)
from starlette.exceptions import HTTPException

from sortgate.runtime.decision import Decision
from sortgate.runtime.gate import Gate
from sortgate.serve.schema import (
    MAX_BODY_BYTES,
    MAX_TEXTS,
    SHAPE,
    BodyLimit,
    PredictRequest,
    PredictResponse,
    Refusal,
    explain,
)

# onnxruntime spreads one request over every core, so more at once would add only memory.
_REQUESTS_AT_ONCE = 4

_log = logging.getLogger(__name__)


class Metrics:
    def __init__(self, ready: bool) -> None:
        self.registry = registry = CollectorRegistry()
        self._decisions = Counter("sortgate_decisions", "Decisions made.", ["route"], registry=registry)
        self._reasons = Counter(
            "sortgate_reasons",
            "Reasons given. A decision may have several.",
            ["route", "reason"],
            registry=registry,
        )
        self.errors = Counter("sortgate_errors", "Requests refused or failed.", ["status"], registry=registry)
        self.seconds = Histogram("sortgate_predict_seconds", "Time to answer a request.", registry=registry)
        Gauge("sortgate_ready", "1 if the bundle opened.", registry=registry).set(ready)
        for route in ("accept", "escalate"):  # So that a rate is 0, not absent, before the first of each.
            self._decisions.labels(route)

    def count(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            self._decisions.labels(decision.route).inc()
            for reason in decision.reasons:
                self._reasons.labels(decision.route, reason).inc()


def create_app(gate: Gate) -> FastAPI:
    # The documentation pages would load scripts from another host.
    app = FastAPI(title="sortgate", version=version("sortgate"), docs_url=None, redoc_url=None)
    app.add_middleware(BodyLimit)
    counts, workers = Metrics(ready=gate.error is None), CapacityLimiter(_REQUESTS_AT_ONCE)

    def refuse(status: int, detail: str) -> Response:
        counts.errors.labels(status).inc()
        return _json({"detail": detail}, status)

    def answer(request: PredictRequest) -> Response:
        try:
            decisions = gate.predict(text.document() for text in request.texts)
        except Exception as error:  # Its message may quote the text, so only its type and place are logged.
            _log.error(
                "%s in predict\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            )
            return refuse(500, "The model failed on this request. Escalate its texts; the log says where.")
        counts.count(decisions)
        return _json({"decisions": [decision.to_dict() for decision in decisions]})

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return refuse(*explain(error.errors()))

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        if error.status_code == 400:  # FastAPI's answer to a body that it cannot decode.
            return refuse(422, f"The body cannot be read as JSON in UTF-8. {SHAPE}")
        response = refuse(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response

    too_large = f"More than {MAX_BODY_BYTES:,} bytes or {MAX_TEXTS:,} texts"

    @app.post(
        "/predict",
        response_model=PredictResponse,
        responses={413: {"model": Refusal, "description": too_large}, 422: {"model": Refusal}},
    )
    async def predict(request: PredictRequest) -> Response:
        """Accept or escalate each text. If the bundle did not open, every text escalates."""
        with counts.seconds.time():
            return await to_thread.run_sync(answer, request, limiter=workers)

    @app.get("/health")
    async def health() -> Response:
        """The process is alive."""
        return _json({"status": "ok"})

    @app.get("/ready", responses={503: {"description": "The bundle did not open"}})
    async def ready() -> Response:
        """The bundle is verified and open."""
        return (
            _json({"status": "not_ready", "detail": gate.error}, 503)
            if gate.error
            else _json({"status": "ready"})
        )

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Counts by route and reason, for Prometheus."""
        return Response(generate_latest(counts.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _json(body: dict[str, Any], status: int = 200) -> Response:
    """As ASCII, since an id or a span may hold half of a surrogate pair."""
    return Response(json.dumps(body), status, media_type="application/json")
