"""Split, audit and write a data set, and describe it in a manifest that a rebuild repeats byte for byte.

Synthetic rows and unlabelled text are kept clear of everything that is held out.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from sortgate.data.audit import Finding, audit, refuse_leaks
from sortgate.data.duplicates import DuplicateIndex
from sortgate.data.readers import Augmentation, example, read_unlabelled
from sortgate.data.rows import HELD_OUT, SPLITS, SYNTHETIC, UNLABELLED, Row, write_rows, write_shards
from sortgate.data.settings import DatasetSettings
from sortgate.data.splits import assign_splits, read_ledger, write_ledger
from sortgate.errors import SortgateError
from sortgate.progress import progress
from sortgate.schema import Schema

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
    schema: Schema | None = None
    """For an answer with several fields, its schema with every choice listed."""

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
    _check_sizes({s: rows for s, rows in by_split.items() if rows or getattr(settings.split, s)})
    if not by_split["validation"] and all(row.fold < 0 for row in splits.rows):
        raise SortgateError("No row can validate, since all of them only train. Add rows drawn at random.")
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
    labels.update(name for row in rows for name in row.fields or ())
    return {
        "rows": len(rows),
        "groups": len({row.group for row in rows}),
        "sampled_rows": sum(row.sampled for row in rows),
        "labels": dict(sorted(labels.items())),
    }


def augment(
    sources: dict[str, Path], rows: Sequence[Row], settings: DatasetSettings
) -> tuple[dict[str, list[Row]], list[Finding]]:
    """The extra files' rows by name, and their audit. Takes rows that are already split."""
    reader = None if settings.reader == "table" else example(settings.reader)
    if reader is None or not hasattr(reader, "augment"):
        return {}, []
    options = reader.Options(**settings.options)
    held_out = _held_out(sources, rows, settings)
    index = DuplicateIndex([text for _, text in held_out], settings.duplicates)

    train = [row for row in rows if row.split == "train"]
    extra: Augmentation = reader.augment(sources, options, train, index.__contains__)

    def leaks(check: str, place: str, texts: Sequence[str]) -> Finding:
        found = [f'"{text}" and {held_out[i][0]}' for text in texts for i in index.matches(text)]
        return Finding(check, f"a held-out text, or a near-duplicate, is among {place}", True, found)

    files = {
        SYNTHETIC: [replace(row, group=row.id) for row in extra.synthetic],
        UNLABELLED: [Row(id=f"{UNLABELLED}-{i}", text=text) for i, text in enumerate(extra.unlabelled)],
    }
    return files, [
        leaks("held_out_in_pools", "the sources of synthetic rows", extra.pooled),
        leaks("held_out_in_synthetic", "the synthetic rows", [row.text for row in extra.synthetic]),
        leaks("held_out_in_unlabelled", "the unlabelled texts", extra.unlabelled),
    ]


def add_unlabelled(
    sources: dict[str, Path],
    rows: Sequence[Row],
    blank: Sequence[Row],
    settings: DatasetSettings,
    folder: Path,
) -> tuple[int, dict[str, Any]]:
    """Stream the rows with a blank label, and the unlabelled sources, into shards.

    Returns the number kept, and those left out by reason.
    """
    index = DuplicateIndex([text for _, text in _held_out(sources, rows, settings)], settings.duplicates)
    dropped: dict[str, Any] = {}
    kept = 0

    def texts() -> Iterator[str]:
        nonlocal kept
        own = sorted((row.id, row.text) for row in blank if row.split not in HELD_OUT)
        for id, text in progress(chain(own, read_unlabelled(sources, settings)), UNLABELLED, "text"):
            if text.strip() and text not in index:
                kept += 1
                yield text
                continue
            reason = "duplicates a held-out row" if text.strip() else "empty text"
            account = dropped.setdefault(f"{UNLABELLED}, {reason}", {"rows": 0, "examples": []})
            account.update(rows=account["rows"] + 1, examples=[*account["examples"], id][:10])

    write_shards(folder, texts())
    return kept, dropped


def _held_out(
    sources: dict[str, Path], rows: Sequence[Row], settings: DatasetSettings
) -> list[tuple[str, str]]:
    """Each text, after what it is."""
    held_out = [(f"{row.id} ({row.split})", row.text) for row in rows if row.split in HELD_OUT]
    if settings.reader != "table" and hasattr(reader := example(settings.reader), "reserved"):
        cases = reader.reserved(sources, reader.Options(**settings.options))
        held_out += [("a case of the reader's checks", text) for text in cases]
    return held_out
