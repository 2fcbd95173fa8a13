"""A status in sentences, the same on the terminal and on the page."""

from sortgate.live.status import Status
from sortgate.runtime.certificate import percent

_WITHOUT_GATE = {
    "no_gate": "There is no gate yet.",
    "alarm": "Alarm: the gate differed from the teacher too often, and has stopped.",
    "gate_stopped": "The gate was stopped.",
    "teacher_changed": "The teacher, prompt or classes have changed, so the certificate no longer applies.",
}


def headline(status: Status) -> str:
    if status.accepted_share is None or status.risk_bound is None:
        return f"{_WITHOUT_GATE[status.state]} Everything goes to the teacher."
    fault = "are wrong" if status.certified_by == "people" else "differ from the teacher's"
    verb = "is in shadow, and would accept" if status.state == "shadow" else "accepts"
    return (
        f"Version {status.version} {verb} {status.accepted_share:.0%} of requests. "
        f"With 95% confidence, at most {percent(status.risk_bound)} of its answers {fault}."
    )


def spent(status: Status) -> str:
    cost = status.spending
    made = f"The teacher has had {cost.calls:,} calls, audits included"
    tokens = cost.input_tokens + cost.output_tokens
    made += f", of {tokens:,} tokens" * bool(tokens)
    if cost.usd is None or cost.usd_saved is None:
        return f"{made}, and {cost.calls_saved:,} were saved. Set teacher.prices in live.yaml to count money."
    saved = f"{cost.calls_saved:,} were saved, or about {dollars(cost.usd_saved)}"
    return f"{made}, for {dollars(cost.usd)}. {saved}."


def audited(status: Status) -> str:
    rate = f"{percent(status.audit_rate)} of requests are audited."
    if not (found := status.disagreement) or found.rate is None:
        return f"{rate} None has checked this version yet."
    return (
        f"{rate} This version differed from the teacher on {found.differed:,} of {found.audits:,}: "
        f"{found.rate:.1%} ({found.low:.1%} to {found.high:.1%}). That is agreement, not accuracy."
    )


def dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.4f}"
