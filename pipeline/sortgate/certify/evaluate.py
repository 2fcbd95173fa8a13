"""Test a bundle's certificate on fresh labelled rows, or copy the bundle with a new one. Nothing is trained.

A fresh row is new to the bundle, distinct from the others, and labelled in the bundle's own terms. Users
label more rows and look again, so every test here is `ANYTIME`.
"""

import glob
import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from scipy.stats import fisher_exact

from sortgate.certify import rare
from sortgate.certify.evidence import read_evidence, write_seen
from sortgate.certify.intervals import ANYTIME
from sortgate.certify.outcomes import Outcome, assess_rows, judge
from sortgate.certify.sweep import answer_sample, certify_gate, sublabel_sample
from sortgate.certify.walk import Sample
from sortgate.data.fields import with_choices
from sortgate.data.labels import LabelRules
from sortgate.data.rows import Row
from sortgate.data.splits import assign_splits
from sortgate.errors import SortgateError
from sortgate.inputs import Record
from sortgate.progress import progress
from sortgate.runtime.bundle import (
    CERTIFICATE,
    MANIFEST,
    label_tree,
    model_files,
    open_bundle,
    read_certificate,
    read_schema,
    seal,
)
from sortgate.runtime.certificate import Certificate, Claim, ClassClaim, percent
from sortgate.runtime.files import read_json, sha256_file, write_json
from sortgate.schema.specs import to_specs
from sortgate.train.kinds import Kind

Verdict = Literal["holds", "violated", "too_few_rows", "not_random", "not_certified"]


@dataclass(frozen=True, kw_only=True)
class Retest:
    verdict: Verdict
    risk_budget: float
    """The bound that the certificate states."""
    rows: int
    accepted: int = 0
    errors: int = 0
    risk: float | None = None
    risk_low: float = 0.0
    risk_high: float = 1.0
    """Each bound is one-sided, at the certificate's confidence, however often it is taken."""
    more_rows: int | None = None
    """About how many more rows would show that it holds, at these rates. None if no number would."""


def check(sample: Sample, claim: Claim, lenient: Sample | None = None) -> Retest:
    """Test one claim on a sample.

    If `sample` may overstate the error, `lenient` is a sample that cannot, and it gives the lower bound.
    """
    rows, threshold, risk_budget = len(sample.scores), claim.threshold, claim.bound
    if threshold is None:
        return Retest(verdict="not_certified", risk_budget=risk_budget, rows=rows)
    accepted, errors = sample.count(threshold)
    low = ANYTIME.lower_bound(*(lenient or sample).count(threshold))
    high = ANYTIME.upper_bound(accepted, errors)
    verdict: Verdict = "too_few_rows"
    more_rows = None
    if high <= risk_budget:
        verdict = "holds"
    elif low >= risk_budget:
        verdict = "violated"
    elif accepted or not rows:
        more_rows = ANYTIME.more_rows(rows, accepted, errors, risk_budget)
    return Retest(
        verdict=verdict,
        risk_budget=risk_budget,
        rows=rows,
        accepted=accepted,
        errors=errors,
        risk=errors / accepted if accepted else None,
        risk_low=low,
        risk_high=high,
        more_rows=more_rows,
    )


def check_gate(outcomes: Sequence[Outcome], certificate: Certificate) -> tuple[Retest, Retest | None]:
    """Test the claim on answers, and the one on subclasses if it is certified and some row has a subclass."""
    thresholds = certificate.thresholds
    cuts = rare.CutRanges.at(thresholds.cuts)
    answer = check(answer_sample(outcomes, cuts), certificate.answer)
    if answer.verdict == "too_few_rows" and selection(answer, certificate.answer) == "escalated":
        answer = replace(answer, verdict="not_random", more_rows=None)
    labelled = [outcome for outcome in outcomes if outcome.sublabel]
    if not certificate.sublabel or thresholds.sublabel is None or not labelled:
        return answer, None
    # Types without subclasses are judged in full, and the others only where a row has one.
    sample, lenient = (
        sublabel_sample(rows, thresholds.sublabel_floor, cuts) for rows in (outcomes, labelled)
    )
    return answer, check(sample, certificate.sublabel, lenient)


def selection(answer: Retest, claim: Claim) -> Literal["escalated", "accepted"] | None:
    """Return the route by which the rows seem to have been picked, or None if they look like a random sample.

    They seem picked if the other route is under a quarter as common as in certification, and clearly rarer.
    """
    now, then = ((n, rows - n) for n, rows in ((answer.accepted, answer.rows), (claim.accepted, claim.rows)))
    if claim.threshold is None or not answer.rows or fisher_exact([now, then]).pvalue > 1e-3:
        return None
    few_accepted, few_escalated = (
        4 * new / answer.rows < old / claim.rows for new, old in zip(now, then, strict=True)
    )
    if few_accepted:
        return "escalated"
    return "accepted" if few_escalated and claim.threshold else None


