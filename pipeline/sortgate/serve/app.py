"""The routes, and their Prometheus counts, whose label values never come from a request."""

import json
import os
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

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
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.exceptions import HTTPException

from sortgate.runtime.decision import Decision
from sortgate.runtime.gate import Gate
from sortgate.serve.admission import Admission
from sortgate.serve.predictor import Predictor
from sortgate.serve.schema import REFUSALS, SHAPE, PredictRequest, PredictResponse, explain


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
        self._errors = Counter(
            "sortgate_errors", "Requests refused or failed.", ["status"], registry=registry
        )
        self.seconds = Histogram("sortgate_predict_seconds", "Time to answer a request.", registry=registry)
        Gauge("sortgate_ready", "1 if the bundle opened.", registry=registry, multiprocess_mode="min").set(
            ready
        )
        for route in ("accept", "escalate"):  # So that a rate is 0, not absent, before the first of each.
            self._decisions.labels(route)

    def count(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            self._decisions.labels(decision.route).inc()
            for reason in decision.reasons:
                self._reasons.labels(decision.route, reason).inc()

    def count_error(self, status: int) -> None:
        self._errors.labels(status).inc()

    def page(self) -> bytes:
        """With several workers, each writes its counts to a file, and any of them adds the files up."""
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self.registry)
        MultiProcessCollector(everyone := CollectorRegistry())
        return generate_latest(everyone)


def create_app(gate: Gate, *, token: str | None = None) -> FastAPI:
    # The documentation pages would load scripts from another host.
    app = FastAPI(title="sortgate", version=version("sortgate"), docs_url=None, redoc_url=None)
    counts, predictor = Metrics(ready=gate.error is None), Predictor()
    app.add_middleware(Admission, count_error=counts.count_error, token=token)

    def refuse(status: int, detail: str) -> Response:
        counts.count_error(status)
        return _json({"detail": detail}, status)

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

    @app.post("/predict", response_model=PredictResponse, responses=REFUSALS)
    async def predict(request: PredictRequest) -> Response:
        """Accept or escalate each text. If the bundle did not open, every text escalates."""
        with counts.seconds.time():
            decisions = await predictor.predict(gate, [text.document() for text in request.texts])
            counts.count(decisions)
            return _json({"decisions": [decision.to_dict() for decision in decisions]})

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
        return Response(counts.page(), media_type=CONTENT_TYPE_LATEST)

    return app


def _json(body: dict[str, Any], status: int = 200) -> Response:
    """As ASCII, since an id or a span may hold half of a surrogate pair."""
    return Response(json.dumps(body), status, media_type="application/json")
