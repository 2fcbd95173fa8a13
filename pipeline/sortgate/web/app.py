"""The routes and metrics that every server has, and the server of one bundle."""

import json
import os
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Any, Protocol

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
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.exceptions import HTTPException
from starlette.types import Lifespan

from sortgate.runtime.decision import Decision
from sortgate.runtime.gate import Gate, chunks
from sortgate.text import Document
from sortgate.web.access import Access
from sortgate.web.admission import SIZE_CLASSES, Admission, size_class_of
from sortgate.web.schema import REFUSALS, PredictRequest, PredictResponse, explain, shape


class Served(Protocol):
    """What the common routes read, from a bundle or from a workspace's task."""

    async def gate(self) -> Gate: ...

    async def fault(self) -> str | None:
        """Return why it is not ready, or None."""

    async def about(self) -> dict[str, Any]:
        """Return what it adds to the answer of /ready."""

    async def gauges(self) -> bytes:
        """Return what it adds to the page of metrics."""


class Predictor:
    """Runs a gate for async handlers, in the threads of the request's size class."""

    def __init__(self) -> None:
        self._threads = {each: CapacityLimiter(each.threads) for each in SIZE_CLASSES}

    def threads_for(self, documents: Sequence[Document]) -> CapacityLimiter:
        return self._threads[size_class_of(sum(len(d.text) + len(d.title) for d in documents))]

    async def predict(self, gate: Gate, documents: Sequence[Document]) -> list[Decision]:
        """Predict a chunk at a time, so that requests take turns and a cancelled one stops."""
        threads = self.threads_for(documents)
        decisions: list[Decision] = []
        for chunk in chunks(documents):
            decisions += await to_thread.run_sync(gate.predict, chunk, limiter=threads)
        return decisions


class Metrics:
    """Counts what this server has done, for Prometheus. No label's value comes from a request."""

    def __init__(self) -> None:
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
        """Return the page of metrics. Several workers each write a file, and any of them sums these."""
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self.registry)
        combined = CollectorRegistry()
        MultiProcessCollector(combined)
        return generate_latest(combined)


class _OneBundle:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    async def gate(self) -> Gate:
        return self._gate

    async def fault(self) -> str | None:
        return self._gate.error

    async def about(self) -> dict[str, Any]:
        return {}

    async def gauges(self) -> bytes:
        return b""


def create_app(gate: Gate, *, token: str | None = None) -> FastAPI:
    counts = Metrics()
    ready = Gauge(
        "sortgate_ready", "1 if the bundle opened.", registry=counts.registry, multiprocess_mode="min"
    )
    ready.set(gate.error is None)
    return common_app(_OneBundle(gate), Access(token=token), counts, Predictor())


def common_app(
    served: Served,
    access: Access,
    counts: Metrics,
    predictor: Predictor,
    lifespan: Lifespan[FastAPI] | None = None,
) -> FastAPI:
    # The documentation pages would load scripts from another host.
    app = FastAPI(
        title="sortgate", version=version("sortgate"), docs_url=None, redoc_url=None, lifespan=lifespan
    )
    app.add_middleware(Admission, count_error=counts.count_error, access=access)

    def refuse(status: int, detail: str) -> Response:
        counts.count_error(status)
        return json_response({"detail": detail}, status)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return refuse(*explain(error.errors(), request.scope["path"]))

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        if error.status_code == 400:  # FastAPI's answer to a body that it cannot decode.
            return refuse(422, f"The body cannot be read as JSON in UTF-8. {shape(request.scope['path'])}")
        response = refuse(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.post("/predict", response_model=PredictResponse, responses=REFUSALS)
    async def predict(request: PredictRequest) -> Response:
        """Accept or escalate each text. If the bundle did not open, every text escalates."""
        with counts.seconds.time():
            decisions = await predictor.predict(await served.gate(), request.documents())
            counts.count(decisions)
            return json_response({"decisions": [decision.to_dict() for decision in decisions]})

    @app.get("/health")
    async def health() -> Response:
        """The process is alive."""
        return json_response({"status": "ok"})

    @app.get("/ready", responses={503: {"description": "The bundle or the log did not open"}})
    async def ready() -> Response:
        """The bundle is verified and open; or, in a workspace, the log can be read. It lists any problems."""
        if fault := await served.fault():
            return json_response({"status": "not_ready", "detail": fault} | await served.about(), 503)
        return json_response({"status": "ready"} | await served.about())

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus: counts by route and reason and, in a workspace, what `sortgate status` shows."""
        return Response(counts.page() + await served.gauges(), media_type=CONTENT_TYPE_LATEST)

    return app


def json_response(body: dict[str, Any], status: int = 200) -> Response:
    """Return the body as ASCII, since an id or a span may hold half of a surrogate pair."""
    return Response(json.dumps(body), status, media_type="application/json")