def worst(checks: Iterable[Retest | None]) -> Verdict:
    order = ["holds", "too_few_rows", "not_random", "not_certified", "violated"]
    return max((check.verdict for check in checks if check), key=order.index)


@dataclass(frozen=True)
class FreshRows:
    kind: str
    rows: list[Row]
    """Every row of each group that is new to the bundle. One of each group is `sampled`."""
    read: int
    left_out: dict[str, int]
    """Rows by reason. With the sampled rows, they add up to `read`."""
    warnings: list[str]

    @property
    def sampled(self) -> list[Row]:
        return [row for row in self.rows if row.sampled]


def fresh_rows(records: Iterable[Record], bundle: Path) -> FreshRows:
    """Clean and group the records as training did. A group with a row that built the bundle is left out."""
    spec, evidence = read_json(model_files(bundle).spec), read_evidence(bundle)
    records = list(progress(records, "reading", "row"))
    faults = [f"{record.where}: {record.problem.detail}" for record in records if record.problem]
    tree = label_tree(spec)
    sublabels = {sublabel for below in tree.values() for sublabel in below["sublabels"]}
    rules: dict[str, Any] = {
        "labels": _with_known_labels(evidence.dataset.labels, tree),
        "sublabels": _with_known_labels(evidence.dataset.sublabels, sublabels),
    }
    if (schema := read_schema(bundle)).named:  # A choice that the model lacks is one that it gets wrong.
        cells = [record.fields or {} for record in records]
        rules = {"fields": to_specs(with_choices(schema, cells, extend=True))}
    cleaned = Kind(spec["kind"]).dataset.clean(
        [_row(record) for record in records if not record.problem], evidence.dataset.model_copy(update=rules)
    )
    left_out = Counter(unreadable=len(faults)) + Counter({k: len(ids) for k, ids in cleaned.dropped.items()})
    left_out += Counter({"no label": len(cleaned.unlabelled)})
    if not cleaned.rows:
        reasons = "".join(f" Left out, {reason}: {count}." for reason, count in left_out.items())
        remedy = (
            faults[0]
            if faults
            else "Give a table of texts and labels, or a folder laid out as type/subclass/file."
        )
        raise SortgateError(f"The data holds no labelled row.{reasons} {remedy}")

    grouped = assign_splits(cleaned.rows, evidence.dataset).rows
    seen = Counter(row.group for row in progress(grouped, "comparing", "row") if evidence.has_seen(row))
    rows = [row for row in grouped if row.group not in seen]
    left_out["seen in training"] = seen.total()
    left_out["in a group seen in training"] = len(grouped) - len(rows) - seen.total()
    left_out["in a group already scored"] = sum(not row.sampled for row in rows)

    warnings = faults[:5]
    warnings += (f"In {len(f.rows):,} rows, {f.meaning}." for f in cleaned.findings if f.rows)
    names = {name for row in rows for name in (row.label, *(span.label for span in row.spans or ())) if name}
    if unknown := sorted(names - tree.keys()):
        warnings.append(
            f"The model does not know the labels {', '.join(unknown[:10])}, so its answer to such a row "
            f"is wrong. It knows {', '.join(tree)}."
        )
    given = {label for row in rows if row.fields for label in schema.labels(row.fields)}
    if new := sorted(given - set(schema.all_labels)):
        warnings.append(
            f"The model does not know {', '.join(new[:10])}, so its answer to such a row is wrong."
        )
    if evidence.dataset.columns.group and not any(record.group for record in records):
        warnings.append("Training grouped its rows by a column, and these have none. Give --group-column.")
    if spec["inputs"].get("titles") and not any(record.title for record in records):
        warnings.append("The model was trained with titles, and these rows have none. Give --title-column.")
    return FreshRows(spec["kind"], rows, len(records), dict(+left_out), warnings)


def _row(record: Record) -> Row:
    return Row(
        id=record.id,
        text=record.text,
        title=record.title,
        label=record.label.strip() or None,
        sublabel=record.sublabel.strip() or None,
        spans=record.spans,
        fields=None if record.left_out else record.fields,
        group=record.group,
        split="certification",
    )


def _with_known_labels(rules: LabelRules, known: Collection[str]) -> LabelRules:
    """Extend the rules so that each of the model's own labels maps to itself, in any case and spacing.

    Fresh data may be labelled in the model's terms, and `otherwise` must not rename those.
    """
    explicit = rules.model_copy(update={"otherwise": None})
    merge = dict(rules.merge)
    for label in known:
        if explicit.apply(label) == label:
            merge[label] = (*merge.get(label, ()), glob.escape(label))
    return rules.model_copy(update={"merge": merge})


