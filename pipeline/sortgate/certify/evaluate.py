"""The labelled rows that may test a certificate: new, distinct, and in the bundle's own labels.

Test a bundle's certificate on fresh labelled rows, or copy the bundle with a new one. No retraining.
"""

import glob
import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sortgate.certify.evidence import read_evidence, write_seen
from sortgate.certify.intervals import ANYTIME
from sortgate.certify.outcomes import Outcome, assess_rows, judge
from sortgate.certify.sweep import certify_gate
from sortgate.certify.verdict import Retest, Verdict, check_gate, selection, worst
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
    seal,
)
from sortgate.runtime.certificate import Certificate
from sortgate.runtime.files import read_json, sha256_file, write_json
from sortgate.train.kinds import Kind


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
    rules = {
        "labels": _keeping(evidence.dataset.labels, tree),
        "sublabels": _keeping(evidence.dataset.sublabels, sublabels),
    }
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
        group=record.group,
        split="certification",
    )


def _keeping(rules: LabelRules, known: Collection[str]) -> LabelRules:
    """The rules, then each of the model's own labels to itself, in any case and spacing.

    Fresh data may be labelled in the model's terms, which `otherwise` must not swallow.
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
    warnings: list[str]
    picked: str | None
    """Why the rows look like no random sample."""

    @property
    def verdict(self) -> Verdict:
        return worst((self.answer, self.sublabel))

    def to_dict(self) -> dict[str, Any]:
        scored = len(self.outcomes)
        return {
            "verdict": self.verdict,
            "rows": {"read": self.fresh.read, "scored": scored, "left_out": self.fresh.left_out},
            "accuracy": sum(outcome.correct for outcome in self.outcomes) / scored if scored else None,
            "coverage": self.answer.accepted / scored if scored else None,
            "answer": asdict(self.answer),
            "sublabel": self.sublabel and asdict(self.sublabel),
            "warnings": self.warnings,
        }


def evaluate(folder: Path, records: Iterable[Record]) -> FreshEvaluation:
    bundle, certificate = open_bundle(folder), read_certificate(folder)
    fresh = fresh_rows(records, folder)
    outcomes = judge(fresh.sampled, assess_rows(bundle.model, fresh.sampled, bundle.calibration))
    answer, sublabel = check_gate(outcomes, certificate)
    warnings = list(fresh.warnings)
    if outcomes and sublabel is None and bundle.thresholds.sublabel is not None:
        warnings.append("No row has a subclass, so that certificate is not tested. Give --sublabel-column.")
    picked = None
    if route := selection(answer, certificate.answer):
        share = certificate.answer.accepted / certificate.answer.rows
        picked = (
            f"The gate accepts {answer.accepted:,} of these {answer.rows:,} rows, against {share:.0%} "
            f"when it was certified, so they look like {route} inputs and no random sample."
        )
        warnings.append(picked)
    return FreshEvaluation(folder, fresh, outcomes, answer, sublabel, warnings, picked)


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
    certificate = certify_gate(evidence.validation, evaluation.outcomes, evidence.sweep, ANYTIME)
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
