"""The labelled rows that may test a certificate: new, distinct, and in the bundle's own labels."""

import glob
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from sortgate.certify.evidence import read_evidence
from sortgate.data.labels import LabelRules
from sortgate.data.rows import Row
from sortgate.data.splits import assign_splits
from sortgate.errors import SortgateError
from sortgate.inputs import Record
from sortgate.kinds import Kind
from sortgate.progress import progress
from sortgate.runtime.bundle import label_tree, model_files
from sortgate.runtime.files import read_json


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
    sublabels = {sublabel for below in tree.values() for sublabel in below.sublabels}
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
