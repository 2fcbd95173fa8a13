"""Prometheus counts. Every label value comes from this package, never from a request."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from sortgate.runtime.decision import Decision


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
