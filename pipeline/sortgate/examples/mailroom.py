"""Mailroom-ML's corpus: texts and labels lie in separate tables, which join on the file name."""

from collections.abc import Iterator
from pathlib import Path

from sortgate import inputs
from sortgate.data.rows import Row
from sortgate.data.settings import Pin
from sortgate.errors import SortgateError
from sortgate.settings import Settings

SOURCES = ("data",)
PIN = Pin(
    hub="Lucius-Morningstar/mailroom-finetune",
    revision="19720ceb4e29bc3134a88507aa57cdfac7a64a1b",
    files=("parquet/default/*", "parquet/ground_truth/*"),
)

_TEXTS = inputs.Columns(id="filename", text="doc_text")
_LABELS = inputs.Columns(id="filename", text="expected", label="expected", sublabel="expected_subclass")


class Options(Settings):
    pass


def recognises(folder: Path) -> bool:
    return (folder / "parquet" / "ground_truth").is_dir()


def read(sources: dict[str, Path], options: Options) -> Iterator[Row]:
    """Join the tables. A file name that only one has gives a row with no label or no text."""
    root = sources["data"] / "parquet"
    for split in ("train", "test"):
        texts = _table(root / "default" / split, _TEXTS)
        labels = _table(root / "ground_truth" / split, _LABELS)
        for name in texts | labels:
            text, truth = (table.get(name, inputs.Record(id=name, where="")) for table in (texts, labels))
            yield Row(
                id=f"{split}/{name}",
                filename=name,
                text=text.text,
                label=truth.label.strip() or None,
                sublabel=truth.sublabel.strip() or None,
                split=split,
            )


def _table(folder: Path, columns: inputs.Columns) -> dict[str, inputs.Record]:
    files = sorted(folder.glob("*.parquet"))
    if not files:
        raise SortgateError(f"{folder} holds no Parquet file, so this is not a whole copy of {PIN.hub}.")
    records: dict[str, inputs.Record] = {}
    for record in (record for file in files for record in inputs.read(file, columns)):
        if record.problem:
            raise SortgateError(f"{record.where}: {record.problem.detail}")
        first = records.setdefault(record.id, record)
        if first is not record:
            raise SortgateError(f'{first.where} and {record.where} have the same file name, "{record.id}".')
    return records
