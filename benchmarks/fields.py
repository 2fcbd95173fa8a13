"""Answers with several fields: train on HWU and GoEmotions with every default, and measure on their tests.

python -m benchmarks.fields DATA FOLDER [NAME...]

DATA holds the Parquet files, in any of its folders. FOLDER keeps the bundles, the figures and one memo of
embeddings, so that each text is embedded once. A part that is finished is not run again.
"""

import sys
import time
from pathlib import Path
from statistics import fmean

import pandas as pd

from sortgate.data.fields import guess_spec
from sortgate.data.rows import Row
from sortgate.data.settings import ColumnSettings, Pin
from sortgate.params import TaskParams
from sortgate.project import presets
from sortgate.task import parse_tasks

SEEDS = (42, 43, 44)
FIELDS = {"hwu": ("scenario", "action", "mentions"), "emotions": ("emotions",)}


def read_rows(data: Path, name: str, split: str, fields: tuple[str, ...]) -> list[Row]:
    table = pd.read_parquet(next(data.rglob(f"{name}_{split}.parquet")))
    rows = []
    for number, cells in enumerate(table.to_dict("records")):
        values = {f: cells[f] if isinstance(cells[f], str) else sorted(cells[f]) for f in fields}
        rows.append(Row(id=f"{split}-{number}", text=cells["text"], fields=values, split=split))
    return rows


def default_params(rows: list[Row], seed: int, risk_budget: float | None = 0.1) -> TaskParams:
    """Return what `sortgate init` writes for these rows."""
    columns = pd.DataFrame([row.fields or {} for row in rows])
    specs = {name: guess_spec(name, list(cells)) for name, cells in columns.items()}
    text = presets.render(
        "classify", "default", presets.profile(rows, len(rows)), name="task", pin=Pin(path="data"),
        columns=ColumnSettings(label=None if specs else "label"), risk_budget=risk_budget, fields=specs,
    )  # fmt: skip
    return parse_tasks(text.replace("seed: 42", f"seed: {seed}"), Path("params.yaml"))["task"].params
