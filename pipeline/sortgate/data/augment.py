"""More to train on, from a reader that offers it, kept clear of everything that is held out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sortgate.data.audit import Finding
from sortgate.data.duplicates import DuplicateIndex
from sortgate.data.readers import example
from sortgate.data.rows import HELD_OUT, SYNTHETIC, UNLABELLED, Row
from sortgate.data.settings import DatasetSettings
from sortgate.examples import Augmentation


def augment(
    sources: dict[str, Path], rows: Sequence[Row], settings: DatasetSettings
) -> tuple[dict[str, list[Row]], list[Finding]]:
    """The extra files' rows by name, and their audit. Takes rows that are already split."""
    reader = None if settings.reader == "table" else example(settings.reader)
    if reader is None or not hasattr(reader, "augment"):
        return {}, []
    options = reader.Options(**settings.options)
    held_out = [(f"{row.id} ({row.split})", row.text) for row in rows if row.split in HELD_OUT]
    if hasattr(reader, "reserved"):
        held_out += [("a case of the reader's checks", text) for text in reader.reserved(sources, options)]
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
