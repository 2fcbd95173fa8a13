"""The figures of `sortgate status`, for Prometheus. They come from the log, so all replicas give the same."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily
from prometheus_client.registry import Collector

from sortgate.live.problems import Kind, Problem
from sortgate.live.status import Disagreement, Spending, Status


@dataclass(eq=False)
class _StatusCollector(Collector):
    status: Status | None
    is_ready: bool

    def collect(self) -> Iterator[Metric]:
        yield from _gauge("ready", "1 if /ready gives 200.", self.is_ready)
        if status := self.status:
            yield from _problems(status.problems)
            yield from _service(status)
            yield from _traffic(status)
            yield from _spending(status.spending)
            if status.disagreement:
                yield from _disagreement(status.disagreement)


@dataclass(eq=False)
class _TasksCollector(Collector):
    statuses: Mapping[str, Status | None]
    left_alone: Mapping[str, int]

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for task, status in self.statuses.items():
            for metric in _StatusCollector(status, status is not None).collect():
                family = families.setdefault(
                    metric.name, Metric(metric.name, metric.documentation, metric.type)
                )
                family.samples += [
                    each._replace(labels=each.labels | {"task": task}) for each in metric.samples
                ]
        yield from families.values()
        yield _by("reason", "proxy_left_alone", "Calls that belong to no task.", self.left_alone)


def status_page(status: Status | None, is_ready: bool) -> bytes:
    """`status` is None if the log cannot be read. A figure that is not known is absent, never 0."""
    return _page(_StatusCollector(status, is_ready))


def tasks_page(statuses: Mapping[str, Status | None], left_alone: Mapping[str, int]) -> bytes:
    """Give a proxy's figures, each under its task's name."""
    return _page(_TasksCollector(statuses, left_alone))


def _page(collector: Collector) -> bytes:
    (registry := CollectorRegistry()).register(collector)
    return generate_latest(registry)


def _problems(problems: list[Problem]) -> Iterator[Metric]:
    present = {problem.kind for problem in problems}
    yield _by(
        "kind",
        "problem",
        "1 for each problem that `status` lists.",
        {k.value: int(k in present) for k in Kind},
    )
    urgent = sum(problem.urgent for problem in problems)
    yield from _gauge("urgent_problems", "Those that cost money or answers.", urgent)


def _service(status: Status) -> Iterator[Metric]:
    about = {name: vars(status)[name] or "" for name in ("task", "teacher", "state", "certified_by")}
    yield InfoMetricFamily("sortgate_service", "What is served, and its state.", about)
    yield from _gauge("alarm", "1 from an alarm until a new version is in service.", status.alarm)
    yield from _gauge("version", "The version in service.", status.version)
    yield from _gauge("risk_bound", "The budget, or the bound in its certificate.", status.risk_bound)
    yield _by("state", "versions", "Versions in each state.", Counter(v.state for v in status.versions))
    yield from _gauge("account_answers", "Answers that the account covers.", status.account.answers)
    yield from _gauge("account_credit", "The budget times those answers.", status.account.credit)
    yield from _gauge(
        "account_debt", "The bound on those that differ from the teacher's.", status.account.debt
    )


def _traffic(status: Status) -> Iterator[Metric]:
    """An input counts under "none" until the teacher answers it, so the counts by source are gauges."""
    yield CounterMetricFamily("sortgate_inputs", "Inputs routed.", status.requests)
    yield _by("source", "answers", "Inputs, by who answered.", status.answered)
    yield _by("reason", "escalations", "Why inputs were not for the gate.", status.reasons)
    yield from _gauge("accepted_share", "The gate's share of recent inputs.", status.accepted_share)
    yield from _gauge("audit_rate", "The least chance of an audit now.", status.audit_rate)
    yield from _gauge("unanswered_audits", "Audits that wait for the teacher.", status.unanswered_audits)


def _spending(spending: Spending) -> Iterator[Metric]:
    yield CounterMetricFamily("sortgate_teacher_calls", "Calls answered, audits included.", spending.calls)
    yield CounterMetricFamily("sortgate_input_tokens", "Read by the teacher.", spending.input_tokens)
    yield CounterMetricFamily("sortgate_output_tokens", "Written by the teacher.", spending.output_tokens)
    if spending.usd is not None:
        yield CounterMetricFamily("sortgate_spent_usd", "Spent on the teacher.", spending.usd)
    yield from _gauge("spent_today_usd", "Spent since midnight, UTC.", spending.usd_today)
    yield from _gauge("saved_calls", "Answers from the gate or the cache.", spending.calls_saved)
    yield from _gauge("saved_by_cache", "Those from the cache.", spending.saved_by_cache)
    yield from _gauge("saved_usd", "All saved calls, at the mean cost of a call.", spending.usd_saved)


def _disagreement(found: Disagreement) -> Iterator[Metric]:
    yield from _gauge("audits", "Audits of what the gate would have answered.", found.audits)
    yield from _gauge("audits_differed", "Those on which the teacher differed.", found.differed)
    yield from _gauge(
        "disagreement", "Their share, weighted by their rates. It is not the error rate.", found.rate
    )
    yield from _gauge("disagreement_low", "The lower end of its 95% interval.", found.low)
    yield from _gauge("disagreement_high", "The upper end of its 95% interval.", found.high)


def _gauge(name: str, meaning: str, value: float | None) -> Iterator[Metric]:
    if value is not None:
        yield GaugeMetricFamily(f"sortgate_{name}", meaning, value)


def _by(label: str, name: str, meaning: str, counts: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(f"sortgate_{name}", meaning, labels=[label])
    for key, count in counts.items():
        family.add_metric([key], count)
    return family
