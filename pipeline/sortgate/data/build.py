"""Split, audit and write a data set, and describe it in a manifest that a rebuild repeats byte for byte."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sortgate.data.audit import Finding, audit, refuse_leaks
from sortgate.data.augment import add_unlabelled, augment
from sortgate.data.ledger import read_ledger, write_ledger
from sortgate.data.rows import HELD_OUT, SPLITS, UNLABELLED, Row, write_rows
from sortgate.data.settings import DatasetSettings
from sortgate.data.splits import assign_splits
from sortgate.errors import SortgateError

FORMAT_VERSION = 1


@dataclass
class Cleaned:
    """Normalised rows, and an account of every row and spelling that did not survive as it was."""

    rows: list[Row] = field(default_factory=list)
    unlabelled: list[Row] = field(default_factory=list)
    """Those whose label is blank. Their text still serves the tokenizer and pre-training."""
    dropped: dict[str, list[str]] = field(default_factory=dict)
    """Ids by reason."""
    merged_spellings: dict[str, list[str]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    """The kind's own additions to the audit."""

    def drop(self, row: Row, reason: str) -> None:
        self.dropped.setdefault(reason, []).append(row.id)


def build_dataset(
    cleaned: Cleaned,
    settings: DatasetSettings,
    folder: Path,
    sources: dict[str, Path] | None = None,
    ledger: Path | None = None,
) -> dict[str, Any]:
    """Write the four splits, unless they leak, and their ledger. Returns the manifest's account of them."""
    _check_rows(cleaned)
    splits = assign_splits(cleaned.rows, settings, read_ledger(ledger, settings) if ledger else None)
    by_split = {split: [row for row in splits.rows if row.split == split] for split in SPLITS}
    findings = audit(splits.rows, settings.duplicates)
    refuse_leaks(findings)
    if sources and len(set(sources) - {*settings.unlabelled, *settings.train_only}) > 1:
        findings.append(_carved_from_train(cleaned.rows, splits.rows))
    _check_sizes(by_split)
    extra, leaks = augment(sources, splits.rows, settings) if sources else ({}, [])
    refuse_leaks(leaks, advice=f"The {settings.reader} reader must leave out all that is held out.")
    for name, rows in (by_split | extra).items():
        write_rows(folder / f"{name}.parquet", rows)
    extra_rows = {name: len(rows) for name, rows in extra.items()}
    unused: dict[str, Any] = {}
    if cleaned.unlabelled or (sources and settings.unlabelled):
        kept, unused = add_unlabelled(sources or {}, splits.rows, cleaned.unlabelled, settings, folder)
        extra_rows[UNLABELLED] = extra_rows.get(UNLABELLED, 0) + kept

    if ledger:
        write_ledger(ledger, splits.ledger, settings)

    blank = [row.id for row in cleaned.unlabelled if row.split in HELD_OUT]
    dropped = cleaned.dropped | splits.dropped | {"held out, with no label": blank}
    return {
        "rules": settings.model_dump(mode="json"),
        "merged_spellings": cleaned.merged_spellings,
        "dropped": {
            why: {"rows": len(ids), "examples": sorted(ids)[:10]}
            for why, ids in sorted(dropped.items())
            if ids
        }
        | unused,
        "splits": {split: _describe(rows) for split, rows in by_split.items()},
        "extra_rows": extra_rows,
        "audit": {finding.check: finding.summary() for finding in (*findings, *leaks, *cleaned.findings)},
    }


def _carved_from_train(rows: list[Row], placed: list[Row]) -> Finding:
    marked = {row.id for row in rows if row.split == "train"}
    meaning = "a row marked train is held out; list a source that is no random sample in dataset.train_only"
    return Finding(
        "train_rows_held_out", meaning, False, [r.id for r in placed if r.id in marked and r.split != "train"]
    )


def _check_rows(cleaned: Cleaned) -> None:
    if not cleaned.rows:
        reasons = "".join(f" {len(ids)} dropped: {why}." for why, ids in cleaned.dropped.items())
        reasons += f" {len(cleaned.unlabelled)} have no label." if cleaned.unlabelled else ""
        raise SortgateError(f"The sources hold no usable row.{reasons}")
    if repeated := [id for id, count in Counter(row.id for row in cleaned.rows).items() if count > 1]:
        raise SortgateError(
            f"{len(repeated)} ids are used by more than one row ({', '.join(repeated[:10])}). "
            "Make them distinct, or set dataset.columns.id in params.yaml to a column that is."
        )


def _check_sizes(by_split: dict[str, list[Row]]) -> None:
    if empty := [split for split, rows in by_split.items() if not rows]:
        rows = [row for rows in by_split.values() for row in rows]
        raise SortgateError(
            f"The {len(rows)} rows form only {len({row.group for row in rows})} distinct groups, which "
            f"leaves {' and '.join(empty)} empty. Near-duplicates, and rows that share a group key, count as "
            "one. Add distinct examples: at least ten of each class, and hundreds to certify anything."
        )


def _describe(rows: list[Row]) -> dict[str, Any]:
    labels = Counter(
        label for row in rows for label in (row.label, *(span.label for span in row.spans or ())) if label
    )
    return {
        "rows": len(rows),
        "groups": len({row.group for row in rows}),
        "sampled_rows": sum(row.sampled for row in rows),
        "labels": dict(sorted(labels.items())),
    }
