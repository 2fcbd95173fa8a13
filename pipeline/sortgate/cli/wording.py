"""A certificate, and a test of one, in words. Both take the JSON form that `--json` prints."""

from typing import Any

GATES = {"answer": "answers", "sublabel": "subclasses"}
_VERDICTS = {
    "holds": "HOLDS",
    "violated": "VIOLATED",
    "too_few_rows": "TOO FEW ROWS TO TELL",
    "not_random": "NO RANDOM SAMPLE",
}
SCOPE = (
    "This covers new, distinct inputs drawn like the certification rows. It says nothing of other "
    "populations, or of a stream in which one input repeats often. It holds for one attempt: trying models "
    "until one certifies weakens it, and `sortgate evaluate --recertify` on fresh labels restores it."
)


def describe_certificate(certificate: dict[str, Any]) -> list[str]:
    lines = []
    for gate, things in GATES.items():
        if (part := certificate[gate]) is None:
            continue
        if part["threshold"] is None:
            lines.append(f"No {things} are certified, so none is accepted. {part['failure']}")
            continue
        lines.append(
            f"With {part['confidence']:.0%} confidence, at most {_percent(part['risk_budget'])} of accepted "
            f"{things} are wrong. The threshold, {part['threshold']:.4g}, accepted {part['accepted']:,} of "
            f"{part['rows']:,} certification rows with {part['errors']:,} wrong."
        )
    if certificate["thresholds"]["sublabel"] is not None:
        lines.append("A subclass is right only if its type is too. Both claims hold together at 90%.")
    return lines


def describe_evaluation(result: dict[str, Any]) -> list[str]:
    rows = result["rows"]
    lines = [f"Scored {rows['scored']:,} of {rows['read']:,} rows, one of each group."]
    lines += (f"  Left out, {reason}: {count:,}" for reason, count in rows["left_out"].items())
    if rows["scored"]:
        lines.append(f"Accuracy {result['accuracy']:.1%}, accepted {result['coverage']:.1%}.")
    for gate, things in GATES.items():
        if result[gate]:
            lines += ["", *_describe_check(result[gate], things)]
    return lines


def _describe_check(check: dict[str, Any], things: str) -> list[str]:
    if check["verdict"] == "not_certified":
        return ["The bundle has no certificate, so it accepts nothing. Try --recertify with more rows."]
    verdict, budget = _VERDICTS[check["verdict"]], _percent(check["risk_budget"])
    lines = [f"{verdict}: the claim that at most {budget} of accepted {things} are wrong."]
    if check["accepted"]:
        lines.append(
            f"  {check['errors']:,} wrong of {check['accepted']:,} accepted ({check['risk']:.1%}); "
            f"one-sided 95% bounds {check['risk_low']:.1%} and {check['risk_high']:.1%}."
        )
    else:
        lines.append("  None was accepted.")
    if check["more_rows"]:
        lines.append(
            f"  About {check['more_rows']:,} more distinct rows, added to these, could show that it holds."
        )
    elif check["verdict"] == "not_random":
        lines.append(
            "  More such rows will not help. Label a random sample of all inputs, accepted ones too."
        )
    elif check["verdict"] == "violated":
        lines.append("  Use --recertify for thresholds that fit this data, or train again with it.")
    elif check["verdict"] == "too_few_rows" and check["accepted"]:
        lines.append("  At this rate, more rows would not show that it holds.")
    return lines


def _percent(share: float) -> str:
    return f"{share * 100:g}%"
