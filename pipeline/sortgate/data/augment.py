"""More to train on, from a reader or from unlabelled sources, kept clear of everything that is held out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from sortgate.data.audit import Finding
from sortgate.data.duplicates import DuplicateIndex
from sortgate.data.extension import Augmentation
from sortgate.data.readers import example, read_unlabelled
from sortgate.data.rows import HELD_OUT, SYNTHETIC, UNLABELLED, Row
from sortgate.data.settings import DatasetSettings
from sortgate.data.text import write_shards
from sortgate.progress import progress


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
