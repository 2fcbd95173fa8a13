"""What this server has done, for Prometheus. No label's value comes from a request."""

import os
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from sortgate.runtime.decision import Decision


class Metrics:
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
        """With several workers, each writes its counts to a file, and any of them adds the files up."""
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self.registry)
        MultiProcessCollector(everyone := CollectorRegistry())
        return generate_latest(everyone)
