"""The report's tables, as data. The page decides how a cell looks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sortgate.certify.intervals import Estimate, proportion
from sortgate.certify.scorecard import Side
from sortgate.data.readers import Check
from sortgate.data.rows import Row
from sortgate.runtime.certificate import Certificate, percent
from sortgate.runtime.decision import Decision
from sortgate.runtime.model import C, S

Cell = str | int | float | Estimate | None
"""None is shown as "not measured"."""

_MISTAKES = 10
_QUOTED_CHARACTERS = 240
_CURVE_ROWS = 12
_MATRIX_CLASSES, _CONFUSED_PAIRS = 12, 20


@dataclass(frozen=True)
class ReportTable:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""


@dataclass(frozen=True)
class Details:
    """What a kind adds to the report."""

    tables: list[ReportTable]
    confusion: list[tuple[str, str]]
    """The actual and the predicted label of each document, or word."""
    warnings: list[str] = field(default_factory=list)


def reasons(side: Side) -> ReportTable:
    counts = Counter(reason for decision in side.decisions for reason in decision.reasons)
    rows = [(reason, count, count / len(side.rows)) for reason, count in counts.most_common()]
    return ReportTable("Reasons given", ("Reason", "Rows", "Share"), rows, "A row can have several.")


def fits_a_matrix(confusion: Sequence[tuple[str, str]]) -> bool:
    return len({label for pair in confusion for label in pair}) <= _MATRIX_CLASSES


def confused_pairs(confusion: Sequence[tuple[str, str]]) -> ReportTable:
    """List the commonest mistakes, if there are too many classes for a confusion matrix."""
    totals = Counter(actual for actual, _ in confusion)
    wrong = Counter(sorted(pair for pair in confusion if pair[0] != pair[1]))
    commonest = [] if fits_a_matrix(confusion) else wrong.most_common(_CONFUSED_PAIRS)
    rows = [(actual, predicted, count, count / totals[actual]) for (actual, predicted), count in commonest]
    note = f"With no gate. These are {len(rows)} of the {len(wrong):,} pairs that were confused."
    columns = ("Labelled", "Predicted", "Times", "Share of the label")
    return ReportTable("The most confused pairs", columns, rows, note)


def missed_shares(side: Side) -> dict[str, Estimate]:
    """Return the share of each class's rows that is accepted as another class. A tagger has no classes."""
    missed = defaultdict(list)
    for outcome, accepted in zip(side.outcomes, side.accepted, strict=True):
        for label in outcome.labels:
            missed[label].append(accepted and label in outcome.missed)
    shares = {label: proportion(missed[label]) for label in sorted(missed)}
    return {label: share for label, share in shares.items() if share}


def missed_by_class(shares: Mapping[str, Estimate], certificate: Certificate) -> ReportTable:
    claims = {claim.label: claim for claim in certificate.classes}
    rows = []
    for label in sorted({*shares, *claims}):
        share, claim = shares.get(label), claims.get(label)
        cells: list[Cell] = [label, share.rows if share else 0, share]
        if claim:
            status = "certified" if claim.certified else "not certified"
            cells += [percent(claim.limit), status, f"{claim.missed:,} of {claim.rows:,}"]
        else:
            cells += ["", "not certified", ""]
        cut = certificate.thresholds.cuts.get(label)
        rows.append([*cells, "" if cut is None else f"{cut:.2g}"])
    columns = ("Class", "Rows", "Missed", "Limit", "Status", "Missed in certification", "Cut")
    note = (
        "A row is missed if the gate accepts it as another class. A guess of another class escalates if "
        "this class's chance reaches its cut. A limit that is not certified rests on the tuning rows alone."
    )
    return ReportTable("Missed share by class", columns, rows, note)


def mistakes(side: Side[S, C], describe: Callable[[Row | Decision], str], quote: bool) -> ReportTable:
    pairs = zip(side.rows, side.decisions, side.correct, strict=True)
    wrong = sorted(((row, d) for row, d, correct in pairs if not correct), key=lambda p: -p[1].confidence)
    columns = ["Row", "Labelled", "Predicted", "Confidence", "Route"]
    if quote:
        columns.append("Opening")
    rows = []
    for row, decision in wrong[:_MISTAKES]:
        cells: list[Cell] = [row.id, describe(row), describe(decision), decision.confidence, decision.route]
        if quote:
            cells.append(row.text[:_QUOTED_CHARACTERS])
        rows.append(cells)
    return ReportTable(
        "The most confident mistakes", columns, rows, "Some of these are mistakes in the labels."
    )


def thresholds(curve: Sequence[dict[str, Any]], certified: float | None) -> ReportTable:
    stride = max(len(curve) // _CURVE_ROWS, 1)
    keys = ("threshold", "accepted", "coverage", "risk", "wilson_high", "exact_high", "band_ece")
    rows = [
        [*(point[key] for key in keys), "certified" if point["threshold"] == certified else ""]
        for position, point in enumerate(curve)
        if position % stride == 0 or point["threshold"] == certified
    ]
    columns = ("Threshold", "Accepted", "Coverage", "Risk", "Wilson bound", "Exact bound", "Band ECE", "")
    note = (
        "On the certification split. The exact bound is the tightest budget that a threshold would have met. "
        "Band ECE is of the accepted rows, and needs 30."
    )
    return ReportTable("Thresholds", columns, rows, note)


def failed_cases(check: Check) -> ReportTable:
    rows = [(case,) for case, passed in zip(check.cases, check.passed, strict=True) if not passed]
    return ReportTable(f"Failed cases: {check.name}", ("Case",), rows, check.meaning)


def data_tables(manifest: dict[str, Any], validated_rows: int) -> list[ReportTable]:
    splits: list[Sequence[Cell]] = []
    for name, split in manifest["splits"].items():
        if name == "validation" and not split["rows"]:
            splits.append(("cross-validation, within train", validated_rows, validated_rows, validated_rows))
        else:
            splits.append((name, split["rows"], split["groups"], split["sampled_rows"]))
    splits += [(name, rows, "", rows) for name, rows in manifest["extra_rows"].items()]
    splits += [(f"left out: {why}", item["rows"], "", 0) for why, item in manifest["dropped"].items()]
    findings = [
        (
            item["meaning"],
            item["severity"] if item["rows"] else "clean",
            item["rows"],
            "; ".join(item["examples"][:3]),
        )
        for item in manifest["audit"].values()
    ]
    return [
        ReportTable(
            "Splits", ("Split", "Rows", "Groups", "Used"), splits, "Held-out splits use one row a group."
        ),
        ReportTable("Leak audit", ("Check", "Result", "Rows", "Examples"), findings),
    ]