@dataclass(frozen=True)
class FreshEvaluation:
    bundle: Path
    fresh: FreshRows
    outcomes: list[Outcome]
    answer: Retest
    sublabel: Retest | None
    classes: tuple[ClassClaim, ...]
    """Each class's limit, tested on these rows."""
    broken_limits: list[ClassClaim]
    """The certified limits that these rows show to be exceeded."""
    warnings: list[str]
    picked: str | None
    """Why the rows do not look like a random sample. None if they do."""

    @property
    def verdict(self) -> Verdict:
        return "violated" if self.broken_limits else worst((self.answer, self.sublabel))

    def to_dict(self) -> dict[str, Any]:
        scored = len(self.outcomes)
        return {
            "verdict": self.verdict,
            "rows": {"read": self.fresh.read, "scored": scored, "left_out": self.fresh.left_out},
            "accuracy": sum(outcome.correct for outcome in self.outcomes) / scored if scored else None,
            "coverage": self.answer.accepted / scored if scored else None,
            "answer": asdict(self.answer),
            "sublabel": asdict(self.sublabel) if self.sublabel else None,
            "classes": [asdict(claim) for claim in self.classes],
            "warnings": self.warnings,
        } | ({"fields": self.field_accuracy} if self.field_accuracy else {})

    @property
    def field_accuracy(self) -> dict[str, float]:
        """The share of the scored rows on which each of several fields is right."""
        pairs = [
            (o.assessment.values or {}, r.fields or {})
            for o, r in zip(self.outcomes, self.fresh.sampled, strict=True)
        ]
        fields = self.outcomes[0].assessment.schema.compared.named if self.outcomes else ()
        return {field.name: sum(field.agree(*pair) for pair in pairs) / len(pairs) for field in fields}


def evaluate(folder: Path, records: Iterable[Record]) -> FreshEvaluation:
    bundle, certificate = open_bundle(folder), read_certificate(folder)
    fresh = fresh_rows(records, folder)
    outcomes = judge(fresh.sampled, assess_rows(bundle.model, fresh.sampled, bundle.calibration))
    answer, sublabel = check_gate(outcomes, certificate)
    warnings = list(fresh.warnings)
    if outcomes and sublabel is None and bundle.thresholds.sublabel is not None:
        warnings.append("No row has a subclass, so that certificate is not tested. Give --sublabel-column.")
    limits = {claim.label: claim.limit for claim in certificate.classes}
    classes = rare.class_claims(outcomes, certificate.thresholds, limits, ANYTIME)
    over = rare.shown_over_limit(classes, ANYTIME)
    warnings += (
        f"The gate accepts {claim.missed:,} of the {claim.rows:,} rows of {claim.label} as another class, "
        f"which is clearly over that class's limit of {percent(claim.limit)}."
        for claim in over
    )
    certified = {claim.label for claim in certificate.classes if claim.certified}
    broken = [claim for claim in over if claim.label in certified]
    picked = None
    if route := selection(answer, certificate.answer):
        share = certificate.answer.accepted / certificate.answer.rows
        picked = (
            f"The gate accepts {answer.accepted:,} of these {answer.rows:,} rows, against {share:.0%} "
            f"when it was certified, so they look like {route} inputs and no random sample."
        )
        warnings.append(picked)
    return FreshEvaluation(folder, fresh, outcomes, answer, sublabel, classes, broken, warnings, picked)


def recertify(evaluation: FreshEvaluation, target: Path) -> Certificate:
    """Write the new bundle, whole or not at all, and return its certificate."""
    old, evidence, rows = evaluation.bundle, read_evidence(evaluation.bundle), evaluation.fresh.rows
    if not rows:
        raise SortgateError("Every row was seen in training, so none can certify. Label new inputs.")
    if evaluation.picked:
        raise SortgateError(
            f"{evaluation.picked} Only a random sample can certify. If this is one, the inputs have "
            "changed too much for this model: train again with `sortgate add`."
        )
    # Whoever fails here labels more and tries again, so the test must allow for that.
    cuts = read_certificate(old).thresholds.cuts
    certificate = certify_gate(evidence.validation, evaluation.outcomes, evidence.sweep, ANYTIME, cuts)
    manifest = read_json(old / MANIFEST)
    digests = sorted(_sha256(asdict(row) | {"id": ""}) for row in evaluation.fresh.sampled)
    renewal = {
        "bundle_sha256": sha256_file(old / MANIFEST),
        "rows": len(digests),
        "rows_sha256": _sha256(digests),
    }
    provenance = manifest["provenance"]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".recertify-", dir=target.parent) as scratch:
            new = Path(scratch) / "bundle"
            for name in manifest["files"]:
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(old / name, new / name)
            write_json(new / CERTIFICATE, certificate)
            # These rows chose the threshold, so they are no longer fresh.
            write_seen(new, rows, evidence.dataset, evidence.seen)
            seal(new, provenance | {"recertified": [*provenance.get("recertified", []), renewal]})
            new.rename(target)
    except OSError as error:
        raise SortgateError(
            f"{target} cannot be written ({error.strerror}). Choose another folder."
        ) from error
    return certificate


def _sha256(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
